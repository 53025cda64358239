//! Which faults apply to which requests.

use std::sync::{
    Arc, Weak,
    atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
};

use anyhow::ensure;
use parking_lot::Mutex;
use tokio::sync::watch;

use super::{Fault, Match, Request};
use crate::eventually;

/// A rule of a proxy. Dropping this handle leaves the rule in force.
#[derive(Clone)]
pub struct Rule(Arc<RuleState>);

struct RuleState {
    requests: Match,
    fault: Fault,
    limit: usize,
    hits: AtomicUsize,
    cleared: AtomicBool,
    changed: watch::Sender<()>,
}

impl Rule {
    /// How many requests it has acted on.
    pub fn hits(&self) -> usize {
        self.0.hits.load(SeqCst)
    }

    /// Waits until it has acted on at least `count` requests.
    pub async fn wait_for_hits(&self, count: usize) {
        eventually(&format!("{:?} has hit {count} requests", self.0.fault), async || {
            ensure!(self.hits() >= count, "it hit {}", self.hits());
            Ok(())
        })
        .await;
    }

    /// Ends the rule, and releases the requests and events that it holds.
    pub fn clear(&self) {
        self.0.cleared.store(true, SeqCst);
        self.0.changed.send_replace(());
    }

    pub(super) fn fault(&self) -> &Fault {
        &self.0.fault
    }

    pub(super) fn is_cleared(&self) -> bool {
        self.0.cleared.load(SeqCst)
    }

    pub(super) async fn cleared(&self) {
        let _ = self.0.changed.subscribe().wait_for(|()| self.is_cleared()).await;
    }

    /// Counts a hit if the rule acts on `request`. Only [`Rules`] calls this, under its lock.
    fn claim(&self, request: &Request) -> bool {
        let acts = !self.is_cleared() && self.hits() < self.0.limit && self.0.requests.matches(request);
        self.0.hits.fetch_add(acts.into(), SeqCst);
        acts
    }
}

/// A watch that is passing through, with the rules that have claimed it.
pub(super) struct OpenWatch {
    request: Request,
    pub(super) rules: Mutex<Vec<Rule>>,
}

#[derive(Default)]
pub(super) struct Rules {
    rules: Vec<Rule>,
    watches: Vec<Weak<OpenWatch>>,
    changed: watch::Sender<()>,
}

impl Rules {
    pub(super) fn add(&mut self, limit: usize, requests: Match, fault: Fault) -> Rule {
        let changed = self.changed.clone();
        let rule = Rule(Arc::new(RuleState { requests, fault, limit, hits: 0.into(), cleared: false.into(), changed }));
        if rule.fault().acts_on_events() {
            for watch in self.watches.iter().filter_map(Weak::upgrade).filter(|watch| rule.claim(&watch.request)) {
                watch.rules.lock().push(rule.clone());
            }
            self.changed.send_replace(());
        }
        self.rules.push(rule.clone());
        rule
    }

    pub(super) fn clear(&mut self) {
        self.rules.drain(..).for_each(|rule| rule.clear());
    }

    /// The oldest rule that acts on `request` as a whole.
    pub(super) fn claim(&mut self, request: &Request) -> Option<Rule> {
        self.rules.iter().find(|rule| !rule.fault().acts_on_events() && rule.claim(request)).cloned()
    }

    /// Registers a watch for as long as the result is held. The receiver wakes when its rules may have changed.
    pub(super) fn open_watch(&mut self, request: Request) -> (Arc<OpenWatch>, watch::Receiver<()>) {
        let rules = self.rules.iter().filter(|rule| rule.fault().acts_on_events() && rule.claim(&request));
        let watch = Arc::new(OpenWatch { rules: Mutex::new(rules.cloned().collect()), request });
        self.watches.retain(|watch| watch.strong_count() > 0);
        self.watches.push(Arc::downgrade(&watch));
        (watch, self.changed.subscribe())
    }

    pub(super) fn count_watches(&self, requests: &Match) -> usize {
        self.watches.iter().filter_map(Weak::upgrade).filter(|watch| requests.matches(&watch.request)).count()
    }
}
