//! A consistent list, handed over one object at a time so that no page is ever held whole.

use decklog_store::{
    Scope,
    object::{MAX_BYTES, ScanError, Scanner},
};

use http::Response;
use kube::client::Body;

use super::{ApiError, Connection};

const PAGE_SIZE: &str = "500";
/// A cut-off object is scanned again from its start, so scanning waits for this much.
const SCAN_BYTES: usize = 256 << 10;
/// An object past the limit is skipped by name. One past this, the reader gives up on.
pub(super) const MAX_BUFFER_BYTES: usize = 4 * MAX_BYTES;

/// Calls `each` with the JSON of every object in a scope, and gives the list's resourceVersion.
pub(crate) async fn list(
    connection: &Connection,
    scope: &Scope,
    mut each: impl FnMut(&[u8]),
) -> Result<String, ApiError> {
    pages(connection, scope, None, async |response| read_json(connection, response.into_body(), &mut each).await).await
}

/// What a page says of its list.
pub(super) struct PageEnd {
    pub(super) version: String,
    /// Empty on the last.
    pub(super) token: String,
}

/// Has each page of a list read, and gives the list's resourceVersion.
pub(super) async fn pages(
    connection: &Connection,
    scope: &Scope,
    encoding: Option<&str>,
    mut read: impl AsyncFnMut(Response<Body>) -> Result<PageEnd, ApiError>,
) -> Result<String, ApiError> {
    let mut token = String::new();
    loop {
        let end = read(connection.open(scope, encoding, &[("limit", PAGE_SIZE), ("continue", &token)]).await?).await?;
        if end.token.is_empty() {
            return Ok(end.version);
        }
        token = end.token;
    }
}

pub(super) async fn read_json(
    connection: &Connection,
    mut body: Body,
    mut each: impl FnMut(&[u8]),
) -> Result<PageEnd, ApiError> {
    let mut page = Page::default();
    while let Some(chunk) = connection.chunk(&mut body).await? {
        page.push(&chunk, &mut each)?;
    }
    page.scan(&mut each)?;
    let Page { place: Place::End, version, token, .. } = page else { return Err(ScanError::Incomplete.into()) };
    Ok(PageEnd { version, token })
}

#[derive(Default)]
struct Page {
    buffer: Vec<u8>,
    /// How much the last scan left in the buffer.
    unscanned: usize,
    place: Place,
    version: String,
    token: String,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Place {
    #[default]
    Start,
    Members,
    Items,
    End,
}

impl Page {
    fn push(&mut self, chunk: &[u8], each: &mut impl FnMut(&[u8])) -> Result<(), ApiError> {
        self.buffer.extend_from_slice(chunk);
        if self.buffer.len() >= SCAN_BYTES.max(2 * self.unscanned).min(MAX_BUFFER_BYTES) {
            self.scan(each)?;
        }
        if self.buffer.len() >= MAX_BUFFER_BYTES {
            return Err(ApiError::too_large(self.buffer.strip_prefix(b",").unwrap_or(&self.buffer)));
        }
        Ok(())
    }

    /// Takes every whole piece off the front of the buffer.
    fn scan(&mut self, each: &mut impl FnMut(&[u8])) -> Result<(), ScanError> {
        let mut buffer = std::mem::take(&mut self.buffer);
        let mut scanner = Scanner::new(&buffer);
        let mut taken = 0;
        while self.place != Place::End {
            match self.step(&mut scanner, each) {
                Ok(place) => (self.place, taken) = (place, scanner.offset()),
                Err(ScanError::Incomplete) => break,
                Err(unexpected) => return Err(unexpected),
            }
        }
        buffer.drain(..taken);
        (self.unscanned, self.buffer) = (buffer.len(), buffer);
        Ok(())
    }

    fn step(&mut self, scanner: &mut Scanner<'_>, each: &mut impl FnMut(&[u8])) -> Result<Place, ScanError> {
        match self.place {
            Place::Start => scanner.enter(b'{')?,
            Place::Items if scanner.element()? => {
                each(scanner.raw()?);
                return Ok(Place::Items);
            }
            Place::Items | Place::End => {}
            Place::Members => match scanner.member()? {
                None => return Ok(Place::End),
                Some(b"items") => match scanner.enter(b'[') {
                    Ok(()) => return Ok(Place::Items),
                    // An empty list of metadata has `null` here.
                    Err(_) => scanner.skip()?,
                },
                Some(b"metadata") => {
                    scanner.enter(b'{')?;
                    while let Some(name) = scanner.member()? {
                        match name {
                            b"resourceVersion" => self.version = scanner.text()?.into(),
                            b"continue" => self.token = scanner.text()?.into(),
                            _ => scanner.skip()?,
                        }
                    }
                }
                Some(_) => scanner.skip()?,
            },
        }
        Ok(Place::Members)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_page_reads_the_same_wherever_it_is_cut() {
        let json = br#"{"apiVersion":"a/v1","items":[{"a":"]"}, {"b":[1]}],"metadata":{"continue":"t","resourceVersion":"7"}}"#;
        for cut in 0..json.len() {
            let (mut page, mut items) = (Page::default(), Vec::new());
            for part in [&json[..cut], &json[cut..]] {
                page.buffer.extend(part);
                page.scan(&mut |item| items.push(String::from_utf8_lossy(item).into_owned())).unwrap();
            }
            assert_eq!(items, [r#"{"a":"]"}"#, r#"{"b":[1]}"#]);
            assert!(page.place == Place::End && page.token == "t" && page.version == "7");
        }
    }

    #[test]
    fn an_endless_object_is_refused_by_name() {
        let mut page = Page::default();
        page.push(br#"{"items":[{"metadata":{"name":"huge"},"data":""#, &mut |_| {}).unwrap();
        let error = (0..).find_map(|_| page.push(&vec![b'x'; MAX_BYTES], &mut |_| {}).err()).unwrap();
        assert_eq!(error.to_string(), "huge is past the limit of 16 MiB for one object");
    }
}
