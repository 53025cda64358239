use std::{collections::BTreeSet, fmt, sync::Arc};

use serde::{Deserialize, Serialize};

use crate::{FieldSelector, FieldSet, Selector};

/// A resource of the Kubernetes API, at one version.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Kind(Arc<Names>);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
struct Names {
    api_version: String,
    name: String,
    plural: String,
    namespaced: bool,
    secrecy: Secrecy,
}

/// What the journal withholds of a kind's objects.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Secrecy {
    /// Nothing.
    None,
    /// All but the metadata.
    Contents,
    /// These fields, each a path with dots.
    Fields(BTreeSet<String>),
}

impl Kind {
    /// A kind whose objects live in namespaces: `Kind::namespaced("apps/v1", "Deployment", "deployments")`.
    pub fn namespaced(api_version: &str, name: &str, plural: &str) -> Self {
        Self::new(api_version, name, plural, true)
    }

    /// A kind whose objects live outside namespaces.
    pub fn cluster_scoped(api_version: &str, name: &str, plural: &str) -> Self {
        Self::new(api_version, name, plural, false)
    }

    fn new(api_version: &str, name: &str, plural: &str, namespaced: bool) -> Self {
        let secrecy = if (api_version, plural) == ("v1", "secrets") { Secrecy::Contents } else { Secrecy::None };
        let (api_version, name, plural) = (api_version.into(), name.into(), plural.into());
        Self(Arc::new(Names { api_version, name, plural, namespaced, secrecy }))
    }

    /// The same kind with its contents withheld from the journal, as a Secret's always are.
    pub fn sensitive(self) -> Self {
        self.withholding(&Secrecy::Contents)
    }

    /// The same kind with this withheld as well.
    pub fn withholding(mut self, more: &Secrecy) -> Self {
        match (&mut Arc::make_mut(&mut self.0).secrecy, more) {
            (Secrecy::Contents, _) | (_, Secrecy::None) => {}
            (Secrecy::Fields(fields), Secrecy::Fields(more)) => fields.extend(more.iter().cloned()),
            (secrecy, _) => *secrecy = more.clone(),
        }
        self
    }

    /// The group and version, such as `apps/v1`.
    pub fn api_version(&self) -> &str {
        &self.0.api_version
    }

    /// The API group, which is empty for the core kinds.
    pub fn group(&self) -> &str {
        self.api_version().split_once('/').map_or("", |(group, _)| group)
    }

    /// The version, such as `v1`.
    pub fn version(&self) -> &str {
        self.api_version().rsplit('/').next().unwrap_or_default()
    }

    /// The name, such as `Deployment`.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// The name in URLs and RBAC rules, such as `deployments`.
    pub fn plural(&self) -> &str {
        &self.0.plural
    }

    /// Whether its objects live in namespaces.
    pub fn is_namespaced(&self) -> bool {
        self.0.namespaced
    }

    /// What of it is withheld from the journal.
    pub fn secrecy(&self) -> &Secrecy {
        &self.0.secrecy
    }

    /// Whether any of it is.
    pub fn is_sensitive(&self) -> bool {
        self.0.secrecy != Secrecy::None
    }

    /// Whether both name the same stored objects, at whatever version.
    pub fn same_resource(&self, other: &Self) -> bool {
        self.plural() == other.plural() && self.group() == other.group()
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// How much of each object a cache keeps.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Form {
    /// The metadata alone, without `managedFields`.
    Metadata,
    /// Everything but `managedFields`.
    #[default]
    Lean,
    /// Everything.
    Whole,
    /// The type, the metadata without the `last-applied-configuration` annotation, and these fields.
    Only(Arc<FieldSet>),
}

impl Form {
    /// Whether it keeps all of an object, apart perhaps from `managedFields`.
    pub fn has_every_field(&self) -> bool {
        matches!(self, Self::Lean | Self::Whole)
    }

    /// The fields that it keeps, if it keeps only some.
    pub fn only(&self) -> Option<&FieldSet> {
        if let Self::Only(fields) = self { Some(fields) } else { None }
    }

    /// Whether it keeps `metadata.managedFields`.
    pub fn has_managed_fields(&self) -> bool {
        *self == Self::Whole || self.only().is_some_and(FieldSet::has_managed_fields)
    }

    /// Whether it keeps all that another does, besides the metadata.
    pub fn keeps_content_of(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Lean | Self::Whole, _) | (_, Self::Metadata) => true,
            (Self::Only(own), Self::Only(other)) => other.paths().iter().all(|path| own.keeps(path)),
            (Self::Metadata, _) | (Self::Only(_), Self::Lean | Self::Whole) => false,
        }
    }

    /// Whether it keeps all that another does, `managedFields` included.
    pub fn includes(&self, other: &Self) -> bool {
        self.keeps_content_of(other) && (self.has_managed_fields() || !other.has_managed_fields())
    }
}

/// Which objects of a cluster one cache holds.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Scope {
    /// The kind.
    pub kind: Kind,
    /// One namespace, or all of them.
    pub namespace: Option<String>,
    /// The label selector.
    pub labels: Selector,
    /// The field selector.
    pub fields: FieldSelector,
    /// How much of each object is kept.
    pub form: Form,
}

impl Scope {
    /// Every object of a kind.
    pub fn all(kind: Kind) -> Self {
        Self { kind, namespace: None, labels: Selector::default(), fields: FieldSelector::default(), form: Form::Lean }
    }

    /// Whether objects of this namespace can be in scope.
    pub fn covers(&self, namespace: &str) -> bool {
        self.namespace.as_deref().is_none_or(|own| own == namespace)
    }

    /// Whether it is sure to hold every object that another does, in whatever form.
    pub fn selects_all_of(&self, other: &Self) -> bool {
        self.kind == other.kind
            && (self.namespace.is_none() || self.namespace == other.namespace)
            && (self.labels.is_empty() || self.labels == other.labels)
            && (self.fields.is_empty() || self.fields == other.fields)
    }

    /// Whether an object can leave the scope without being deleted.
    pub fn is_selective(&self) -> bool {
        !(self.labels.is_empty() && self.fields.is_empty())
    }
}

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.kind)?;
        if let Some(namespace) = &self.namespace {
            write!(f, " in {namespace}")?;
        }
        if !self.labels.is_empty() {
            write!(f, " with {}", self.labels)?;
        }
        if !self.fields.is_empty() {
            write!(f, " where {}", self.fields)?;
        }
        if let Some(fields) = self.form.only() {
            write!(f, " keeping {fields}")?;
        }
        Ok(())
    }
}
