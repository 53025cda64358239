//! A kubeconfig file that the operator's own user has named.

use std::{error::Error, path::Path};

use decklog_actors::StartError;
use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};

pub(crate) async fn read(path: &Path, context: Option<String>) -> Result<kube::Config, StartError> {
    let options = KubeConfigOptions { context, ..KubeConfigOptions::default() };
    let read = async { kube::Config::from_custom_kubeconfig(Kubeconfig::read_from(path)?, &options).await };
    let unusable = |error| format!("cannot use the kubeconfig {}: {}", path.display(), problem(&error));
    read.await.map_err(unusable).map_err(StartError::Misuse)
}

/// What is wrong, in words that are safe to log.
pub(crate) fn problem(error: &KubeconfigError) -> String {
    match error {
        // The parser quotes the text, credentials and all.
        KubeconfigError::Parse(mistake) => {
            let place = mistake.location().map(|at| format!(" at line {}, column {}", at.line(), at.column()));
            format!("it is not a kubeconfig's YAML or JSON{}", place.unwrap_or_default())
        }
        KubeconfigError::ReadConfig(cause, _) => cause.to_string(),
        other => decklog_store::with_causes(other as &dyn Error),
    }
}
