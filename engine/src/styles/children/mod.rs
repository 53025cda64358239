//! The child set: all the objects that an owner should have, applied together.

mod apply;
mod child;

mod prune;
mod record;

use std::{fmt, time::Duration};

use crate::{context::OWNER_LABEL, controller::mark};
use decklog_store::{Key, Kind, diff::FieldChange};
pub(crate) use prune::finalizer;
use serde_json::Value;

use crate::{Action, Object, kind_of};

/// Every child that the run's object should have. Those that it had before, and that are not here, are pruned.
///
/// A [generating handler](crate::Controller::generating) returns one, and any handler can
/// [apply](crate::Context::apply_children) or [plan](crate::Context::plan_children) one.
#[derive(Clone, Default)]
#[must_use]
pub struct Children {
    /// Each with its cluster, if that is not the context's. An error waits here until the set is applied.
    objects: Vec<(Option<String>, Result<Value, String>)>,
    name: String,
    allows_cluster_scoped: bool,
    allows_cross_namespace: bool,
    omits_owner_references: bool,
    keeps_all: bool,
    kept: Vec<Kind>,
    replaces: bool,
    adopts: bool,
    skips_unchanged: bool,
    pub(super) next: Action,
}

/// What applying a set did, or would do, to one child.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ChildChange {
    /// What is done.
    pub action: ChildAction,
    /// The child's kind.
    pub kind: Kind,
    /// The child.
    pub key: Key,
    /// The fields that an update or an adoption changes. A Secret's values are not compared.
    pub fields: Vec<FieldChange>,
}

/// What can be done to a child.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ChildAction {
    /// It is made.
    Create,
    /// It is changed.
    Update,
    /// It was not in the set, and is taken into it.
    Adopt,
    /// It is deleted and made again.
    Replace,
    /// It is pruned.
    Delete,
}

impl Children {
    /// No children yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a child, which is in the owner's namespace unless it names one. Children are applied in this order.
    pub fn add(&mut self, child: &impl Object) {
        self.objects.push((None, serde_json::to_value(child).map_err(|error| error.to_string())));
    }

    /// Adds a child in another cluster, where the controller must also watch its kind.
    pub fn add_in(&mut self, cluster: &str, child: &impl Object) {
        self.objects.push((Some(cluster.into()), serde_json::to_value(child).map_err(|error| error.to_string())));
    }

    /// The same with one more child.
    pub fn with(mut self, child: &impl Object) -> Self {
        self.add(child);
        self
    }

    /// Names the set. Sets of different names, or of different controllers, do not prune each other's children.
    pub fn named(self, name: impl Into<String>) -> Self {
        Self { name: name.into(), ..self }
    }

    /// Lets a namespaced owner have cluster-scoped children. By default that is an error.
    pub fn allow_cluster_scoped(self) -> Self {
        Self { allows_cluster_scoped: true, ..self }
    }

    /// Lets a namespaced owner have children in other namespaces. By default that is an error.
    pub fn allow_cross_namespace(self) -> Self {
        Self { allows_cross_namespace: true, ..self }
    }

    /// Gives no child an owner reference. A finalizer then deletes them with their owner.
    pub fn without_owner_references(self) -> Self {
        Self { omits_owner_references: true, ..self }
    }

    /// Never prunes a child. The garbage collector still deletes those with an owner reference along with the owner.
    pub fn without_pruning(self) -> Self {
        Self { keeps_all: true, ..self }
    }

    /// The same for the children of one kind.
    pub fn without_pruning_of<C: Object<DynamicType = ()>>(mut self) -> Self {
        self.kept.push(kind_of::<C>());
        self
    }

    /// Deletes a child and makes it again when a field that cannot change has to. By default that is an error.
    pub fn replace_on_immutable_change(self) -> Self {
        Self { replaces: true, ..self }
    }

    /// Takes over an object of a child's name that nothing controls, with an Event. By default that is an error.
    pub fn adopt_existing(self) -> Self {
        Self { adopts: true, ..self }
    }

    /// Updates a child only when what is produced for it changes, so that others' edits stay until then.
    ///
    /// A missing child is still made. A Secret is always compared, since no digest of its values is kept.
    pub fn skip_if_unchanged(self) -> Self {
        Self { skips_unchanged: true, ..self }
    }

    /// Has the generating handler that returns the set run again after this long.
    pub fn requeue_after(self, delay: Duration) -> Self {
        Self { next: Action::requeue_after(delay), ..self }
    }

    fn prunes(&self, kind: &Kind) -> bool {
        !self.keeps_all && !self.kept.iter().any(|kept| kept.same_resource(kind))
    }
}

impl<C: Object> Extend<C> for Children {
    fn extend<I: IntoIterator<Item = C>>(&mut self, children: I) {
        children.into_iter().for_each(|child| self.add(&child));
    }
}

impl<C: Object> FromIterator<C> for Children {
    fn from_iter<I: IntoIterator<Item = C>>(children: I) -> Self {
        let mut set = Self::new();
        set.extend(children);
        set
    }
}

/// Such as `Create ConfigMap shop/settings`.
impl fmt::Display for ChildChange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} {} {}", self.action, self.kind, self.key)?;
        self.fields.iter().try_for_each(|field| write!(f, "; {field}"))
    }
}
