//! Says how a replayed run differs from its record.

use std::fmt;

use decklog_store::{
    Call, Outcome, Request,
    diff::{self, FieldChange},
};
use serde::Serialize;
use serde_json::{Value, json};

use crate::history::Ending;

/// The first thing that a replayed run did differently.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Difference {
    /// The step, such as `apply Deployment shop/web`, or `outcome`.
    pub step: String,
    /// What is different about it.
    pub summary: String,
    /// The fields that differ, from the recorded value to the new one.
    pub fields: Vec<FieldChange>,
    /// What it has in common with the same difference for other objects.
    #[serde(skip)]
    pub(crate) category: String,
}

impl Difference {
    pub(crate) fn new(step: impl ToString, summary: impl ToString) -> Self {
        let (step, summary) = (step.to_string(), summary.to_string());
        Self { category: format!("differ: {step} {summary}"), step, summary, fields: Vec::new() }
    }

    /// A call that is not on record, beside the recorded calls that were not made.
    pub(crate) fn of_call(call: &Call, unmade: &[&Call], ignored: &[String]) -> Self {
        let also = |difference| Self { category: format!("also {}", category(call)), ..difference };
        match (unmade.iter().find(|recorded| recorded.to_string() == call.to_string()), unmade.first()) {
            (Some(recorded), _) => {
                let fields = fields(recorded, call, ignored);
                let summary = if fields.is_empty() { "differs in a sealed value" } else { "differs" };
                Self { fields, category: category(call), ..Self::new(call, summary) }
            }
            (None, Some(next)) => also(Self::new(call, format_args!("is new; the recorded run went on to {next}"))),
            (None, None) => also(Self::new(call, "is new")),
        }
    }

    pub(crate) fn dropped(call: &Call) -> Self {
        Self { category: format!("no longer {}", category(call)), ..Self::new(call, "no longer happens") }
    }

    pub(crate) fn of_outcome(recorded: &Outcome, now: &Outcome) -> Self {
        let category = match (Ending::of(recorded), Ending::of(now)) {
            (recorded, now) if recorded == now => format!("end as {} with other details", now.name()),
            (recorded, now) => format!("end as {} instead of {}", now.name(), recorded.name()),
        };
        Self { category, ..Self::new("outcome", format_args!("was \"{recorded}\" and is now \"{now}\"")) }
    }
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.step, self.summary)?;
        self.fields.iter().try_for_each(|field| write!(f, "; {field}"))
    }
}

/// Equal but for the order of members in their JSON, which a `HashMap` would change.
pub(crate) fn same_call(recorded: &Call, call: &Call, ignored: &[String]) -> bool {
    let same_target = match (recorded, call) {
        (Call::Request(a), Call::Request(b)) => {
            a.key == b.key && a.kind.name() == b.kind.name() && a.subresource == b.subresource
        }
        (Call::Effect { name: a, .. }, Call::Effect { name: b, .. }) => a == b,
        _ => false,
    };
    recorded == call || (same_target && fields(recorded, call, ignored).is_empty())
}

fn fields(recorded: &Call, call: &Call, ignored: &[String]) -> Vec<FieldChange> {
    let mut fields = diff::fields(&content(recorded), &content(call));
    fields.extend(diff::fields(&options(recorded), &options(call)));
    fields.retain(|change| !change.is_within_any(ignored));
    fields
}

/// A call without its object.
fn category(call: &Call) -> String {
    match call {
        Call::Request(Request { verb, kind, subresource: Some(part), .. }) => format!("{verb} {kind} {part}"),
        Call::Request(Request { verb, kind, .. }) => format!("{verb} {kind}"),
        Call::Enqueue { controller, .. } => format!("enqueue for {controller}"),
        Call::Effect { name, .. } => format!("call {name}"),
        Call::Sleep(_) => call.to_string(),
    }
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
