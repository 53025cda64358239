//! Takes a future as far as it goes without waiting for anything.

use std::{
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    task::{Context, Poll, Wake, Waker},
};

/// One that yields more often than this is left to its task, so that others get their turn.
const MAX_POLLS: usize = 16;

struct Flag(AtomicBool);

impl Wake for Flag {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Relaxed);
    }
}

/// Polls a future again for as long as it wakes itself and `may_go_on`. If that gives nothing, the future has no waker
/// of the caller's, and must be polled again.
pub(super) fn poll_while_ready<F: Future>(mut future: Pin<&mut F>, may_go_on: impl Fn() -> bool) -> Option<F::Output> {
    let is_woken = Arc::new(Flag(AtomicBool::new(false)));
    let waker = Waker::from(is_woken.clone());
    for _ in 0..MAX_POLLS {
        if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
            return Some(output);
        }
        if !(is_woken.0.swap(false, Relaxed) && may_go_on()) {
            break;
        }
    }
    None
}
