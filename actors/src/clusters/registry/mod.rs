//! Clusters that kubeconfig Secrets name.

mod kubeconfig;

use std::{collections::BTreeMap, sync::Arc};

use base64::{Engine, prelude::BASE64_STANDARD};
use decklog_store::{LOCAL, Name, Object, State};

use crate::{Connect, Source};

/// Makes the connection to a cluster from the configuration in its Secret.
pub type Connector = dyn Fn(kube::Config) -> Connect + Send + Sync;

/// Where kubeconfigs are found. Each Secret's name is its cluster's.
pub struct Registry {
    /// The Secrets, in one namespace of the local cluster.
    pub secrets: Source,
    /// The key under which each has its kubeconfig.
    pub key: String,
    /// Makes the ways to the clusters.
    pub connector: Arc<Connector>,
}

/// Each Secret's kubeconfig as it was last acted on, which is absent if the Secret lacks the key.
pub(crate) type Kubeconfigs = BTreeMap<Name, Option<Vec<u8>>>;

impl Registry {
    /// What the Secrets now say, unless they have not been synced.
    pub(crate) fn read(&self, state: &State) -> Option<Kubeconfigs> {
        let cache = self.secrets.cache(state, LOCAL).filter(|cache| cache.is_confirmed())?;
        Some(cache.list(None).map(|secret| (secret.key().name().into(), self.kubeconfig_in(secret))).collect())
    }

    /// How to connect to a cluster, or what is wrong with its kubeconfig, in words that quote none of it.
    pub(crate) async fn connect(&self, kubeconfig: Option<&[u8]>) -> Result<Connect, String> {
        let text = kubeconfig.ok_or_else(|| format!("has nothing under the key {:?}", self.key))?;
        let config = kubeconfig::load(text).await.map_err(|problem| format!("has a kubeconfig that {problem}"))?;
        Ok((self.connector)(config))
    }

    /// The Secret of a cluster, as `namespace/name`.
    pub(crate) fn secret_of(&self, cluster: &str) -> String {
        format!("{}/{cluster}", self.secrets.scope.namespace.as_deref().unwrap_or_default())
    }

    fn kubeconfig_in(&self, secret: &Object) -> Option<Vec<u8>> {
        let secret: serde_json::Value = serde_json::from_slice(&secret.json()).ok()?;
        BASE64_STANDARD.decode(secret["data"][&self.key].as_str()?).ok()
    }
}
