//! What an object should be: a name, a function and its modifiers.

use decklog_store::{Key, Kind};
use serde_json::{Value, json};

use crate::{
    Context, Locate, Object, Result,
    write::{ownership::can_refer, untyped::Target},
};

type Name<'a> = dyn Fn(&Key) -> Key + Send + Sync + 'a;
type Make<'a, K> = dyn Fn(Option<K>) -> Result<K> + Send + Sync + 'a;
type Modifier<'a, K> = dyn Fn(&mut K, &Target) -> Result<()> + Send + Sync + 'a;

/// A named function from an existing object to the desired one, for [`Context::ensure`].
///
/// It may be called more than once in a run. Modifiers edit its result in the order given.
#[must_use]
pub struct Factory<'a, K> {
    pub(super) name: Box<Name<'a>>,
    make: Box<Make<'a, K>>,
    modifiers: Vec<Box<Modifier<'a, K>>>,
    pub(super) pause_annotation: Option<String>,
    pub(super) recreates: bool,
    pub(super) creates: bool,
    pub(super) updates: bool,
}

impl<'a, K: Object> Factory<'a, K> {
    /// A factory that edits the existing object, or an empty one.
    pub fn new(name: impl Locate + Send + Sync + 'a, edit: impl Fn(&mut K) -> Result<()> + Send + Sync + 'a) -> Self
    where
        K: Default,
    {
        Self::from_existing(name, move |existing| {
            let mut object = existing.unwrap_or_default();
            edit(&mut object).map(|()| object)
        })
    }

    /// A factory that is given the existing object, if there is one. It suits types that have no default.
    ///
    /// If it returns `None` for the finalizers or the owner references, the existing ones stay.
    pub fn from_existing(
        name: impl Locate + Send + Sync + 'a,
        make: impl Fn(Option<K>) -> Result<K> + Send + Sync + 'a,
    ) -> Self {
        Self {
            name: Box::new(move |home| name.locate(home)),
            make: Box::new(make),
            modifiers: Vec::new(),
            pause_annotation: None,
            recreates: false,
            creates: true,
            updates: true,
        }
    }

    /// A factory that edits an object which someone else makes, and does nothing while there is none.
    pub fn update_only(
        name: impl Locate + Send + Sync + 'a,
        edit: impl Fn(&mut K) -> Result<()> + Send + Sync + 'a,
    ) -> Self {
        let make = move |existing: Option<K>| {
            let mut object = existing.ok_or("a factory that only updates cannot recreate its object")?;
            edit(&mut object).map(|()| object)
        };
        Self { creates: false, ..Self::from_existing(name, make) }
    }

    /// Adds a modifier of your own.
    pub fn modify(self, modifier: impl Fn(&mut K) -> Result<()> + Send + Sync + 'a) -> Self {
        self.with(move |object, _| modifier(object))
    }

    /// Makes the run's object its controlling owner, and keeps its other owners. It is an error if another object
    /// controls it, or if it is where an owner reference cannot reach.
    pub fn owned(self) -> Self {
        self.with(|object, Target { cx, kind, key }| own(object, cx, kind, key))
    }

    /// Sets these labels, and keeps the others.
    pub fn labels(self, labels: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>) -> Self {
        let labels: Vec<_> = labels.into_iter().map(|(name, value)| (name.into(), value.into())).collect();
        self.modify(move |object| {
            object.meta_mut().labels.get_or_insert_default().extend(labels.clone());
            Ok(())
        })
    }

    /// Sets these annotations, and keeps the others.
    pub fn annotations(self, annotations: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>) -> Self {
        let annotations: Vec<_> = annotations.into_iter().map(|(name, value)| (name.into(), value.into())).collect();
        self.modify(move |object| {
            object.meta_mut().annotations.get_or_insert_default().extend(annotations.clone());
            Ok(())
        })
    }

    /// Adds the image pull secrets that a Pod, a ServiceAccount or a workload's Pod template lacks.
    pub fn image_pull_secrets(self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let secrets: Vec<_> = names.into_iter().map(|name| json!({"name": name.into()})).collect();
        self.with(move |object, Target { kind, key, .. }| {
            let path = match kind.name() {
                "ServiceAccount" => "",
                "Pod" => "/spec",
                "CronJob" => "/spec/jobTemplate/spec/template/spec",
                _ => "/spec/template/spec",
            };
            let mut edited = serde_json::to_value(&object)?;
            let holder = edited.pointer_mut(path).filter(|holder| holder.is_object());
            let holder = holder.ok_or_else(|| format!("{kind} {key} has no Pod spec to take image pull secrets"))?;
            let mut all = holder["imagePullSecrets"].as_array().cloned().unwrap_or_default();
            for secret in &secrets {
                if !all.contains(secret) {
                    all.push(secret.clone());
                }
            }
            holder["imagePullSecrets"] = if all.is_empty() { Value::Null } else { all.into() };
            *object = serde_json::from_value(edited)?;
            Ok(())
        })
    }

    /// Leaves the object alone while this annotation on it is `true`.
    pub fn paused_by(self, annotation: impl Into<String>) -> Self {
        Self { pause_annotation: Some(annotation.into()), ..self }
    }

    /// Leaves an object that exists as it is.
    pub fn create_only(self) -> Self {
        Self { updates: false, ..self }
    }

    /// Where the object would be updated, deletes it and makes it as if there had been none.
    pub fn recreate(self) -> Self {
        Self { recreates: true, ..self }
    }

    /// The desired object, under the factory's name whatever the function called it.
    pub(super) fn produce(&self, existing: Option<K>, target: &Target) -> Result<Value> {
        let before = existing.as_ref().map(|existing| existing.meta().clone()).unwrap_or_default();
        let mut object = (self.make)(existing)?;
        // A function that builds its object afresh does not mean to undo what other controllers rely on.
        let metadata = object.meta_mut();
        metadata.finalizers = metadata.finalizers.take().or(before.finalizers);
        metadata.annotations = metadata.annotations.take().or(before.annotations);
        metadata.owner_references = metadata.owner_references.take().or(before.owner_references);
        self.modifiers.iter().try_for_each(|modify| modify(&mut object, target))?;
        let Target { kind, key, .. } = target;
        let metadata = object.meta_mut();
        metadata.name = Some(key.name().into());
        metadata.namespace = kind.is_namespaced().then(|| key.namespace().into());
        target.encode(&object)
    }

    fn with(mut self, modifier: impl Fn(&mut K, &Target) -> Result<()> + Send + Sync + 'a) -> Self {
        self.modifiers.push(Box::new(modifier));
        self
    }
}

fn own(object: &mut impl Object, cx: &Context, kind: &Kind, key: &Key) -> Result<()> {
    let (owner_kind, owner) = cx.owner()?;
    let Some(ours) = cx.owner_reference().filter(|_| can_refer(key, owner.key())) else {
        let owner = owner.key();
        return Err(format!("{kind} {key} cannot refer to {owner_kind} {owner} as its owner; use `Children`").into());
    };
    let references = object.meta_mut().owner_references.get_or_insert_default();
    if references.iter().any(|other| other.uid == ours.uid && other.controller == Some(true)) {
        return Ok(());
    }
    // That includes an earlier owner of the same name, whose dependents the garbage collector is about to delete.
    if let Some(other) = references.iter().find(|other| other.controller == Some(true)) {
        return Err(format!("{kind} {key} is controlled by {} {} ({})", other.kind, other.name, other.uid).into());
    }
    references.retain(|other| other.uid != ours.uid);
    references.push(ours);
    Ok(())
}
