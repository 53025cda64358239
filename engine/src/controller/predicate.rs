use std::{marker::PhantomData, ops::Not, sync::Arc};

use decklog_actors::Change;
use decklog_store::{Kind, Object as Stored};

use crate::{Object, decode::Decoder};

pub(crate) type Test = dyn Fn(&Change, &Kind, &Decoder) -> bool + Send + Sync;

/// Decides whether a change to a `K` triggers anything. It filters events, never retries or requeues.
///
/// The built-in ones look at metadata alone, so a change that they drop is never decoded.
#[must_use]
pub struct Predicate<K> {
    pub(crate) test: Arc<Test>,
    kind: PhantomData<fn(K)>,
}

impl<K: Object> Predicate<K> {
    /// Passes creations, deletions, the start of a deletion, and changes to the spec.
    ///
    /// A kind that has no generation passes every change.
    pub fn generation_changed() -> Self {
        Self::on_update(|old, new| {
            old.generation() != new.generation()
                || new.generation() == 0
                || old.is_terminating() != new.is_terminating()
        })
    }

    /// Passes creations, deletions and changes to the labels.
    pub fn labels_changed() -> Self {
        Self::on_update(|old, new| !old.same_labels(new))
    }

    /// Passes creations, deletions and changes to the annotations.
    pub fn annotations_changed() -> Self {
        Self::on_update(|old, new| !old.same_annotations(new))
    }

    /// Passes what a pure function of the old and the new state passes. A creation has no old state, and a deletion
    /// no new one. A state that does not decode passes, so that a run reports it.
    pub fn new(test: impl Fn(Option<&K>, Option<&K>) -> bool + Send + Sync + 'static) -> Self {
        Self::raw(move |change, kind, decoder| {
            let decode =
                |state: &Option<Arc<Stored>>| state.as_ref().map(|state| decoder.shared::<K>(kind, state)).transpose();
            match (decode(&change.old), decode(&change.new)) {
                (Ok(old), Ok(new)) => test(old.as_deref(), new.as_deref()),
                _ => true,
            }
        })
    }

    /// Passes what both pass.
    pub fn and(self, other: Self) -> Self {
        Self::raw(move |change, kind, decoder| {
            (self.test)(change, kind, decoder) && (other.test)(change, kind, decoder)
        })
    }

    /// Passes what either passes.
    pub fn or(self, other: Self) -> Self {
        Self::raw(move |change, kind, decoder| {
            (self.test)(change, kind, decoder) || (other.test)(change, kind, decoder)
        })
    }

    fn on_update(passes: fn(&Stored, &Stored) -> bool) -> Self {
        Self::raw(move |change, _, _| {
            change.old.as_ref().zip(change.new.as_ref()).is_none_or(|(old, new)| passes(old, new))
        })
    }

    fn raw(test: impl Fn(&Change, &Kind, &Decoder) -> bool + Send + Sync + 'static) -> Self {
        Self { test: Arc::new(test), kind: PhantomData }
    }
}

/// Passes what the predicate drops.
impl<K: Object> Not for Predicate<K> {
    type Output = Self;

    fn not(self) -> Self {
        Self::raw(move |change, kind, decoder| !(self.test)(change, kind, decoder))
    }
}

impl<K> Clone for Predicate<K> {
    fn clone(&self) -> Self {
        Self { test: self.test.clone(), kind: PhantomData }
    }
}
