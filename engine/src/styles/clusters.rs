//! Clusters that join through kubeconfig Secrets.

use std::sync::Arc;

use decklog_actors::{Connector, Registry, StartError};
use k8s_openapi::api::core::v1::Secret;

use crate::{Clusters, Watch, context::Declared};

/// Which Secrets name clusters, for [`App::cluster_secrets`](crate::App::cluster_secrets).
#[derive(Clone, Debug)]
#[must_use]
pub struct ClusterSecrets {
    secret_type: String,
    key: String,
}

impl Default for ClusterSecrets {
    fn default() -> Self {
        Self::new()
    }
}

impl ClusterSecrets {
    /// Secrets of type `solo.io/kubeconfig`, with the kubeconfig under the key `kubeconfig`.
    pub fn new() -> Self {
        Self { secret_type: "solo.io/kubeconfig".into(), key: "kubeconfig".into() }
    }

    /// Secrets of this type instead.
    pub fn secret_type(self, secret_type: impl Into<String>) -> Self {
        Self { secret_type: secret_type.into(), ..self }
    }

    /// The kubeconfig is under this key instead.
    pub fn key(self, key: impl Into<String>) -> Self {
        Self { key: key.into(), ..self }
    }

    /// The Secrets get a declaration of their own, which lets no handler read them.
    pub(crate) fn registry(
        self,
        namespace: &str,
        connector: Arc<Connector>,
        app: &Declared,
    ) -> Result<Registry, StartError> {
        let watch = Watch::<Secret>::new().namespace(namespace).fields(format!("type={}", self.secret_type));
        let mut declared = Declared::new(app.name.clone(), None, app.shared.clone());
        let secrets = watch.draft.declare(&mut declared, false, &Clusters::Local)?.remove(0);
        Ok(Registry { secrets, key: self.key, connector })
    }
}
