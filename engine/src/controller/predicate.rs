use std::{marker::PhantomData, ops::Not, sync::Arc};

use decklog_actors::Change;
use decklog_store::{Kind, Object as Stored, Selector};

use crate::{Object, decode::Decoder};

pub(crate) type Test = dyn Fn(&Change, &Kind, &Decoder) -> bool + Send + Sync;
/// A predicate without its type, or why it could not be made, which is reported at the start.
pub(crate) type Filter = Result<Arc<Test>, String>;

/// Decides whether a change to a `K` triggers anything. It filters events, never retries or requeues.
///
/// The built-in ones look at metadata alone, so a change that they drop is never decoded.
#[must_use]
pub struct Predicate<K> {
    pub(crate) test: Filter,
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

    /// Passes a change if the old or the new labels match a selector, such as `app=web,tier in (a,b)`.
    ///
    /// Unlike [`Watch::labels`](crate::Watch::labels), it leaves the other objects in the cache.
    pub fn labels_match(selector: &str) -> Self {
        match selector.parse::<Selector>() {
            Ok(selector) => Self::raw(move |change, _, _| {
                change.old.iter().chain(&change.new).any(|object| selector.matches(|key| object.label(key)))
            }),
            Err(error) => Self { test: Err(error.to_string()), kind: PhantomData },
        }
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
        self.combine(other, false)
    }

    /// Passes what either passes.
    pub fn or(self, other: Self) -> Self {
        self.combine(other, true)
    }

    /// The second is not asked if the first gives the `decisive` answer.
    fn combine(self, other: Self, decisive: bool) -> Self {
        match (self.test, other.test) {
            (Ok(first), Ok(second)) => Self::raw(move |change, kind, decoder| {
                if first(change, kind, decoder) == decisive { decisive } else { second(change, kind, decoder) }
            }),
            (first, second) => Self { test: first.and(second), kind: PhantomData },
        }
    }

    fn on_update(passes: fn(&Stored, &Stored) -> bool) -> Self {
        Self::raw(move |change, _, _| {
            change.old.as_ref().zip(change.new.as_ref()).is_none_or(|(old, new)| passes(old, new))
        })
    }

    fn raw(test: impl Fn(&Change, &Kind, &Decoder) -> bool + Send + Sync + 'static) -> Self {
        Self { test: Ok(Arc::new(test)), kind: PhantomData }
    }
}

/// Passes what the predicate drops.
impl<K: Object> Not for Predicate<K> {
    type Output = Self;

    fn not(self) -> Self {
        match self.test {
            Ok(test) => Self::raw(move |change, kind, decoder| !test(change, kind, decoder)),
            Err(_) => self,
        }
    }
}

impl<K> Clone for Predicate<K> {
    fn clone(&self) -> Self {
        Self { test: self.test.clone(), kind: PhantomData }
    }
}
