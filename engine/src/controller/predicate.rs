use std::{marker::PhantomData, ops::Not, sync::Arc};

use decklog_actors::Change;
use decklog_store::{Kind, Object as Stored, Selector};

use crate::{Object, decode::Decoder};

/// A predicate without its type, or why it could not be made, which is reported at the start.
pub(crate) type Filter = Result<Test, String>;
type AppTest = dyn Fn(&Change, &Kind, &Decoder) -> bool + Send + Sync;

#[derive(Clone)]
pub(crate) enum Test {
    /// It passes creations and deletions, and the updates that a function of their metadata passes.
    Update(fn(&Stored, &Stored) -> bool),
    Labels(Selector),
    /// The app's own function.
    App(Arc<AppTest>),
    All(Vec<Test>),
    Not(Box<Test>),
}

impl Test {
    pub(crate) fn passes(&self, change: &Change, kind: &Kind, decoder: &Decoder) -> bool {
        self.judge(change, &|test| Some(test(change, kind, decoder))) == Some(true)
    }

    /// False if it drops the change whatever the app's functions say.
    pub(crate) fn may_pass(&self, change: &Change) -> bool {
        self.judge(change, &|_| None) != Some(false)
    }

    /// Whether it is sure to pass every creation.
    pub(crate) fn passes_creations(&self) -> bool {
        self.evaluate(&|test| matches!(test, Self::Update(_)).then_some(true)) == Some(true)
    }

    /// Whether it is sure to pass every change.
    pub(crate) fn passes_everything(&self) -> bool {
        self.evaluate(&|_| None) == Some(true)
    }

    fn judge(&self, change: &Change, ask_app: &dyn Fn(&AppTest) -> Option<bool>) -> Option<bool> {
        let Change { old, new } = change;
        self.evaluate(&|test| match test {
            Self::Update(passes) => Some(old.as_ref().zip(new.as_ref()).is_none_or(|(old, new)| passes(old, new))),
            Self::Labels(selector) => Some(old.iter().chain(new).any(|it| selector.matches(|key| it.label(key)))),
            Self::App(test) => ask_app(&**test),
            Self::All(_) | Self::Not(_) => None,
        })
    }

    /// Combines the answers of its single tests, of which some may be unknown. It asks no more than it must.
    fn evaluate(&self, answer: &dyn Fn(&Self) -> Option<bool>) -> Option<bool> {
        match self {
            Self::Not(test) => test.evaluate(answer).map(Not::not),
            Self::All(tests) => {
                let mut all = Some(true);
                for test in tests {
                    match test.evaluate(answer) {
                        Some(true) => {}
                        Some(false) => return Some(false),
                        None => all = None,
                    }
                }
                all
            }
            single => answer(single),
        }
    }
}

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
        Self::of(selector.parse::<Selector>().map(Test::Labels).map_err(|error| error.to_string()))
    }

    /// Passes what a pure function of the old and the new state passes. A creation has no old state, and a deletion
    /// no new one. A state that does not decode passes, so that a run reports it.
    pub fn new(test: impl Fn(Option<&K>, Option<&K>) -> bool + Send + Sync + 'static) -> Self {
        Self::of(Ok(Test::App(Arc::new(move |change, kind, decoder| {
            let decode =
                |state: &Option<Arc<Stored>>| state.as_ref().map(|state| decoder.shared::<K>(kind, state)).transpose();
            match (decode(&change.old), decode(&change.new)) {
                (Ok(old), Ok(new)) => test(old.as_deref(), new.as_deref()),
                _ => true,
            }
        }))))
    }

    /// Passes what both pass.
    pub fn and(self, other: Self) -> Self {
        Self::of(self.test.and_then(|first| Ok(Test::All(vec![first, other.test?]))))
    }

    /// Passes what either passes.
    pub fn or(self, other: Self) -> Self {
        !(!self).and(!other)
    }

    fn on_update(passes: fn(&Stored, &Stored) -> bool) -> Self {
        Self::of(Ok(Test::Update(passes)))
    }

    fn of(test: Filter) -> Self {
        Self { test, kind: PhantomData }
    }
}

/// Passes what the predicate drops.
impl<K: Object> Not for Predicate<K> {
    type Output = Self;

    fn not(self) -> Self {
        Self::of(self.test.map(|test| Test::Not(Box::new(test))))
    }
}

impl<K> Clone for Predicate<K> {
    fn clone(&self) -> Self {
        Self { test: self.test.clone(), kind: PhantomData }
    }
}
