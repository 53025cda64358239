//! Finds the request behind a change.

use std::{collections::BTreeMap, sync::Arc};

use decklog_store::{
    Answer, Error, Object, PatchKind, Position, Record, Request, Response, RunId, Step, Verb, Via,
    diff::{self, FieldChange},
    journal::{Focus, History, Item, Moment},
    object::Parsed,
    storage::Storage,
};
use jiff::Timestamp;
use serde::Serialize;
use serde_json::Value;

use crate::history::{Change, Event, changes::LAG};

/// A request that made a change.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct WriteLink {
    /// Which of the journals has it.
    pub(crate) journal: usize,
    /// Where.
    pub(crate) position: Position,
    /// When it was sent.
    pub(crate) time: Timestamp,
    /// Its run, unless the host service sent it.
    pub(crate) run: Option<RunId>,
    /// What it was, such as `apply Deployment shop/web`.
    pub(crate) request: String,
    /// False if it only fits the change, and no answer proves that it made it.
    pub(crate) is_certain: bool,
}

/// The write in one journal that best accounts for a change.
pub(super) fn behind(change: &Change, journal: &Arc<dyn Storage>, index: usize) -> Result<Option<WriteLink>, Error> {
    let from = change.old_seen.and_then(|seen| seen.checked_sub(LAG).ok());
    let mut history =
        History::open_near(journal.clone(), from.map_or(Moment::START, Moment::Time), Focus::on([change.key.name()]))?;
    // Once a replica has seen the change, its writes are answered with that version without having made it.
    let mut seen_at = (index == change.journal).then_some(change.position);
    let all_fields = change.all_fields();
    let mut best: Option<WriteLink> = None;
    let mut judge = |(link, request): (WriteLink, Request), answer: Option<&Answer>| {
        // A write that changes nothing is answered with the same version, so the first that is proven is the one.
        if let Some(is_certain) = fit(change, &all_fields, &request, answer, link.time)
            && !best.as_ref().is_some_and(|best| best.is_certain)
        {
            best = Some(WriteLink { is_certain, ..link });
        }
    };

    let mut unanswered = BTreeMap::new();
    while let Some(item) = history.next().transpose()? {
        let Item::Entry(entry) = item else { continue };
        seen_at = seen_at.or(shows(&entry.record, change).then_some(entry.position));
        let is_in_time = seen_at.map_or(entry.time <= change.time + LAG, |seen_at| entry.position < seen_at);
        if !is_in_time && unanswered.is_empty() {
            break;
        }
        match &entry.record {
            Record::Step { run, step } => match (&**step, step.request()) {
                (_, Some(request))
                    if request.is_write()
                        && request.key == change.key
                        && request.kind.same_resource(&change.kind)
                        && is_in_time =>
                {
                    let link = WriteLink {
                        journal: index,
                        position: entry.position,
                        time: entry.time,
                        run: *run,
                        request: request.to_string(),
                        is_certain: false,
                    };
                    unanswered.insert(entry.position, (link, request.clone()));
                }
                (Step::Answer { call, answer }, _) => {
                    unanswered.remove(call).into_iter().for_each(|write| judge(write, Some(answer)))
                }
                _ => {}
            },
            Record::RunEnded { run, .. } => {
                unanswered
                    .extract_if(.., |_, (link, _)| link.run == Some(*run))
                    .for_each(|(_, write)| judge(write, None));
            }
            Record::Started(_) => std::mem::take(&mut unanswered).into_values().for_each(|write| judge(write, None)),
            _ => {}
        }
        history.read_everything(!unanswered.is_empty());
    }
    unanswered.into_values().for_each(|write| judge(write, None));
    Ok(best)
}

fn shows(record: &Record, change: &Change) -> bool {
    let is_as_new =
        |object: &Object| object.uid() == change.latest.uid() && object.version() >= change.latest.version();
    match record {
        Record::Changed { object, .. } => change.event != Event::Removed && is_as_new(object),
        Record::Removed { object, .. } => is_as_new(object),
        _ => false,
    }
}

