//! A watch, as events whose objects are still bytes.

use std::{panic, time::Duration};

use bytes::Bytes;
use decklog_store::{
    Response, Scope,
    object::{ScanError, Scanner},
};
use http_body_util::BodyExt;
use tokio::sync::mpsc;

use super::{ApiError, Connection, connection::Compression, list::MAX_BUFFER_BYTES};
use crate::contain::Task;

/// How many chunks are read ahead, and so how many make a batch.
const BATCH_CHUNKS: usize = 64;

/// One event.
pub(crate) enum Event<'a> {
    Changed(&'a [u8]),
    Removed(&'a [u8]),
    /// The watch has got this far.
    Bookmark(String),
}

/// An open watch.
pub(crate) struct Watch {
    chunks: mpsc::Receiver<Bytes>,
    reader: Task<Result<(), kube::Error>>,
    /// The start of a line whose end has yet to come.
    partial: Vec<u8>,
}

impl Watch {
    /// Asks for what happens after `version`, for `duration`.
    pub(crate) async fn open(
        connection: &Connection,
        scope: &Scope,
        version: &str,
        duration: Duration,
    ) -> Result<Self, ApiError> {
        let seconds = duration.as_secs().to_string();
        let parameters = [
            ("watch", "true"),
            ("allowWatchBookmarks", "true"),
            ("resourceVersion", version),
            ("timeoutSeconds", &seconds),
        ];
        let mut body = connection.open(scope, None, Compression::None, &parameters).await?.into_body();
        // hyper hands over one chunk at a time. Reading in a task beside its own lets them pile up into batches.
        let (sender, chunks) = mpsc::channel(BATCH_CHUNKS);
        let reader = Task(tokio::spawn(async move {
            while let Some(frame) = body.frame().await {
                sender.send(frame?.into_data().unwrap_or_default()).await.ok();
            }
            Ok(())
        }));
        Ok(Self { chunks, reader, partial: Vec::new() })
    }

    /// Waits for events and calls `each` for those that have come. False once the server has ended the watch.
    ///
    /// Nothing is lost if the future is dropped.
    pub(crate) async fn next(&mut self, mut each: impl FnMut(Event<'_>)) -> Result<bool, ApiError> {
        let mut chunks = Vec::new();
        if self.chunks.recv_many(&mut chunks, BATCH_CHUNKS).await == 0 {
            return match (&mut self.reader.0).await {
                Ok(Ok(())) if self.partial.trim_ascii().is_empty() => Ok(false),
                Ok(Ok(())) => Err(ScanError::Incomplete.into()),
                Ok(Err(error)) => Err(ApiError::transport(&error)),
                Err(error) if error.is_panic() => panic::resume_unwind(error.into_panic()),
                Err(error) => Err(ApiError::transport(&error)),
            };
        }
        for chunk in &chunks {
            let mut start = 0;
            for end in memchr::memchr_iter(b'\n', chunk) {
                let mut line = &chunk[start..end];
                if !self.partial.is_empty() {
                    self.partial.extend(line);
                    line = &self.partial;
                }
                if !line.trim_ascii().is_empty() {
                    each(parse(line)?);
                }
                self.partial.clear();
                start = end + 1;
            }
            self.partial.extend(&chunk[start..]);
        }
        if self.partial.len() >= MAX_BUFFER_BYTES {
            let object = memchr::memchr_iter(b'{', &self.partial).nth(1).unwrap_or_default();
            return Err(ApiError::too_large(&self.partial[object..]));
        }
        Ok(true)
    }
}

fn parse(line: &[u8]) -> Result<Event<'_>, ApiError> {
    let mut scanner = Scanner::new(line);
    scanner.enter(b'{')?;
    let (mut kind, mut object) = (None, &[][..]);
    while let Some(name) = scanner.member()? {
        match name {
            b"type" => kind = Some(scanner.raw()?),
            // An event has two members, so this one runs to the end of the line and need not be walked.
            b"object" if kind.is_some() => {
                object = line[scanner.offset()..].trim_ascii().strip_suffix(b"}").ok_or(ScanError::Incomplete)?;
                break;
            }
            b"object" => object = scanner.raw()?,
            _ => scanner.skip()?,
        }
    }
    match kind {
        Some(br#""ADDED""# | br#""MODIFIED""#) => Ok(Event::Changed(object)),
        Some(br#""DELETED""#) => Ok(Event::Removed(object)),
        Some(br#""BOOKMARK""#) => {
            let bookmark: serde_json::Value = serde_json::from_slice(object).unwrap_or_default();
            let version = bookmark["metadata"]["resourceVersion"].as_str().ok_or(ScanError::Unexpected(0))?;
            Ok(Event::Bookmark(version.into()))
        }
        Some(br#""ERROR""#) => Err(ApiError::refused(&Response {
            status: 0,
            retry_after: None,
            body: String::from_utf8_lossy(object).into(),
        })),
        _ => Err(ScanError::Unexpected(0).into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_events_members_may_come_in_either_order() {
        for line in [r#"{"type":"DELETED","object":{"a":{}}}"#, r#"{"object":{"a":{}},"type":"DELETED"}"#] {
            assert!(matches!(parse(line.as_bytes()), Ok(Event::Removed(br#"{"a":{}}"#))));
        }
    }

    #[test]
    fn an_error_in_the_stream_has_its_code() {
        let line = br#"{"type":"ERROR","object":{"kind":"Status","code":410,"message":"too old"}}"#;
        assert!(matches!(parse(line), Err(ApiError::Refused { code: 410, .. })));
    }
}
