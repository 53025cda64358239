//! The status handler, which edits a status and leaves the writing to the engine.

use std::{
    ops::{Deref, DerefMut},
    panic::{AssertUnwindSafe, resume_unwind},
    sync::Arc,
};

use decklog_actors::panic_message;
use futures::{FutureExt, future::BoxFuture};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use tokio::sync::{Mutex, OwnedMutexGuard};

use crate::{Action, Context, Controller, Error, Object, Result, decode::from_json, write::json};

/// A type that stands for a status. An object that has none yet starts from the default.
pub trait StatusType: Default + Serialize + DeserializeOwned + Send + Sync + 'static {}

impl<S: Default + Serialize + DeserializeOwned + Send + Sync + 'static> StatusType for S {}

type Function<K, S, T> = dyn Fn(Arc<K>, StatusMut<S>, Context) -> BoxFuture<'static, Result<T>> + Send + Sync;
type ConditionsOf<S> = fn(&mut S) -> &mut Vec<Condition>;

/// A function that edits the status of a `K`, for [`Controller::status`].
///
/// What it leaves in the status is written when it returns, whether it succeeds or fails. Nothing is written if
/// nothing changed, and fields that `S` does not model are kept.
#[must_use]
pub struct StatusHandler<K, S, T = Action> {
    function: Box<Function<K, S, T>>,
    condition: Option<(String, ConditionsOf<S>)>,
}

/// The status that a handler is editing. It dereferences to `S`.
pub struct StatusMut<S>(OwnedMutexGuard<Edit<S>>);

struct Edit<S> {
    status: S,
    /// The status when it was last read or written: as `S` has it, and as the server does.
    typed: Value,
    stored: Value,
    report: Option<Report>,
    cx: Context,
}

struct Report {
    holds: Option<bool>,
    reason: String,
    message: String,
}

impl<K: Object> Controller<K> {
    /// Makes a status handler the controller's main handler.
    pub fn status<S: StatusType>(mut self, handler: StatusHandler<K, S>) -> Self {
        self.draft.own.keep.needs_status = true;
        let handler = Arc::new(handler);
        self.reconcile(move |object, cx| handler.clone().run(object, cx, |action, _| std::future::ready(Ok(action))))
    }
}

impl<K: Object, S: StatusType, T: 'static> StatusHandler<K, S, T> {
    /// A handler that keeps no condition.
    pub fn new<F>(function: impl Fn(Arc<K>, StatusMut<S>, Context) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<T>> + Send + 'static,
    {
        Self { function: Box::new(move |object, status, cx| function(object, status, cx).boxed()), condition: None }
    }

    /// Keeps a condition of this type in the list that `list` finds, as in `|status| &mut status.conditions`.
    ///
    /// It is `True` after a run that succeeds, and `False` with the error's text after one that fails, unless the
    /// handler [reports](StatusMut::report) something else.
    pub fn condition(self, type_: &str, list: fn(&mut S) -> &mut Vec<Condition>) -> Self {
        Self { condition: Some((type_.into(), list)), ..self }
    }

    /// Calls the function and then `finish`, and writes the status however they end.
    pub(super) async fn run<F: Future<Output = Result<Action>>>(
        self: Arc<Self>,
        object: Arc<K>,
        cx: Context,
        finish: fn(T, Context) -> F,
    ) -> Result<Action> {
        let edit = Arc::new(Mutex::new(Edit::read(&cx)?));
        let status = StatusMut(edit.clone().lock_owned().await);
        let handled = async {
            let finishing = finish((self.function)(object, status, cx.clone()).await?, cx.clone());
            finishing.await
        };
        let handled = AssertUnwindSafe(handled).catch_unwind().await;

        let mut edit = edit.try_lock().map_err(|_| "a status handler must not keep its status after it returns")?;
        if let Some((type_, list)) = &self.condition {
            let reported = edit.report.take();
            let Report { holds, reason, message } = match &handled {
                Ok(Ok(_)) => reported.unwrap_or_else(|| Report::new(true, "Reconciled", "")),
                Ok(Err(error)) => {
                    reported.filter(|report| report.holds != Some(true)).unwrap_or_else(|| Report::failure(error))
                }
                Err(panic) => Report::new(false, "Panic", &panic_message(&**panic)),
            };
            cx.set_condition(list(&mut edit.status), type_, holds, &reason, &message);
        }
        let saved = edit.save().await;
        match (handled.unwrap_or_else(|panic| resume_unwind(panic)), saved) {
            (handled, Ok(_)) => handled,
            (Ok(_), Err(unsaved)) => Err(unsaved),
            // Even after a terminal error, the run is retried until the status says so.
            (Err(error), Err(unsaved)) => Err(format!("{error}; and then {unsaved}").into()),
        }
    }
}

