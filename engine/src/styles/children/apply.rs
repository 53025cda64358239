//! Applies a set: records where its children will be, writes them, prunes the rest, and trims the record.

use std::collections::BTreeSet;

use futures::future::join_all;

use super::{
    ChildChange, Children,
    child::Child,
    mark::{Mark, Owner, SetId},
    prune::{self, Member},
    record::{self, Place, Places},
};
use crate::{Context, Error, Result};

/// How many failures one error quotes.
const QUOTED: usize = 5;

/// What has come of the work in one cluster. One failure stops no other child.
#[derive(Default)]
pub(super) struct Tally {
    pub(super) changes: Vec<ChildChange>,
    pub(super) errors: Vec<Error>,
    /// Recorded places that have no children any more.
    pub(super) emptied: Places,
}

impl Context {
    /// Makes the children of the run's object equal to a set, and says what that took. Once they are, it writes
    /// nothing. For an object that is being deleted it does nothing.
    ///
    /// Each kind of child must be declared with [`owns`](crate::Controller::owns). A set that is not allowed is
    /// refused before anything is written.
    pub async fn apply_children(&self, children: &Children) -> Result<Vec<ChildChange>> {
        let (kind, owner) = self.owner()?;
        let (controller, set) = (self.controller().into(), children.name.clone());
        let id = SetId { controller, set, owner: Owner::new(kind, owner.key()) };
        let wanted = Child::all(self, children, &id).map_err(Error::terminal)?;
        let pruned = wanted.iter().map(|child| &child.target).filter(|target| children.prunes(&target.kind));
        let places: Places = pruned.map(|target| Place::of(&target.kind, &target.key)).collect();

        let widen = |mut recorded: Places| {
            recorded.retain(|place| children.prunes(&place.kind));
            &recorded | &places
        };
        let recorded = if self.is_dry_run() {
            (!owner.is_terminating()).then(|| serde_json::from_slice(&owner.json())).transpose()?
        } else {
            record::write(self, &id.set, wanted.iter().any(|child| child.mark.finalized), widen).await?
        };
        let Some(recorded) = recorded else { return Ok(Vec::new()) };
        let vacated = &widen(record::read(self, &recorded, Some(&id.set))) - &places;

        let clusters: BTreeSet<_> = (wanted.iter().map(|child| child.target.key.cluster()))
            .chain(vacated.iter().map(|place| &*place.cluster))
            .chain([self.key().cluster()])
            .collect();
        let names: BTreeSet<_> = wanted.iter().map(|child| prune::name(&child.target)).collect();
        let is_unwanted = |member: &Member, mark: &Mark| {
            mark.set.is_like(&id)
                && children.prunes(&member.target.kind)
                && !names.contains(&prune::name(&member.target))
        };
        let in_cluster = async |cluster: &str| {
            let mut tally = Tally::default();
            for child in wanted.iter().filter(|child| child.target.key.cluster() == cluster) {
                tally.note(child.apply(children).await);
            }
            prune::prune(self, cluster, &vacated, &is_unwanted, &mut tally).await;
            tally
        };
        let mut tally = Tally::sum(join_all(Vec::from_iter(clusters.into_iter().map(|name| in_cluster(name)))).await);

        if !tally.emptied.is_empty() && !self.is_dry_run() {
            let trimmed = record::write(self, &id.set, false, |recorded| &recorded - &tally.emptied).await;
            tally.errors.extend(trimmed.err());
        }
        tally.result()
    }

    /// What [`apply_children`](Self::apply_children) would do. The server checks each change and stores none.
    pub async fn plan_children(&self, children: &Children) -> Result<Vec<ChildChange>> {
        self.dry_run().apply_children(children).await
    }
}

impl Tally {
    pub(super) fn note(&mut self, result: Result<Option<ChildChange>>) {
        match result {
            Ok(change) => self.changes.extend(change),
            Err(error) => self.errors.push(error),
        }
    }

    pub(super) fn sum(tallies: Vec<Self>) -> Self {
        tallies.into_iter().fold(Self::default(), |mut sum, tally| {
            sum.changes.extend(tally.changes);
            sum.errors.extend(tally.errors);
            sum.emptied.extend(tally.emptied);
            sum
        })
    }

    pub(super) fn result(mut self) -> Result<Vec<ChildChange>> {
        match self.errors.len() {
            0 => Ok(self.changes),
            1 => Err(self.errors.remove(0)),
            count => {
                let quoted: Vec<_> = self.errors.iter().take(QUOTED).map(ToString::to_string).collect();
                Err(format!("{count} failures among the children: {}", quoted.join("; ")).into())
            }
        }
    }
}
