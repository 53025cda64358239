//! A kubeconfig file that the operator's own user has named.

use std::{error::Error, path::Path};

use decklog_actors::StartError;
use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};

pub(crate) async fn read(path: &Path, context: Option<String>) -> Result<kube::Config, StartError> {
    let options = KubeConfigOptions { context, ..KubeConfigOptions::default() };
    let read = async { kube::Config::from_custom_kubeconfig(Kubeconfig::read_from(path)?, &options).await };
    read.await.map_err(|error| {
        let cause = match &error {
            // The parser quotes the text, credentials and all.
            KubeconfigError::Parse(_) => "it is not a kubeconfig's YAML or JSON".into(),
            KubeconfigError::ReadConfig(cause, _) => cause.to_string(),
            other => decklog_store::with_causes(other as &dyn Error),
        };
        StartError::Misuse(format!("cannot use the kubeconfig {}: {cause}", path.display()))
    })
}
