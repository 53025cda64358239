//! `journal get`.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::bail;
use clap::Args;
use decklog_store::{Cache, Form, LOCAL, Position, Printable, Selector, State};
use serde_json::json;

use super::{Source, describe::object_json};
use crate::cli::{Conclusion, Output, kinds};

#[derive(Args)]
pub(in crate::cli) struct GetCommand {
    #[command(flatten)]
    source: Source,
    /// KIND or KIND/NAME, spelt as in kubectl
    object: String,
    /// The name, unless it was given with the kind
    name: Option<String>,
    /// Only this namespace
    #[arg(short, long)]
    namespace: Option<String>,
    /// All namespaces, which is the default
    #[arg(short = 'A', long)]
    all_namespaces: bool,
    /// Only objects that match this label selector
    #[arg(short = 'l', long)]
    selector: Option<Selector>,
    /// A cluster other than the local one
    #[arg(long, default_value = LOCAL, hide_default_value = true)]
    cluster: String,
}

impl GetCommand {
    pub(super) fn run(&self) -> anyhow::Result<Conclusion> {
        let mut history = self.source.history(Position::MAX)?;
        history.try_for_each(|item| item.map(drop))?;
        if !history.is_whole() {
            eprintln!("warning: the journal has a gap or damage since its last checkpoint, so this may be out of date");
        }
        let (spelling, name) = self
            .object
            .split_once('/')
            .map_or((&*self.object, self.name.as_deref()), |(kind, name)| (kind, Some(name)));
        let caches = self.caches(history.state(), spelling)?;
        let kind = &caches[0].scope().kind;
        let namespace = self.namespace.as_deref().filter(|_| kind.is_namespaced() && !self.all_namespaces);

        let mut found = BTreeMap::new();
        for object in caches.iter().flat_map(|cache| cache.list(namespace)) {
            let is_selected = self.selector.as_ref().is_none_or(|selector| selector.matches(|key| object.label(key)));
            if is_selected && name.is_none_or(|name| name == object.key().name()) {
                found.entry(object.key()).or_insert(object);
            }
        }
        let mut objects: Vec<_> = found.values().map(|object| object_json(object)).collect();
        let document = match (name, objects.len()) {
            (None, _) => {
                json!({"apiVersion": "v1", "kind": "List", "metadata": {"resourceVersion": ""}, "items": objects})
            }
            (Some(_), 1) => objects.remove(0),
            (Some(name), 0) => {
                eprintln!("{kind} {:?} does not exist at the end of the journal", Printable(name).to_string());
                return Ok(Conclusion::Finding);
            }
            (Some(name), _) => {
                let namespaces: Vec<_> = found.keys().map(|key| key.namespace()).collect();
                bail!("there is a {kind} {name:?} in each of {}; choose one with -n", namespaces.join(", "));
            }
        };
        let mut output = Output::new();
        if self.source.json {
            output.indented_json(&document)?
        } else {
            output.yaml(&document)?
        }
        output.finish(Conclusion::Fine)
    }

    /// The caches of one kind, the fullest first. Those left from an earlier start count only if there are no others.
    fn caches<'a>(&self, state: &'a State, spelling: &str) -> anyhow::Result<Vec<&'a Cache>> {
        let mut caches: Vec<_> =
            state.caches_in(&self.cluster).filter(|cache| kinds::spells(spelling, &cache.scope().kind, &[])).collect();
        let Some(first) = caches.first().map(|cache| cache.scope().kind.clone()) else {
            let known: BTreeSet<_> = state.caches_in(&self.cluster).map(|cache| cache.scope().kind.plural()).collect();
            let known = if known.is_empty() { "none".into() } else { Vec::from_iter(known).join(", ") };
            bail!("the journal has no kind {spelling:?}; it has {known}");
        };
        caches.retain(|cache| cache.scope().kind.same_resource(&first));
        if caches.iter().any(|cache| cache.is_confirmed()) {
            caches.retain(|cache| cache.is_confirmed());
        }
        caches.sort_by_key(|cache| cache.scope().form == Form::Metadata);
        Ok(caches)
    }
}
