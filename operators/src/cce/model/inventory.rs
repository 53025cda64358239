//! Every resource with its past and its future, so that a lagging read looks back and a slow operation writes ahead.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;
use serde_json::Value;

/// A kind of cloud resource.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[allow(missing_docs, reason = "the names say it all")]
pub enum Kind {
    Vpc,
    Subnet,
    Eip,
    NatGateway,
    SnatRule,
    EndpointService,
    Cluster,
    Pool,
    /// An upgrade or a resize.
    Task,
}

/// An HTTP status, an error code and a message.
pub(super) struct Refusal(pub(super) u16, pub(super) &'static str, pub(super) String);

pub(super) struct Item {
    pub(super) kind: Kind,
    pub(super) region: String,
    is_supplied: bool,
    is_touched: bool,
    /// The IDs of what cannot be deleted before it.
    uses: Vec<String>,
    /// Each state from its time on, in order. None is deleted.
    states: Vec<(Timestamp, Option<Value>)>,
}

pub(super) struct Inventory {
    items: BTreeMap<String, Item>,
    pub(super) tick: Duration,
    pub(super) lag: Duration,
    pub(super) quotas: BTreeMap<Kind, usize>,
    pub(super) tasks_fail: bool,
    pub(super) requests: Vec<String>,
    pub(super) mistakes: Vec<String>,
}

/// One region at one moment.
pub(super) struct Visit<'a> {
    pub(super) inventory: &'a mut Inventory,
    pub(super) region: &'a str,
    pub(super) at: Timestamp,
}

impl Refusal {
    pub(super) fn invalid(text: impl Into<String>) -> Self {
        Self(400, "Common.0400", text.into())
    }

    pub(super) fn conflict(text: impl Into<String>) -> Self {
        Self(409, "Common.0409", text.into())
    }

    pub(super) fn quota() -> Self {
        Self(403, "Common.0403", "insufficient quota".into())
    }

    pub(super) fn no_such_api() -> Self {
        Self(404, "APIGW.0101", "the API does not exist".into())
    }
}

impl Item {
    fn state(&self, at: Timestamp) -> Option<&Value> {
        self.states.iter().rfind(|(since, _)| *since <= at)?.1.as_ref()
    }

    fn is_busy(&self, at: Timestamp) -> bool {
        self.states.last().is_some_and(|(since, _)| *since > at)
    }
}

impl Inventory {
    pub(super) fn new(tick: Duration) -> Self {
        let (items, quotas, tasks_fail, requests, mistakes) = Default::default();
        Self { items, tick, lag: tick / 2, quotas, tasks_fail, requests, mistakes }
    }

    pub(super) fn supply(&mut self, region: &str, kind: Kind, mut resource: Value) -> String {
        let id = self.identify(kind, &mut resource);
        let uses =
            ["vpc_id", "nat_gateway_id"].iter().filter_map(|name| resource[name].as_str().map(Into::into)).collect();
        let states = vec![(Timestamp::MIN, Some(resource))];
        let item = Item { kind, region: region.into(), is_supplied: true, is_touched: false, uses, states };
        self.items.insert(id.clone(), item);
        id
    }

    pub(super) fn edit(&mut self, id: &str, now: Timestamp, change: impl FnOnce(&mut Value)) {
        let item = self.items.get_mut(id).expect("only a known resource is edited");
        let mut state = item.state(now).cloned().unwrap_or_default();
        change(&mut state);
        item.states.retain(|(since, _)| *since <= now);
        item.states.push((now, Some(state).filter(|state| !state.is_null())));
    }

    pub(super) fn made(&self, now: Timestamp) -> impl Iterator<Item = (&Item, &Value)> {
        self.items.values().filter(|item| !item.is_supplied).filter_map(move |item| Some((item, item.state(now)?)))
    }

    pub(super) fn touched(&self) -> Vec<String> {
        self.items.iter().filter(|(_, item)| item.is_supplied && item.is_touched).map(|(id, _)| id.clone()).collect()
    }

    pub(super) fn serial(&self) -> usize {
        self.items.len() + 1
    }

    fn identify(&self, kind: Kind, resource: &mut Value) -> String {
        let id = format!("{kind:?}-{:04}", self.serial()).to_lowercase();
        match kind {
            Kind::Cluster | Kind::Pool | Kind::Task => resource["metadata"]["uid"] = id.clone().into(),
            _ => resource["id"] = id.clone().into(),
        }
        id
    }
}

impl Visit<'_> {
    /// The resources of a kind in order of ID: all, or those that use another.
    pub(super) fn all(&self, kind: Kind, using: Option<&str>) -> Vec<Value> {
        let is_wanted = |item: &Item| item.kind == kind && using.is_none_or(|id| item.uses.iter().any(|it| it == id));
        self.present().filter(|(_, item, _)| is_wanted(item)).map(|(.., state)| state.clone()).collect()
    }

    pub(super) fn get(&self, kind: Kind, id: &str) -> Result<Value, Refusal> {
        let found = self.present().find(|(key, item, _)| *key == id && item.kind == kind);
        found.map(|(.., state)| state.clone()).ok_or_else(|| Refusal(404, "Common.0404", format!("no {kind:?} {id}")))
    }

    /// A resource on which no operation is under way.
    pub(super) fn settled(&self, kind: Kind, id: &str) -> Result<Value, Refusal> {
        let state = self.get(kind, id)?;
        if self.inventory.items[id].is_busy(self.at) {
            Err(Refusal::conflict(format!("{id} is busy")))
        } else {
            Ok(state)
        }
    }

    pub(super) fn user_of(&self, id: &str) -> Option<&String> {
        self.present().find(|(_, item, _)| item.uses.iter().any(|it| it == id)).map(|(user, ..)| user)
    }

    /// Makes a resource that starts as `first` and is `last` some ticks later. Gives its first state.
    pub(super) fn create(
        &mut self,
        kind: Kind,
        uses: &[&str],
        [mut first, mut last]: [Value; 2],
        ticks: u32,
    ) -> Result<Value, Refusal> {
        if self.inventory.quotas.get(&kind).is_some_and(|limit| self.all(kind, None).len() >= *limit) {
            return Err(Refusal::quota());
        }
        self.inventory.identify(kind, &mut first);
        let (id, uses) = (self.inventory.identify(kind, &mut last), uses.iter().map(|id| (*id).into()).collect());
        let item =
            Item { kind, region: self.region.into(), is_supplied: false, is_touched: false, uses, states: Vec::new() };
        self.inventory.items.insert(id.clone(), item);
        self.change(&id, first.clone(), Some(last), ticks);
        Ok(first)
    }

    pub(super) fn change(&mut self, id: &str, meanwhile: Value, last: Option<Value>, ticks: u32) {
        let done = self.at + self.inventory.tick * ticks;
        let item = self.inventory.items.get_mut(id).expect("it has been looked up");
        item.is_touched = true;
        item.states.extend([(self.at, Some(meanwhile)), (done, last)]);
    }

    fn present(&self) -> impl Iterator<Item = (&String, &Item, &Value)> {
        let here = self.inventory.items.iter().filter(|(_, item)| item.region == self.region);
        here.filter_map(|(id, item)| Some((id, item, item.state(self.at)?)))
    }
}
