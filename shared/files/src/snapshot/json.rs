//! Walks a JSON file of any size, holding only a window of it.
//!
//! serde_json reads a slice several times faster than a stream, so each value is read from one.

use serde::de::DeserializeOwned;
use serde_json::{Deserializer, error::Category};
use std::io::{self, Cursor, Read};

const READ_BYTES: usize = 1 << 20;
/// Enough that the window never ends inside a number or a keyword at the top level.
const LOOKAHEAD_BYTES: usize = 1 << 10;
/// Far above etcd's 1.5 MB for an object, and a listing of 10,000 instances.
const MOST_VALUE_BYTES: usize = 64 << 20;

pub(super) struct Window<R> {
    reader: R,
    bytes: Vec<u8>,
    at: usize,
    lines_dropped: usize,
    ended: bool,
}

impl<R: Read> Window<R> {
    pub fn new(reader: R) -> Self {
        Self { reader, bytes: Vec::new(), at: 0, lines_dropped: 0, ended: false }
    }

    /// Whether the text begins as kubectl's or the AWS CLI's does. Call it first.
    pub fn begins_as_data(&mut self) -> Result<bool, String> {
        self.refill()?;
        let text = self.bytes.trim_ascii_start();
        let inner = text.strip_prefix(b"[").unwrap_or(text).trim_ascii_start();
        let mut lines = text.split(|byte| *byte == b'\n');
        Ok(inner.starts_with(b"{") || lines.any(|line| line.starts_with(b"apiVersion:")))
    }

    /// Whether the text begins as JSON does. Consumes nothing.
    pub fn holds_json(&self) -> bool {
        matches!(self.bytes.trim_ascii_start().first(), Some(b'{' | b'['))
    }

    /// All that has not been consumed.
    pub fn into_reader(mut self) -> io::Chain<Cursor<Vec<u8>>, R> {
        self.bytes.drain(..self.at);
        Cursor::new(self.bytes).chain(self.reader)
    }

    /// The next byte that is not white space.
    pub fn peek(&mut self) -> Result<Option<u8>, String> {
        loop {
            self.at = self.bytes.len() - self.bytes[self.at..].trim_ascii_start().len();
            if self.ended || self.bytes.len() - self.at >= LOOKAHEAD_BYTES {
                return Ok(self.bytes.get(self.at).copied());
            }
            self.refill()?;
        }
    }

    pub fn expect(&mut self, wanted: u8) -> Result<(), String> {
        match self.peek()? {
            Some(found) if found == wanted => {
                self.at += 1;
                Ok(())
            }
            Some(_) => Err(self.fault(0, format!("not JSON: expected `{}`", char::from(wanted)))),
            None => Err(self.cut_short()),
        }
    }

    /// Calls `each` at the start of every entry between `open` and `close`.
    pub fn entries(
        &mut self,
        [open, close]: [u8; 2],
        mut each: impl FnMut(&mut Self) -> Result<(), String>,
    ) -> Result<(), String> {
        self.expect(open)?;
        let mut first = true;
        while self.peek()? != Some(close) {
            if !std::mem::take(&mut first) {
                self.expect(b',')?;
            }
            each(self)?;
        }
        self.expect(close)
    }

    pub fn value<T: DeserializeOwned>(&mut self) -> Result<T, String> {
        self.with_value(|value, _| Ok(value))
    }

    /// Gives `then` the next value and its text. An error from it is placed at the value's line.
    pub fn with_value<T: DeserializeOwned, U>(
        &mut self,
        then: impl FnOnce(T, &[u8]) -> Result<U, String>,
    ) -> Result<U, String> {
        self.peek()?;
        loop {
            let rest = &self.bytes[self.at..];
            let mut values = Deserializer::from_slice(rest).into_iter();
            match values.next() {
                Some(Ok(value)) => {
                    let length = values.byte_offset();
                    let result = then(value, &rest[..length]).map_err(|cause| self.fault(0, cause));
                    self.at += length;
                    return result;
                }
                Some(Err(error)) if !error.is_eof() => {
                    let lead = if error.classify() == Category::Syntax { "not JSON: " } else { "" };
                    let cause = format!("{lead}{}", without_position(&error));
                    return Err(self.fault(error.line().saturating_sub(1), cause));
                }
                _ if self.ended => return Err(self.cut_short()),
                _ if rest.len() > MOST_VALUE_BYTES => {
                    return Err(self.fault(0, "a single value is larger than the limit of 64 MB"));
                }
                _ => self.refill()?,
            }
        }
    }

    fn refill(&mut self) -> Result<(), String> {
        self.lines_dropped += lines(&self.bytes[..self.at]);
        self.bytes.drain(..std::mem::take(&mut self.at));
        let wanted = READ_BYTES.max(self.bytes.len());
        self.bytes.reserve(wanted);
        let read = self.reader.by_ref().take(wanted as u64).read_to_end(&mut self.bytes);
        self.ended = read.map_err(|cause| cause.to_string())? < wanted;
        Ok(())
    }

    fn fault(&self, lines_ahead: usize, cause: impl std::fmt::Display) -> String {
        let line = 1 + self.lines_dropped + lines(&self.bytes[..self.at]) + lines_ahead;
        format!("line {line}: {cause}")
    }

    fn cut_short(&self) -> String {
        let ahead = lines(&self.bytes[self.at..]);
        self.fault(ahead, "the JSON ends too soon; save the whole output again")
    }
}

fn lines(bytes: &[u8]) -> usize {
    bytes.iter().filter(|byte| **byte == b'\n').count()
}

fn without_position(error: &serde_json::Error) -> String {
    let text = error.to_string();
    text.rsplit_once(" at line ").map_or(text.as_str(), |(cause, _)| cause).to_owned()
}

/// An error from reading `json`, with the nearest key in place of a position inside it.
pub(super) fn explain(error: &serde_json::Error, json: &[u8]) -> String {
    let earlier = json.split_inclusive(|byte| *byte == b'\n').take(error.line().saturating_sub(1));
    let offset = earlier.map(<[u8]>::len).sum::<usize>() + error.column();
    let before = String::from_utf8_lossy(&json[..offset.min(json.len())]);
    let key = before.rsplit_once("\":").and_then(|(rest, _)| rest.rsplit_once('"'));
    let cause = noderoll_core::clip(&without_position(error), 200);
    match key.filter(|_| !cause.starts_with("missing field")) {
        Some((_, key)) => format!("{key}: {cause}"),
        None => cause,
    }
}
