//! Splits a file into its JSON values or YAML documents, as it is read.

use std::io::{BufRead, BufReader, Read};

use anyhow::{Context, anyhow, bail};
use encoding_rs_io::DecodeReaderBytesBuilder;
use serde_json::Value;

/// One JSON value or YAML document, which may be a whole list, is held in memory.
const MAX_DOCUMENT_BYTES: usize = 512 << 20;

/// Calls `each` with every document. Gives the line on which a last one starts that was cut off.
pub(super) fn read(file: impl Read, mut each: impl FnMut(Value) -> anyhow::Result<()>) -> anyhow::Result<Option<u64>> {
    let mut text = BufReader::new(DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(file));
    let mut pending = Pending { text: String::new(), first_line: 1, is_json: None };
    let (mut bytes, mut number) = (Vec::new(), 1);
    loop {
        bytes.clear();
        text.by_ref().take(MAX_DOCUMENT_BYTES as u64).read_until(b'\n', &mut bytes)?;
        let is_last = !bytes.ends_with(b"\n");
        if pending.text.len() + bytes.len() >= MAX_DOCUMENT_BYTES {
            bail!("line {}: the document is past the limit of {} MiB", pending.first_line, MAX_DOCUMENT_BYTES >> 20);
        }
        let line = match str::from_utf8(&bytes) {
            // The cut fell inside a character.
            Err(error) if is_last && error.error_len().is_none() => str::from_utf8(&bytes[..error.valid_up_to()])?,
            decoded => decoded.with_context(|| {
                format!("line {number}: the text is neither UTF-8 nor UTF-16 with a byte-order mark")
            })?,
        };
        let line = if is_last { line.trim_end_matches('\u{fffd}').trim_end_matches("^C") } else { line };
        for line in line.trim_end_matches(['\r', '\n']).split('\r') {
            pending.add(number, line, &mut each)?;
            number += 1;
        }
        if is_last {
            return pending.finish(!line.trim().is_empty() && !line.ends_with('\r'), &mut each);
        }
    }
}

/// The lines since the last whole document.
struct Pending {
    text: String,
    first_line: u64,
    /// Unknown until the first line that has anything on it.
    is_json: Option<bool>,
}

type Each<'a> = &'a mut dyn FnMut(Value) -> anyhow::Result<()>;

impl Pending {
    fn add(&mut self, number: u64, line: &str, each: Each<'_>) -> anyhow::Result<()> {
        // A comment may stand before either.
        let line = if self.is_json.is_none() && line.trim_start().starts_with('#') { "" } else { line };
        if self.is_json.is_none() && !line.trim().is_empty() {
            self.is_json = Some(line.trim_start().starts_with(['{', '[']));
        }
        let is_separator = ["---", "..."]
            .iter()
            .any(|mark| line.strip_prefix(mark).is_some_and(|rest| rest.is_empty() || rest.starts_with([' ', '\t'])));
        if is_separator {
            self.take_whole(each)?;
            (self.first_line, self.is_json) = (number, None);
            self.text = format!("{}\n", &line[3..]);
            return Ok(());
        }
        self.text.extend([line, "\n"]);
        // Parsing is tried only where a value is likely to end, or it would start over at every line.
        let may_end = line.trim_end().ends_with(['}', ']']) && !line.starts_with([' ', '\t']);
        if self.is_json == Some(true) && may_end { self.take_json(each) } else { Ok(()) }
    }

    /// `ends_in_a_line` is whether the file stops without a line break, as one that was cut off nearly always does.
    fn finish(&mut self, ends_in_a_line: bool, each: Each<'_>) -> anyhow::Result<Option<u64>> {
        if self.is_json == Some(true) {
            self.text.truncate(self.text.trim_end().len());
            self.take_json(each)?;
            return Ok((!self.text.trim().is_empty()).then(|| self.start()));
        }
        // kubectl writes an event's `type` last.
        let lacks_type = |event: &Value| {
            event.get("object").is_some()
                && !matches!(event["type"].as_str(), Some("ADDED" | "MODIFIED" | "DELETED" | "BOOKMARK" | "ERROR"))
        };
        match self.parse_yaml() {
            Ok(event) if lacks_type(&event) => Ok(Some(self.start())),
            Err(_) if ends_in_a_line && self.text.trim_start().starts_with("object:") => Ok(Some(self.start())),
            _ => self.take_whole(each).map(|()| None),
        }
    }

    fn take_whole(&mut self, each: Each<'_>) -> anyhow::Result<()> {
        if self.is_json == Some(true) {
            self.take_json(each)?;
            anyhow::ensure!(
                self.text.trim().is_empty(),
                "line {}: the JSON that starts here does not end",
                self.start()
            );
            return Ok(());
        }
        match self.parse_yaml()? {
            Value::Null => Ok(()),
            document => each(document).with_context(|| format!("line {}", self.start())),
        }
    }

    fn take_json(&mut self, each: Each<'_>) -> anyhow::Result<()> {
        loop {
            let mut values = serde_json::Deserializer::from_str(&self.text).into_iter();
            match values.next() {
                Some(Ok(value)) => each(value).with_context(|| format!("line {}", self.start()))?,
                Some(Err(error)) if !error.is_eof() => {
                    let message = error.to_string();
                    let reason = message.rsplit_once(" at line ").map_or(&*message, |(reason, _)| reason);
                    bail!("line {}: this is not valid JSON: {reason}", self.first_line + error.line() as u64 - 1);
                }
                _ => return Ok(()),
            }
            let end = values.byte_offset();
            self.first_line += self.text.drain(..end).filter(|c| *c == '\n').count() as u64;
        }
    }

    fn parse_yaml(&self) -> anyhow::Result<Value> {
        let limit = MAX_DOCUMENT_BYTES;
        let budget = serde_saphyr::budget! { max_nodes: limit, max_events: limit, max_total_scalar_bytes: limit };
        // Kubernetes reads `0644` as octal.
        let options = serde_saphyr::options! { legacy_octal_numbers: true, budget: budget };
        serde_saphyr::from_str_with_options(&self.text, options).map_err(|error| {
            let line = self.first_line + error.location().map_or(0, |location| location.line().saturating_sub(1));
            // The snippet would quote the file, which may hold a Secret.
            let message = error.without_snippet().to_string();
            anyhow!("line {line}: this is not valid YAML: {}", message.split(" at line ").next().unwrap_or_default())
        })
    }

    /// The line on which the document's content starts.
    fn start(&self) -> u64 {
        self.first_line + self.text.lines().take_while(|line| line.trim().is_empty()).count() as u64
    }
}
