//! Standard output, which never passes on a control character from an object.

use std::{
    collections::BTreeSet,
    fmt::Display,
    fs::File,
    io::{self, BufWriter, Stdout, Write},
    path::Path,
};

use anyhow::Context;
use decklog_store::{Printable, reorders_text};
use serde::Serialize;
use serde_json::Value;

use super::Conclusion;

/// Writes a private file, which is in place only once it is whole.
pub(super) fn write_file<T>(
    path: &Path,
    write: impl FnOnce(BufWriter<File>) -> anyhow::Result<T>,
) -> anyhow::Result<T> {
    let failed = || format!("cannot write {}", path.display());
    let file = tempfile::NamedTempFile::new_in(path.with_file_name(".")).with_context(failed)?;
    let written = write(BufWriter::new(file.as_file().try_clone()?))?;
    file.persist(path).with_context(failed)?;
    Ok(written)
}

/// It does not hold the lock of standard output, since the app's code may print on other threads.
pub(super) struct Output(BufWriter<Stdout>);

impl Output {
    pub(super) fn new() -> Self {
        Self(BufWriter::new(io::stdout()))
    }

    /// Prints objects as YAML documents, as a command's whole output.
    pub(super) fn documents(objects: &[impl Serialize]) -> anyhow::Result<Conclusion> {
        let mut output = Self::new();
        for object in objects {
            output.line("---")?;
            output.yaml(object)?;
        }
        output.finish(Conclusion::Fine)
    }

    pub(super) fn line(&mut self, text: impl Display) -> io::Result<()> {
        writeln!(self.0, "{}", Printable(text))
    }

    /// One value on one line.
    pub(super) fn json(&mut self, value: &impl Serialize) -> anyhow::Result<()> {
        self.escaped_json(&serde_json::to_string(value)?)
    }

    /// Indented as kubectl does, as a value that lies `depth` levels deep and is followed by `end`.
    pub(super) fn indented_json(&mut self, value: &impl Serialize, depth: usize, end: &str) -> anyhow::Result<()> {
        let mut json = Vec::new();
        let formatter = serde_json::ser::PrettyFormatter::with_indent(b"    ");
        value.serialize(&mut serde_json::Serializer::with_formatter(&mut json, formatter))?;
        let margin = "    ".repeat(depth);
        self.escaped_json(&format!("{margin}{}{end}", str::from_utf8(&json)?.replace('\n', &format!("\n{margin}"))))
    }

    pub(super) fn yaml(&mut self, value: &impl Serialize) -> anyhow::Result<()> {
        self.indented_yaml(value, 0)
    }

    pub(super) fn indented_yaml(&mut self, value: &impl Serialize, margin: usize) -> anyhow::Result<()> {
        Ok(escaped_yaml(value)?.lines().try_for_each(|line| writeln!(self.0, "{:margin$}{line}", ""))?)
    }

    /// A Kubernetes `List`, one object at a time so that it is never in memory whole.
    pub(super) fn list(&mut self, objects: impl Iterator<Item = Value>, is_json: bool) -> anyhow::Result<()> {
        let mut objects = objects.peekable();
        if is_json {
            self.0.write_all(b"{\n    \"apiVersion\": \"v1\",\n    \"items\": [")?;
            let (opening, closing) = if objects.peek().is_some() { ("\n", "    ") } else { ("", "") };
            self.0.write_all(opening.as_bytes())?;
            while let Some(object) = objects.next() {
                self.indented_json(&object, 2, if objects.peek().is_some() { "," } else { "" })?;
            }
            self.0.write_all(closing.as_bytes())?;
            self.0.write_all(
                b"],\n    \"kind\": \"List\",\n    \"metadata\": {\n        \"resourceVersion\": \"\"\n    }\n}\n",
            )?;
        } else {
            writeln!(self.0, "apiVersion: v1\nitems:{}", if objects.peek().is_some() { "" } else { " []" })?;
            objects.try_for_each(|object| self.yaml(&[object]))?;
            writeln!(self.0, "kind: List\nmetadata:\n  resourceVersion: \"\"")?;
        }
        Ok(())
    }

    pub(super) fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }

    pub(super) fn finish(mut self, conclusion: Conclusion) -> anyhow::Result<Conclusion> {
        self.0.flush()?;
        Ok(conclusion)
    }

    /// serde_json leaves DEL, the C1 controls and what reorders text as they are. They can only be inside a string.
    fn escaped_json(&mut self, json: &str) -> anyhow::Result<()> {
        let is_unsafe = |c| matches!(c, '\u{7f}'..='\u{9f}') || reorders_text(c);
        for part in json.split_inclusive(is_unsafe) {
            match part.char_indices().next_back() {
                Some((at, last)) if is_unsafe(last) => write!(self.0, "{}{}", &part[..at], escape(last))?,
                _ => self.0.write_all(part.as_bytes())?,
            }
        }
        Ok(writeln!(self.0)?)
    }
}

/// Only a double-quoted string can hold an escape. A NUL before each character that needs one has it quoted so.
fn escaped_yaml(value: &impl Serialize) -> anyhow::Result<String> {
    let yaml = serde_saphyr::to_string(value)?;
    let found: BTreeSet<_> = yaml.chars().filter(|c| reorders_text(*c)).collect();
    if found.is_empty() {
        return Ok(yaml);
    }
    let marked = found.iter().fold(serde_json::to_string(value)?, |json, c| json.replace(*c, &format!("\\u0000{c}")));
    let quoted = serde_saphyr::to_string(&serde_json::from_str::<Value>(&marked)?)?;
    Ok(found.iter().fold(quoted, |yaml, c| yaml.replace(&format!("\\0{c}"), &escape(*c))))
}

fn escape(c: char) -> String {
    format!("\\u{:04x}", u32::from(c))
}
