//! Lines for people: escaped, and on a terminal also wrapped and coloured.

use console::{Style, Term};
use indicatif::MultiProgress;
use noderoll_core::printable;
use std::{io::Write, sync::LazyLock};
use textwrap::{Options, WordSplitter};

/// Any bar is drawn through this, so that other lines go above it.
pub static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

/// A label that ends within this many bytes has the lines of its text under one another.
const LABEL_BYTES: usize = 24;
const HANGING_INDENT: usize = 4;
const NARROWEST: usize = 40;

/// A line of progress, on standard error.
pub fn tell(line: &str) {
    BARS.suspend(|| write(&Term::stderr(), [line.to_owned()]));
}

/// A closed pipe is the reader's choice, so write errors are dropped.
pub fn write(mut stream: &Term, lines: impl IntoIterator<Item = String>) {
    let text: String = lines.into_iter().map(|line| fit(&line, stream) + "\n").collect();
    drop(stream.write_all(text.as_bytes()));
}

/// One line as `stream` is to show it, which may take several.
pub fn fit(line: &str, stream: &Term) -> String {
    let line = printable(line);
    let Some(width) = width(stream) else { return colour(line, stream) };
    let label = &line[..line.floor_char_boundary(LABEL_BYTES)];
    let margin = line.len() - line.trim_start().len();
    let column = label.rfind("  ").map(|at| at + 2).filter(|column| *column > margin);
    let indent = " ".repeat(column.unwrap_or((margin + 2).max(HANGING_INDENT)));
    // Names and waivers stay whole, so that they can be copied.
    let options = Options::new(width).break_words(false).word_splitter(WordSplitter::NoHyphenation);
    colour(textwrap::fill(&line, options.subsequent_indent(&indent)), stream)
}

/// Absent for a pipe or a log, whose lines stay whole.
pub fn width(stream: &Term) -> Option<usize> {
    let asked = std::env::var("COLUMNS").ok().and_then(|columns| columns.parse().ok());
    let own =
        || stream.size_checked().filter(|_| stream.is_term()).map(|(_, columns)| columns.into());
    asked.or_else(own).map(|columns: usize| columns.max(NARROWEST))
}

fn colour(text: String, stream: &Term) -> String {
    let (red, yellow) = (Style::new().red().bold(), Style::new().yellow());
    let labels = [("BLOCKER", &red), ("error:", &red), ("Waiting:", &yellow), ("warning", &yellow)];
    let has_colour = stream.features().colors_supported();
    match labels.iter().find(|(label, _)| has_colour && text.trim_start().starts_with(label)) {
        Some((label, style)) => {
            text.replacen(label, &style.apply_to(label).force_styling(true).to_string(), 1)
        }
        None => text,
    }
}