/// Nothing if the write did not make the change. Otherwise, whether that is certain.
fn fit(
    change: &Change,
    all_fields: &[FieldChange],
    request: &Request,
    answer: Option<&Answer>,
    sent: Timestamp,
) -> Option<bool> {
    let asked = if change.fields.is_empty() { all_fields } else { &change.fields };
    let is_recent = change.old_seen.is_none_or(|seen| sent >= seen)
        && (change.via == Via::Sync || change.time.duration_since(sent) <= LAG);
    let response = match answer {
        Some(Answer::Response(response)) if response.is_success() => response,
        Some(Answer::Response(Response { status: ..500, .. }) | Answer::Unchanged(_)) => return None,
        _ => return (is_recent && asks_for(change, asked, request)).then_some(false),
    };
    let answered = Parsed::new(response.body.as_bytes()).ok();
    if change.event == Event::Removed {
        let is_same = answered
            .as_ref()
            .map_or(response.body.contains(change.latest.uid()), |object| object.uid() == change.latest.uid());
        let is_last_step =
            request.verb == Verb::Delete && answered.as_ref().is_none_or(|object| !object.is_terminating());
        return match is_last_step || answered.as_ref().is_some_and(Parsed::is_finalized) {
            true => is_same.then_some(true),
            false => (is_same && request.verb == Verb::Delete).then_some(false),
        };
    }
    let answered = answered.filter(|object| object.uid() == change.latest.uid())?;
    match &change.old {
        None if response.status == 201 => (answered.version() == change.latest.version()
            || change.fields.is_empty()
            || asks_for(change, asked, request))
        .then_some(true),
        // A write that changed nothing may have been answered with someone else's version.
        Some(_) if answered.version() == change.latest.version() => {
            let is_removal = |field: &FieldChange| field.new.is_none() && is_in_reach(field, request);
            let is_asked =
                all_fields.is_empty() || asks_for(change, all_fields, request) || all_fields.iter().any(is_removal);
            // The server may store another spelling of a value, or a webhook another value.
            (is_asked || sends(all_fields, request, |_, _| true)).then_some(is_asked)
        }
        // The engine was not watching, and saw several changes as one.
        old => {
            let is_between = old.as_ref().is_none_or(|old| answered.version() > old.version())
                && answered.version() <= change.latest.version();
            (change.via == Via::Sync && is_between && !change.fields.is_empty() && asks_for(change, asked, request))
                .then_some(false)
        }
    }
}

/// Whether a request's body has the new value of any of these fields.
fn asks_for(change: &Change, fields: &[FieldChange], request: &Request) -> bool {
    match request.verb {
        Verb::Delete => {
            return change.event == Event::Removed || fields.iter().any(|f| f.field == "metadata.deletionTimestamp");
        }
        _ if change.event == Event::Removed => {
            return change.latest.is_terminating() && request.body.contains("finalizers");
        }
        _ => {}
    }
    sends(fields, request, |field, value| value == field.new.as_ref().unwrap_or(&Value::Null))
}

/// Whether a request's body has a fitting value for any of these fields.
fn sends(fields: &[FieldChange], request: &Request, fits: impl Fn(&FieldChange, &Value) -> bool) -> bool {
    let body: Value = serde_json::from_str(&request.body).unwrap_or_default();
    let sent = diff::leaves(&body);
    let is_json_patch = request.verb == Verb::Patch(PatchKind::Json);
    fields.iter().filter(|field| is_in_reach(field, request)).any(|field| {
        // A merge may put a list's element at another index than the request had it.
        let path = diff::without_indexes(&field.field);
        let is_there = |sent_path: &str| is_json_patch || diff::without_indexes(sent_path) == path;
        sent.iter().any(|(sent_path, value)| fits(field, value) && is_there(sent_path))
    })
}

fn is_in_reach(field: &FieldChange, request: &Request) -> bool {
    match &request.subresource {
        Some(subresource) => diff::is_within(&field.field, subresource),
        None => !diff::is_within(&field.field, "status") || request.body.contains(r#""status":"#),
    }
}
