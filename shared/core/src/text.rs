//! Fits outside text into a reason or a terminal line.

use std::fmt::Display;

const CANDIDATES_SHOWN: usize = 5;
const ELLIPSIS: &str = "...";

/// At most `bytes` bytes, cut on a character boundary.
pub fn clip(text: &str, bytes: usize) -> String {
    if text.len() <= bytes {
        return text.to_owned();
    }
    let mark = if bytes < ELLIPSIS.len() { "" } else { ELLIPSIS };
    let end = text.floor_char_boundary(bytes - mark.len());
    format!("{}{mark}", &text[..end])
}

/// It would move the cursor, or break or reorder a line.
pub fn is_unprintable(c: char) -> bool {
    let is_direction_mark =
        matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2066}'..='\u{2069}');
    c.is_control() || is_direction_mark || matches!(c, '\u{2028}'..='\u{202e}')
}

/// Escapes the characters that a terminal would act on.
pub fn printable(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for c in text.chars() {
        if is_unprintable(c) {
            safe.extend(c.escape_default());
        } else {
            safe.push(c);
        }
    }
    safe
}

/// Those that are not empty, with a space between.
pub fn sentences<const N: usize>(parts: [&str; N]) -> String {
    parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(" ")
}

/// "a, b and 3 more".
pub fn some_of<T: Display>(items: impl IntoIterator<Item = T>, most: usize) -> String {
    let mut items = items.into_iter();
    let shown: Vec<String> = items.by_ref().take(most).map(|i| i.to_string()).collect();
    match items.count() {
        0 => shown.join(", "),
        rest => format!("{} and {rest} more", shown.join(", ")),
    }
}

/// A sentence for someone who gave `wrong` in place of one of `names`.
pub fn candidates(wrong: &str, names: impl IntoIterator<Item = impl ToString>) -> String {
    let mut names: Vec<String> = names.into_iter().map(|name| name.to_string()).collect();
    names.sort_by_cached_key(|name| (strsim::damerau_levenshtein(wrong, name), name.clone()));
    match names.len() {
        0 => "There are none.".to_owned(),
        1 => format!("There is only {}.", names[0]),
        _ => format!("Choose from {}.", some_of(names, CANDIDATES_SHOWN)),
    }
}

/// "1 node", "3 nodes".
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// "45s", "12m 5s", "3h 20m".
pub fn span(seconds: u64) -> String {
    match (seconds / 3600, seconds / 60 % 60, seconds % 60) {
        (0, 0, s) => format!("{s}s"),
        (0, m, 0) => format!("{m}m"),
        (0, m, s) => format!("{m}m {s}s"),
        (h, m, _) => format!("{h}h {m}m"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn clipping_never_splits_a_character_or_passes_the_limit() {
        let text = "né漢🙂".repeat(4);
        for bytes in 0..text.len() {
            assert!(clip(&text, bytes).len() <= bytes);
        }
        assert_eq!(clip(&text, 8), "né...");
        assert_eq!(clip(&text, text.len()), text);
    }

    #[test]
    fn terminal_controls_are_escaped() {
        assert_eq!(printable("a\x1b[2J\né"), "a\\u{1b}[2J\\né");
        assert_eq!(printable("\u{2028}\u{2029}\u{200f}"), r"\u{2028}\u{2029}\u{200f}");
    }

    #[test]
    fn long_lists_say_how_many_are_left_out() {
        assert_eq!(some_of(1..=5, 2), "1, 2 and 3 more");
        assert_eq!(some_of(1..=2, 2), "1, 2");
    }
}
