//! Says how a replayed run differs from its record.

use std::fmt;

use decklog_store::{
    Call, Outcome, Request,
    diff::{self, FieldChange},
};
use serde::Serialize;
use serde_json::{Value, json};

/// The first thing that a replayed run did differently.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Difference {
    /// The step, such as `apply Deployment shop/web`, or `outcome`.
    pub step: String,
    /// What is different about it.
    pub summary: String,
    /// The fields that differ, from the recorded value to the new one.
    pub fields: Vec<FieldChange>,
}

impl Difference {
    pub(super) fn new(step: impl ToString, summary: impl ToString) -> Self {
        Self { step: step.to_string(), summary: summary.to_string(), fields: Vec::new() }
    }

    /// A call that is not on record, beside the recorded calls that were not made.
    pub(super) fn of_call(call: &Call, unmade: &[&Call]) -> Self {
        match (unmade.iter().find(|recorded| recorded.to_string() == call.to_string()), unmade.first()) {
            (Some(recorded), _) => {
                let fields = [(content(recorded), content(call)), (options(recorded), options(call))];
                Self {
                    fields: fields.iter().flat_map(|(old, new)| diff::fields(old, new)).collect(),
                    ..Self::new(call, "differs")
                }
            }
            (None, Some(next)) => Self::new(call, format_args!("is new; the recorded run went on to {next}")),
            (None, None) => Self::new(call, "is new"),
        }
    }

    pub(super) fn dropped(call: &Call) -> Self {
        Self::new(call, "no longer happens")
    }

    pub(super) fn of_outcome(recorded: &Outcome, now: &Outcome) -> Self {
        Self::new("outcome", format_args!("was \"{recorded}\" and is now \"{now}\""))
    }
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.step, self.summary)?;
        self.fields.iter().try_for_each(|field| write!(f, "; {field}"))
    }
}

/// Equal but for the order of members in their JSON, which a `HashMap` would change.
pub(super) fn same_call(recorded: &Call, call: &Call) -> bool {
    let same_target = match (recorded, call) {
        (Call::Request(a), Call::Request(b)) => {
            a.key == b.key && a.kind.name() == b.kind.name() && a.subresource == b.subresource
        }
        (Call::Effect { name: a, .. }, Call::Effect { name: b, .. }) => a == b,
        _ => false,
    };
    recorded == call || (same_target && options(recorded) == options(call) && content(recorded) == content(call))
}

fn content(call: &Call) -> Value {
    match call {
        Call::Request(Request { body: json, .. }) | Call::Effect { input: json, .. } => {
            serde_json::from_str(json).unwrap_or_default()
        }
        Call::Sleep(after) | Call::Enqueue { after, .. } => json!({"after": format!("{after:?}")}),
    }
}

fn options(call: &Call) -> Value {
    let Call::Request(Request { verb, kind, parameters, .. }) = call else { return Value::Null };
    let parameters: Value = parameters.iter().cloned().collect();
    json!({"(request)": {"verb": verb, "apiVersion": kind.api_version(), "parameters": parameters}})
}
