//! Finds its way through JSON without decoding it.
//!
//! It checks structure only as far as it walks. Whatever it skips is checked when a handler decodes it.

use std::{borrow::Cow, ops::Range};

/// Why a scan stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ScanError {
    /// The input ended inside a value.
    #[error("the JSON ends early")]
    Incomplete,
    /// The input is not JSON of the expected shape.
    #[error("unexpected JSON at byte {0}")]
    Unexpected(usize),
}

/// A place in JSON text.
#[derive(Clone, Debug)]
pub struct Scanner<'a> {
    json: &'a [u8],
    at: usize,
}

impl<'a> Scanner<'a> {
    /// Starts at the first byte.
    pub fn new(json: &'a [u8]) -> Self {
        Self { json, at: 0 }
    }

    /// How many bytes have been passed.
    pub fn offset(&self) -> usize {
        self.at
    }

    /// Steps inside an object (`b'{'`) or an array (`b'['`).
    pub fn enter(&mut self, opening: u8) -> Result<(), ScanError> {
        if self.take(opening)? { Ok(()) } else { Err(ScanError::Unexpected(self.at)) }
    }

    /// Moves to the next member's value and gives its name, or leaves the object at its end.
    pub fn member(&mut self) -> Result<Option<&'a [u8]>, ScanError> {
        self.take(b',')?;
        if self.take(b'}')? {
            return Ok(None);
        }
        self.enter(b'"')?;
        let start = self.at;
        self.at = string_end(self.json, start)?;
        let name = &self.json[start..self.at - 1];
        self.enter(b':')?;
        Ok(Some(name))
    }

    /// Moves to the next element, or leaves the array at its end and returns false.
    pub fn element(&mut self) -> Result<bool, ScanError> {
        self.take(b',')?;
        Ok(!self.take(b']')?)
    }

    /// Passes one value and says where it lay.
    pub fn value(&mut self) -> Result<Range<usize>, ScanError> {
        let first = self.peek()?;
        let start = self.at;
        self.at = match first {
            b'"' => string_end(self.json, start + 1)?,
            b'{' => container_end(self.json, start + 1)?,
            b'[' => flat_array_end(self.json, start + 1).map_or_else(|| container_end(self.json, start + 1), Ok)?,
            b'-' | b'0'..=b'9' | b't' | b'f' | b'n' => {
                let is_end = |byte: &u8| byte.is_ascii_whitespace() || b",}]".contains(byte);
                start + self.json[start..].iter().position(is_end).ok_or(ScanError::Incomplete)?
            }
            _ => return Err(ScanError::Unexpected(start)),
        };
        Ok(start..self.at)
    }

    /// Passes one value.
    pub fn skip(&mut self) -> Result<(), ScanError> {
        self.value().map(|_| ())
    }

    /// Passes one value and gives its JSON.
    pub fn raw(&mut self) -> Result<&'a [u8], ScanError> {
        Ok(&self.json[self.value()?])
    }

    /// Passes a string and gives its text. `null` reads as empty.
    pub fn text(&mut self) -> Result<Cow<'a, str>, ScanError> {
        let unexpected = ScanError::Unexpected(self.at);
        match self.raw()? {
            b"null" => Ok(Cow::Borrowed("")),
            [b'"', plain @ .., b'"'] if !plain.contains(&b'\\') => {
                str::from_utf8(plain).map(Cow::Borrowed).map_err(|_| unexpected)
            }
            escaped => serde_json::from_slice(escaped).map(Cow::Owned).map_err(|_| unexpected),
        }
    }

    fn peek(&mut self) -> Result<u8, ScanError> {
        loop {
            match self.json.get(self.at) {
                Some(byte) if byte.is_ascii_whitespace() => self.at += 1,
                Some(byte) => return Ok(*byte),
                None => return Err(ScanError::Incomplete),
            }
        }
    }

    fn take(&mut self, byte: u8) -> Result<bool, ScanError> {
        let found = self.peek()? == byte;
        self.at += usize::from(found);
        Ok(found)
    }
}

