//! A consistent list, handed over one object at a time so that no page is ever held whole.

use std::{sync::atomic::Ordering::Relaxed, time::Duration};

use decklog_store::{
    Scope,
    object::{MAX_BYTES, ScanError, Scanner},
};

use http::Response;
use kube::client::Body;
use tokio::time::Instant;

use super::{ApiError, Connection, connection::Compression};

const PAGE_SIZE: &str = "500";
/// A server takes longer to compress a page than a fast network takes to carry it. So a list's later pages are not
/// compressed, until one arrives at less than this many bytes a second.
const FAST_NETWORK: f64 = 20e6;
/// The time of a shorter page than this is mostly the network's delay, which says nothing of its speed.
const TELLING_BYTES: usize = 256 << 10;
/// A page that is cut off after this long was cut off for being slow, as a server does after a minute.
const SLOW_PAGE: Duration = Duration::from_secs(5);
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
    /// How long the page was.
    pub(super) bytes: usize,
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
        // Most lists have one page, which then costs no network more than it must.
        let is_compressed = token.is_empty() || connection.is_slow.load(Relaxed);
        let compression = if is_compressed { Compression::Gzip } else { Compression::None };
        let response =
            connection.open(scope, encoding, compression, &[("limit", PAGE_SIZE), ("continue", &token)]).await?;
        let began = Instant::now();
        let end = read(response).await;
        if !is_compressed && was_slow(end.as_ref().ok().map(|end| end.bytes), began.elapsed()) {
            connection.is_slow.store(true, Relaxed);
        }
        let end = end?;
        if end.token.is_empty() {
            return Ok(end.version);
        }
        token = end.token;
    }
}

/// Judges the network by a page of this many bytes, or by one that was cut off.
fn was_slow(bytes: Option<usize>, took: Duration) -> bool {
    match bytes {
        Some(bytes) => bytes >= TELLING_BYTES && (bytes as f64) < FAST_NETWORK * took.as_secs_f64(),
        None => took >= SLOW_PAGE,
    }
}

pub(super) async fn read_json(
    connection: &Connection,
    mut body: Body,
    mut each: impl FnMut(&[u8]),
) -> Result<PageEnd, ApiError> {
    let mut page = Page::default();
    let mut bytes = 0;
    while let Some(chunk) = connection.chunk(&mut body).await? {
        bytes += chunk.len();
        page.push(&chunk, &mut each)?;
    }
    page.scan(&mut each)?;
    let Page { place: Place::End, version, token, .. } = page else { return Err(ScanError::Incomplete.into()) };
    Ok(PageEnd { version, token, bytes })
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
    use std::{convert::Infallible, sync::Arc};

    use decklog_store::Kind;
    use http_body_util::StreamBody;
    use parking_lot::Mutex;

    use super::*;

    /// Twice lists three pages of 1 MB that each take this long to arrive, and says which were asked for uncompressed.
    async fn are_uncompressed(delay: Duration) -> Vec<bool> {
        let asked = Arc::new(Mutex::new(Vec::new()));
        let noted = asked.clone();
        let server = tower::service_fn(move |request: http::Request<Body>| {
            let mut asked = noted.lock();
            asked.push(request.headers().get("accept-encoding").is_some_and(|value| value == "identity"));
            let token = if !asked.len().is_multiple_of(3) { "more" } else { "" };
            let page = format!(r#"{{"metadata":{{"continue":"{token}"}},"padding":"{}"}}"#, "x".repeat(1_000_000));
            let body = Box::pin(futures::stream::once(async move {
                tokio::time::sleep(delay).await;
                Ok::<_, Infallible>(http_body::Frame::data(bytes::Bytes::from(page)))
            }));
            std::future::ready(Ok::<_, Infallible>(Response::new(StreamBody::new(body))))
        });
        let connection = Connection::new("".into(), kube::Client::new(server, "").into(), Duration::MAX).unwrap();
        for _ in 0..2 {
            list(&connection, &Scope::all(Kind::namespaced("v1", "Pod", "pods")), |_| {}).await.unwrap();
        }
        asked.lock().clone()
    }

    #[tokio::test(start_paused = true)]
    async fn later_pages_are_compressed_only_on_a_slow_network() {
        assert_eq!(are_uncompressed(Duration::from_millis(10)).await, [false, true, true, false, true, true]);
        assert_eq!(are_uncompressed(Duration::from_millis(100)).await, [false, true, false, false, false, false]);
    }

    #[test]
    fn a_short_page_or_an_early_failure_says_nothing_of_the_network() {
        assert!(!was_slow(Some(1000), Duration::from_millis(100)));
        assert!(!was_slow(None, Duration::from_millis(100)) && was_slow(None, Duration::from_secs(60)));
    }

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
