//! `journal get` and `journal diff`.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use clap::{Args, ValueEnum};
use decklog_store::{
    Object, Printable, Selector,
    diff::{self, FieldChange},
    journal::Moment,
};
use serde_json::json;

use crate::{
    cli::{
        Conclusion, Output,
        flags::{ObjectFlags, Source, check_moments},
    },
    history::{Found, QueryError, objects_at},
};

/// Which objects to look up.
#[derive(Args)]
#[command(after_help = "A MOMENT is a position (1234), an RFC 3339 time (2027-01-02T15:04:05Z) or an age (10m).")]
struct Lookup {
    #[command(flatten)]
    source: Source,
    #[command(flatten)]
    object: ObjectFlags,
    /// Only objects that match this label selector
    #[arg(short = 'l', long)]
    selector: Option<Selector>,
}

#[derive(Args)]
pub(in crate::cli) struct GetCommand {
    #[command(flatten)]
    lookup: Lookup,
    /// As of this moment [default: the end of the journal]
    #[arg(long, value_name = "MOMENT")]
    at: Option<Moment>,
    /// The format; `-o json` is `--json`
    #[arg(short, long, value_name = "FORMAT", default_value = "yaml")]
    output: Format,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Format {
    Yaml,
    Json,
}

#[derive(Args)]
pub(in crate::cli) struct DiffCommand {
    #[command(flatten)]
    lookup: Lookup,
    /// The earlier moment
    #[arg(long, value_name = "MOMENT", visible_alias = "since")]
    from: Moment,
    /// The later moment [default: the end of the journal]
    #[arg(long, value_name = "MOMENT", visible_alias = "until")]
    to: Option<Moment>,
}

impl Lookup {
    fn at(&self, moment: Moment) -> anyhow::Result<Found> {
        let journals = self.source.journals()?;
        check_moments(&journals, &[Some(moment)])?;
        let mut found = objects_at(&journals, &self.object.target()?, &self.object.place.filter(), moment)?;
        found.objects.retain(|_, object| {
            self.selector.as_ref().is_none_or(|selector| selector.matches(|key| object.label(key)))
        });
        found.doubt.inspect(|doubt| eprintln!("warning: this may not be what the cluster held at {moment}: {doubt}"));
        Ok(found)
    }

    /// Says so if the object that was named is not there.
    fn misses(&self, is_there: bool, when: impl std::fmt::Display) -> anyhow::Result<bool> {
        let target = self.object.target()?;
        let is_missed = target.name.is_some() && !is_there;
        if is_missed {
            eprintln!("{} does not exist at {when}", Printable(target));
        }
        Ok(is_missed)
    }
}

impl GetCommand {
    pub(super) fn run(&self) -> anyhow::Result<Conclusion> {
        let moment = self.at.unwrap_or(Moment::END);
        let found = self.lookup.at(moment)?;
        if self.lookup.misses(!found.objects.is_empty(), moment)? {
            return Ok(Conclusion::Finding);
        }
        let mut output = Output::new();
        let is_json = self.lookup.source.json || self.output == Format::Json;
        let mut objects = found.objects.values().map(|object| object.stored_value());
        match self.lookup.object.target()?.name.and_then(|_| objects.next()) {
            Some(object) if is_json => output.indented_json(&object, 0, "")?,
            Some(object) => output.yaml(&object)?,
            None => output.list(objects, is_json)?,
        }
        output.finish(Conclusion::Fine)
    }
}

impl DiffCommand {
    /// As with `diff`, a difference is a finding.
    pub(super) fn run(&self) -> anyhow::Result<Conclusion> {
        let to = self.to.unwrap_or(Moment::END);
        let after = self.lookup.at(to)?;
        let before = match self.lookup.at(self.from) {
            Err(error) if matches!(error.downcast_ref(), Some(QueryError::UnknownKind { .. })) => {
                eprintln!("warning: the engine had not begun to watch this kind at {}", self.from);
                BTreeMap::new()
            }
            found => found?.objects,
        };
        let keys: BTreeSet<_> = before.keys().chain(after.objects.keys()).collect();
        let is_missed = self.lookup.misses(!keys.is_empty(), format_args!("{} or at {to}", self.from))?;
        let (mut output, mut conclusion) = (Output::new(), Conclusion::fine_if(!is_missed));
        for key in keys {
            let Some((change, fields)) = compare(before.get(key), after.objects.get(key)) else { continue };
            conclusion = Conclusion::Finding;
            if self.lookup.source.json {
                output.json(&json!({"kind": after.kind.name(), "key": key, "change": change, "fields": fields}))?;
            } else {
                output.line(format_args!("{} {key} was {change}", after.kind))?;
                fields.iter().try_for_each(|field| output.line(format_args!("  {field}")))?;
            }
        }
        output.finish(conclusion)
    }
}

fn compare(old: Option<&Arc<Object>>, new: Option<&Arc<Object>>) -> Option<(&'static str, Vec<FieldChange>)> {
    let (old, new) = match (old, new) {
        (Some(old), Some(new)) if old.stored_json() != new.stored_json() => (old, new),
        (Some(_), Some(_)) | (None, None) => return None,
        (None, Some(_)) => return Some(("created", Vec::new())),
        (Some(_), None) => return Some(("deleted", Vec::new())),
    };
    let mut fields = diff::fields(&old.stored_value(), &new.stored_value());
    fields.retain(|field| !field.is_bookkeeping());
    Some((if old.uid() == new.uid() { "updated" } else { "recreated" }, fields))
}
