//! The types that stand for Kubernetes objects, and their kinds.

use std::{any::TypeId, sync::Arc};

use decklog_store::Kind;
use k8s_openapi::ClusterResourceScope;
use kube::{Resource, core::ApiResource};
use serde::{Serialize, de::DeserializeOwned};

/// A type that stands for Kubernetes objects: one of `k8s-openapi`'s, one with `#[derive(CustomResource)]`,
/// `PartialObjectMeta<K>` for metadata alone, or `DynamicObject`.
pub trait Object:
    Resource<DynamicType: Typing, Scope: 'static> + Serialize + DeserializeOwned + Send + Sync + 'static
{
}

impl<K> Object for K where
    K: Resource<DynamicType: Typing, Scope: 'static> + Serialize + DeserializeOwned + Send + Sync + 'static
{
}

/// An object, or the `Arc` in which a handler or a cache read gives it.
///
/// ```
/// use decklog::prelude::*;
///
/// async fn remove(pod: Arc<k8s::core::v1::Pod>, cx: Context) -> Result<Action> {
///     cx.delete(&pod).await?;
///     Ok(Action::done())
/// }
/// ```
pub trait AsObject<K: Object>: Sync {
    /// The object itself.
    fn as_object(&self) -> &K;
}

impl<K: Object> AsObject<K> for K {
    fn as_object(&self) -> &K {
        self
    }
}

impl<K: Object> AsObject<K> for Arc<K> {
    fn as_object(&self) -> &K {
        self
    }
}

/// Whether a type knows its own kind.
pub trait Typing: Sized {
    /// What `kube` needs to give the kind, if the type is enough for that.
    const STATIC: Option<Self>;
}

impl Typing for () {
    const STATIC: Option<Self> = Some(());
}

impl Typing for ApiResource {
    const STATIC: Option<Self> = None;
}

/// The kind that a type stands for.
pub fn kind_of<K: Object<DynamicType = ()>>() -> Kind {
    let make = if TypeId::of::<K::Scope>() == TypeId::of::<ClusterResourceScope>() {
        Kind::cluster_scoped
    } else {
        Kind::namespaced
    };
    make(&K::api_version(&()), &K::kind(&()), &K::plural(&()))
}
