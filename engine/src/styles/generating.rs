//! The generating handler: a status handler that also returns children.

use std::sync::Arc;

use super::{Children, StatusHandler, StatusType};
use crate::{Action, Context, Controller, Object, Result};

/// A [`StatusHandler`] that returns [`Children`], for [`Controller::generating`].
pub type GeneratingHandler<K, S> = StatusHandler<K, S, Children>;

impl<K: Object> Controller<K> {
    /// Makes a generating handler the controller's main handler. Declare each kind of child with
    /// [`owns`](Self::owns).
    ///
    /// The children that it returns are [applied](Context::apply_children), and then the status is written. A handler
    /// that fails changes no child, and none runs for an object that is being deleted.
    pub fn generating<S: StatusType>(mut self, handler: GeneratingHandler<K, S>) -> Self {
        self.draft.own.keep.needs_status = true;
        let handler = Arc::new(handler);
        self.reconcile(move |owner, cx| {
            let handler = handler.clone();
            async move {
                match owner.meta().deletion_timestamp {
                    Some(_) => Ok(Action::done()),
                    None => handler.run(owner, cx, apply).await,
                }
            }
        })
    }
}

async fn apply(children: Children, cx: Context) -> Result<Action> {
    cx.apply_children(&children).await?;
    Ok(children.next)
}