/// The names and the JSON of an object's members. Anything else has none.
pub fn members(json: &[u8]) -> impl Iterator<Item = (&[u8], &[u8])> {
    let mut scanner = Scanner::new(json);
    let is_object = scanner.enter(b'{').is_ok();
    std::iter::from_fn(move || {
        let name = is_object.then(|| scanner.member())?.ok()??;
        Some((name, scanner.raw().ok()?))
    })
}

/// The offset past the quote that closes a string whose content starts at `at`.
#[inline]
fn string_end(json: &[u8], mut at: usize) -> Result<usize, ScanError> {
    const ONES: u64 = u64::from_le_bytes([1; 8]);
    let lanes_equal = |word: u64, byte: u8| {
        let difference = word ^ (ONES * u64::from(byte));
        difference.wrapping_sub(ONES) & !difference & (ONES << 7)
    };
    loop {
        // Eight bytes at a time: most strings are too short for a vector search to pay for its call.
        while let Some(word) = json.get(at..).and_then(<[u8]>::first_chunk) {
            let word = u64::from_le_bytes(*word);
            let stops = lanes_equal(word, b'"') | lanes_equal(word, b'\\');
            at += stops.trailing_zeros() as usize / 8;
            if stops != 0 {
                break;
            }
        }
        match json.get(at).ok_or(ScanError::Incomplete)? {
            b'"' => return Ok(at + 1),
            b'\\' => at += 2,
            _ => at += 1,
        }
    }
}

/// The same for an array whose first square bracket is its last, as in `managedFields`, without walking its strings.
///
/// That bracket lies outside a string if an even number of quotes stand unescaped before it.
fn flat_array_end(json: &[u8], start: usize) -> Option<usize> {
    let end = start + memchr::memchr2(b'[', b']', &json[start..])?;
    let (mut quotes, mut escaped_backslashes) = (0_u8, 0_u8);
    // The compiler vectorises a sum and a maximum, which makes this twenty times as fast as with `^` and `|`.
    for (before, byte) in json[start - 1..end].iter().zip(&json[start..end]) {
        quotes = quotes.wrapping_add(u8::from((*byte == b'"') & (*before != b'\\')));
        escaped_backslashes = escaped_backslashes.max(u8::from((*byte == b'\\') & (*before == b'\\')));
    }
    (json[end] == b']' && quotes.is_multiple_of(2) && escaped_backslashes == 0).then_some(end + 1)
}

/// The offset past the bracket that closes a container whose content starts at `at`.
fn container_end(json: &[u8], mut at: usize) -> Result<usize, ScanError> {
    let mut depth = 1_usize;
    while depth > 0 {
        let byte = json.get(at).ok_or(ScanError::Incomplete)?;
        at += 1;
        match byte {
            b'"' => at = string_end(json, at)?,
            b'{' | b'[' => depth += 1,
            b'}' | b']' => depth -= 1,
            _ => {}
        }
    }
    Ok(at)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::{Value, json};

    use super::*;
    use crate::samples::{json_values, seeded};

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn values_end_where_serde_json_ends_them(value in json_values(), pretty: bool) {
            let document = json!([value, "next"]);
            let json = if pretty { format!("{document:#}") } else { document.to_string() };
            let mut scanner = Scanner::new(json.as_bytes());
            scanner.enter(b'[').unwrap();
            prop_assert_eq!(serde_json::from_slice::<Value>(scanner.raw().unwrap()).unwrap(), value);
            prop_assert!(scanner.element().unwrap());
            prop_assert_eq!(scanner.text().unwrap(), "next");
        }

        #[test]
        fn an_array_ends_at_no_bracket_in_a_string(texts in prop::collection::vec(r#"[\[\]"\\a]{0,4}"#, 0..4)) {
            let array = json!(texts).to_string();
            prop_assert_eq!(Scanner::new(format!("{array},[]]").as_bytes()).value(), Ok(0..array.len()));
        }

        #[test]
        fn a_cut_value_is_incomplete(value in json_values(), cut: prop::sample::Index) {
            let json = json!({"value": value}).to_string();
            let part = &json.as_bytes()[..cut.index(json.len())];
            prop_assert_eq!(Scanner::new(part).value(), Err(ScanError::Incomplete));
        }
    }
}
