//! One kind's cache, client and queue, under one name.

use std::{marker::PhantomData, sync::Arc, time::Duration};

use kube::api::Patch;
use serde::Serialize;

use crate::{Context, Listed, Locate, Object, Result};

/// A [`Context`] for one kind. Each method is the context's of the same name, and needs the same declarations.
#[must_use]
pub struct Handle<K> {
    cx: Context,
    /// The one that lists are confined to.
    namespace: Option<String>,
    kind: PhantomData<fn(K)>,
}

impl Context {
    /// The handle for a kind. For `DynamicObject`, say which kind with [`dynamic`](Self::dynamic) first.
    pub fn handle<K: Object>(&self) -> Handle<K> {
        Handle { cx: self.clone(), namespace: None, kind: PhantomData }
    }
}

impl<K: Object> Handle<K> {
    /// The same handle with bare names in this namespace, and with lists confined to it.
    pub fn namespace(&self, namespace: &str) -> Self {
        Self { cx: self.cx.in_namespace(namespace), namespace: Some(namespace.into()), kind: PhantomData }
    }

    /// The same handle in another cluster.
    pub fn cluster(&self, name: &str) -> Self {
        Self { cx: self.cx.cluster(name), ..self.clone() }
    }

    /// One object, from the cache.
    pub fn get(&self, name: impl Locate) -> Result<Option<Arc<K>>> {
        self.cx.get(name)
    }

    /// Every cached object.
    pub fn list(&self) -> Result<Listed<K>> {
        self.select("")
    }

    /// The cached objects that match a label selector.
    pub fn select(&self, labels: &str) -> Result<Listed<K>> {
        self.cx.select(self.namespace.as_deref(), labels)
    }

    /// The cached objects that an [index](crate::Watch::index) files under a value.
    pub fn index(&self, name: &str, value: &str) -> Result<Listed<K>> {
        let is_within =
            |object: &K| self.namespace.as_ref().zip(object.meta().namespace.as_ref()).is_none_or(|(a, b)| a == b);
        Ok(self.cx.index(name, value)?.keeping(is_within))
    }

    /// One object, from the API server.
    pub async fn fetch(&self, name: impl Locate) -> Result<Option<K>> {
        self.cx.fetch(name).await
    }

    /// The objects that match a label selector, from the API server.
    pub async fn fetch_all(&self, labels: &str) -> Result<Vec<K>> {
        self.cx.fetch_all(self.namespace.as_deref(), labels).await
    }

    /// Creates an object.
    pub async fn create(&self, object: &K) -> Result<K> {
        self.cx.create(object).await
    }

    /// Replaces an object, unless it has changed since it was read.
    pub async fn replace(&self, object: &K) -> Result<K> {
        self.cx.replace(object).await
    }

    /// Creates or updates an object by server-side apply.
    pub async fn apply(&self, object: &K) -> Result<K> {
        self.cx.apply(object).await
    }

    /// Patches an object.
    pub async fn patch(&self, name: impl Locate, patch: Patch<impl Serialize>) -> Result<K> {
        self.cx.patch(name, patch).await
    }

    /// Gives an object this status, and writes nothing if it already has it.
    pub async fn set_status(&self, object: &K, status: &impl Serialize) -> Result<()> {
        self.cx.set_status(object, status).await
    }

    /// Deletes an object, and never a successor of the same name.
    pub async fn delete(&self, object: &K) -> Result<()> {
        self.cx.delete(object).await
    }

    /// Triggers a run of a controller for an object.
    pub fn enqueue(&self, controller: &str, name: impl Locate) -> Result<()> {
        self.cx.enqueue(controller, name)
    }

    /// The same after a delay, which survives a restart.
    pub fn enqueue_after(&self, controller: &str, name: impl Locate, delay: Duration) -> Result<()> {
        self.cx.enqueue_after(controller, name, delay)
    }
}

impl<K> Clone for Handle<K> {
    fn clone(&self) -> Self {
        Self { cx: self.cx.clone(), namespace: self.namespace.clone(), kind: PhantomData }
    }
}
