//! Standard output, which never passes on a control character from an object.

use std::{
    fmt::Display,
    io::{self, BufWriter, StdoutLock, Write},
};

use decklog_store::Printable;
use serde::Serialize;

use super::Conclusion;

pub(super) struct Output(BufWriter<StdoutLock<'static>>);

impl Output {
    pub(super) fn new() -> Self {
        Self(BufWriter::new(io::stdout().lock()))
    }

    pub(super) fn line(&mut self, text: impl Display) -> io::Result<()> {
        writeln!(self.0, "{}", Printable(text))
    }

    /// One value on one line.
    pub(super) fn json(&mut self, value: &impl Serialize) -> anyhow::Result<()> {
        self.escaped_json(&serde_json::to_string(value)?)
    }

    /// Indented as kubectl does.
    pub(super) fn indented_json(&mut self, value: &impl Serialize) -> anyhow::Result<()> {
        let mut json = Vec::new();
        let formatter = serde_json::ser::PrettyFormatter::with_indent(b"    ");
        value.serialize(&mut serde_json::Serializer::with_formatter(&mut json, formatter))?;
        self.escaped_json(str::from_utf8(&json)?)
    }

    pub(super) fn yaml(&mut self, value: &impl Serialize) -> anyhow::Result<()> {
        Ok(self.0.write_all(serde_saphyr::to_string(value)?.as_bytes())?)
    }

    pub(super) fn finish(mut self, conclusion: Conclusion) -> anyhow::Result<Conclusion> {
        self.0.flush()?;
        Ok(conclusion)
    }

    /// serde_json leaves DEL and the C1 controls as they are. They can only be inside a string.
    fn escaped_json(&mut self, json: &str) -> anyhow::Result<()> {
        for part in json.split_inclusive(|c| matches!(c, '\u{7f}'..='\u{9f}')) {
            match part.char_indices().next_back() {
                Some((at, control @ '\u{7f}'..='\u{9f}')) => {
                    write!(self.0, "{}\\u{:04x}", &part[..at], u32::from(control))?
                }
                _ => self.0.write_all(part.as_bytes())?,
            }
        }
        Ok(writeln!(self.0)?)
    }
}
