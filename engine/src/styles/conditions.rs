//! Conditions, by the rules of `metav1.Condition`.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};

use crate::Context;

/// The limit that the schema of a condition sets.
const MAX_MESSAGE_BYTES: usize = 32_768;

/// Reads a list of conditions. [`Context::set_condition`] changes one.
pub trait Conditions {
    /// The condition of this type.
    fn condition(&self, type_: &str) -> Option<&Condition>;

    /// Whether it is there and `True`.
    fn is_true(&self, type_: &str) -> bool {
        self.condition(type_).is_some_and(|condition| condition.status == "True")
    }

    /// Whether it is there and `False`.
    fn is_false(&self, type_: &str) -> bool {
        self.condition(type_).is_some_and(|condition| condition.status == "False")
    }
}

impl Conditions for [Condition] {
    fn condition(&self, type_: &str) -> Option<&Condition> {
        self.iter().find(|condition| condition.type_ == type_)
    }
}

impl Context {
    /// Sets one condition in a list to `true`, `false` or, with `None`, `Unknown`. `reason` is one word.
    ///
    /// Its transition time moves only when its status changes, and its observed generation is that of the run's
    /// object. So setting it to what it already says changes nothing. A message is cut to 32 KiB.
    pub fn set_condition(
        &self,
        conditions: &mut Vec<Condition>,
        type_: &str,
        holds: impl Into<Option<bool>>,
        reason: &str,
        message: &str,
    ) {
        let status = holds.into().map_or("Unknown", |holds| if holds { "True" } else { "False" });
        let since = conditions.condition(type_).filter(|old| old.status == status);
        let condition = Condition {
            type_: type_.into(),
            status: status.into(),
            reason: reason.into(),
            message: message[..message.floor_char_boundary(MAX_MESSAGE_BYTES)].into(),
            last_transition_time: since.map_or_else(|| Time(self.now()), |old| old.last_transition_time.clone()),
            observed_generation: self.own().map(|(_, object)| object.generation()).filter(|number| *number > 0),
        };
        match conditions.iter_mut().find(|old| old.type_ == type_) {
            Some(old) => *old = condition,
            None => conditions.push(condition),
        }
    }
}
