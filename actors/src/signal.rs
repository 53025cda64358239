//! A value that several tasks wait on.

use parking_lot::Mutex;
use tokio::sync::{Notify, futures::Notified};

/// It wakes its waiters in a repeatable order. tokio's `watch` picks one at random, which would reach the journal.
#[derive(Default)]
pub struct Signal<T> {
    value: Mutex<T>,
    changed: Notify,
}

impl<T: Copy> Signal<T> {
    /// A signal with this value.
    pub fn new(value: T) -> Self {
        Self { value: value.into(), changed: Notify::new() }
    }

    /// The value now.
    pub fn get(&self) -> T {
        *self.value.lock()
    }

    /// Changes the value, and wakes every waiter even if it is the same.
    pub fn update(&self, change: impl FnOnce(T) -> T) {
        let mut value = self.value.lock();
        *value = change(*value);
        drop(value);
        self.changed.notify_waiters();
    }

    /// Resolves at the first update after this call.
    pub(crate) fn updated(&self) -> Notified<'_> {
        self.changed.notified()
    }

    /// Waits until the value passes a test.
    pub async fn until(&self, test: impl Fn(T) -> bool) {
        loop {
            let updated = self.updated();
            if test(self.get()) {
                return;
            }
            updated.await;
        }
    }
}
