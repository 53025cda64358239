//! What handlers and the log have seen.

use std::{
    fmt::Debug,
    io,
    sync::{Arc, Once},
};

use anyhow::ensure;
use decklog::Context;
use decklog_tests::eventually;
use parking_lot::Mutex;
use tracing::{Level, Subscriber};
use tracing_subscriber::registry::LookupSpan;

/// A list that handlers add to.
#[derive(Clone, Debug)]
pub(crate) struct Seen<T>(Arc<Mutex<Vec<T>>>);

impl<T: Clone + Debug> Seen<T> {
    pub(crate) fn new() -> Self {
        Self(Arc::default())
    }

    /// Gives how many there now are.
    pub(crate) fn push(&self, item: T) -> usize {
        let mut items = self.0.lock();
        items.push(item);
        items.len()
    }

    pub(crate) fn all(&self) -> Vec<T> {
        self.0.lock().clone()
    }

    pub(crate) fn sorted(&self) -> Vec<T>
    where
        T: Ord,
    {
        let mut items = self.all();
        items.sort();
        items
    }

    pub(crate) async fn at_least(&self, count: usize) -> Vec<T> {
        self.until(&format!("{count} items"), |items| items.len() >= count).await
    }

    pub(crate) async fn has<I: Debug>(&self, item: I) -> Vec<T>
    where
        T: PartialEq<I>,
    {
        self.until(&format!("{item:?}"), |items| items.iter().any(|seen| *seen == item)).await
    }

    async fn until(&self, what: &str, holds: impl Fn(&[T]) -> bool) -> Vec<T> {
        eventually(&format!("a handler has noted {what}"), async || {
            let items = self.all();
            ensure!(holds(&items), "the last are {:?}", &items[items.len().saturating_sub(20)..]);
            Ok(items)
        })
        .await
    }
}

/// A handler that is also given a clone of `state`.
pub(crate) fn with<S, K, F, H>(state: &S, handler: H) -> impl Fn(Arc<K>, Context) -> F + use<S, K, F, H>
where
    S: Clone,
    H: Fn(Arc<K>, Context, S) -> F,
{
    let state = state.clone();
    move |object, cx| handler(object, cx, state.clone())
}

pub(crate) async fn until(what: &str, holds: impl Fn() -> bool) {
    eventually(what, async || holds().then_some(()).ok_or_else(|| anyhow::anyhow!("not yet"))).await;
}

/// What an engine or a process has logged.
#[derive(Clone, Default)]
pub(crate) struct Log(Arc<Mutex<Vec<u8>>>);

impl Log {
    pub(crate) fn subscriber(&self, level: Level) -> impl Subscriber + for<'a> LookupSpan<'a> + use<> {
        // While there is only one subscriber, tracing lets the first thread at a call site decide for all.
        static ANOTHER: Once = Once::new();
        ANOTHER.call_once(|| tracing::subscriber::set_global_default(tracing_subscriber::registry()).unwrap());
        let log = self.clone();
        tracing_subscriber::fmt().with_max_level(level).with_ansi(false).with_writer(move || log.clone()).finish()
    }

    pub(crate) fn text(&self) -> String {
        String::from_utf8_lossy(&self.0.lock()).into()
    }

    pub(crate) fn lines(&self, containing: &str) -> Vec<String> {
        self.text().lines().filter(|line| line.contains(containing)).map(Into::into).collect()
    }

    /// Waits for the first line that contains this.
    pub(crate) async fn line(&self, containing: &str) -> String {
        eventually(&format!("{containing:?} is logged"), async || {
            self.lines(containing).into_iter().next().ok_or_else(|| anyhow::anyhow!("the log is:\n{}", self.text()))
        })
        .await
    }
}

impl io::Write for Log {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