impl<S: StatusType> StatusMut<S> {
    /// Gives the handler's [condition](StatusHandler::condition) a status, reason and message of the handler's own,
    /// such as `false`, `Provisioning` while it waits. A run that fails never leaves the condition `True`.
    pub fn report(&mut self, holds: impl Into<Option<bool>>, reason: &str, message: &str) {
        self.0.report = Some(Report::new(holds, reason, message));
    }

    /// Writes the status now, as before an effect whose intent must survive a crash. It fails if the object is gone.
    pub async fn save(&mut self) -> Result<()> {
        let is_there = self.0.save().await?;
        is_there.then_some(()).ok_or_else(|| "cannot save the status of an object that is gone".into())
    }
}

impl<S> Deref for StatusMut<S> {
    type Target = S;

    fn deref(&self) -> &S {
        &self.0.status
    }
}

impl<S> DerefMut for StatusMut<S> {
    fn deref_mut(&mut self) -> &mut S {
        &mut self.0.status
    }
}

impl<S: StatusType> Edit<S> {
    fn read(cx: &Context) -> Result<Self> {
        #[derive(serde::Deserialize)]
        struct Outline<S> {
            status: Option<S>,
        }
        let (kind, own) = cx.owner()?;
        let json = own.json();
        let stored = from_json::<Outline<Value>>(kind, own.key(), &json)?.status.unwrap_or_else(|| json!({}));
        // Where `S` does not fit, only a change to the object can mend it.
        let decode = || from_json::<Outline<S>>(kind, own.key(), &json).map_err(Error::terminal);
        let status = if stored == json!({}) { S::default() } else { decode()?.status.unwrap_or_default() };
        Ok(Self { typed: serde_json::to_value(&status)?, status, stored, report: None, cx: cx.clone() })
    }

    /// False if the object is gone.
    async fn save(&mut self) -> Result<bool> {
        let (typed, mut ours) = (serde_json::to_value(&self.status)?, self.stored.clone());
        json::carry(&self.typed, &typed, &mut ours);
        if ours == self.stored {
            return Ok(true);
        }
        let patch_for = |latest: &Value| {
            let theirs = latest.get("status").cloned().unwrap_or_else(|| json!({}));
            let both = json::merge(&self.stored, &ours, &theirs)
                .ok_or("cannot write the status: another writer has changed the same field meanwhile")?;
            Ok((both != theirs).then(|| json!({"status": json::patch(&theirs, &both)})))
        };
        let is_there = self.cx.amend_own(Some("status"), patch_for).await?.is_some();
        (self.typed, self.stored) = (typed, ours);
        Ok(is_there)
    }
}

impl Report {
    fn new(holds: impl Into<Option<bool>>, reason: &str, message: &str) -> Self {
        Self { holds: holds.into(), reason: reason.into(), message: message.into() }
    }

    fn failure(error: &Error) -> Self {
        let reason = match error {
            _ if error.is_terminal() => "TerminalError",
            _ if error.is_conflict() => "Conflict",
            _ => "Error",
        };
        Self::new(false, reason, &error.to_string())
    }
}
