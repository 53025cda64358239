//! Finds the cluster, as kubectl does.

use std::{env, path::PathBuf};

use anyhow::Context;
use clap::Args;
use kube::config::{KubeConfigOptions, KubeconfigError};

#[derive(Args)]
pub(super) struct ConnectionFlags {
    /// The kubeconfig to use [default: $KUBECONFIG, ~/.kube/config, or the Pod's service account]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context to use
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
}

impl ConnectionFlags {
    pub(super) async fn config(&self) -> anyhow::Result<kube::Config> {
        if let Some(path) = &self.kubeconfig {
            return Ok(crate::kubeconfig::read(path, self.context.clone()).await?);
        }
        let options = KubeConfigOptions { context: self.context.clone(), ..KubeConfigOptions::default() };
        // Someone who asked for a certain cluster must not get whichever one the process happens to run in.
        if self.context.is_some() || env::var_os("KUBECONFIG").is_some_and(|paths| !paths.is_empty()) {
            let read = kube::Config::from_kubeconfig(&options).await;
            return read.map_err(without_quotation).context("cannot use the kubeconfig");
        }
        kube::Config::infer().await.map_err(without_quotation).context("found no cluster; pass --kubeconfig")
    }
}

fn without_quotation(error: impl Into<anyhow::Error>) -> anyhow::Error {
    let error = error.into();
    let cause = error.chain().find_map(|cause| cause.downcast_ref::<KubeconfigError>());
    let problem = cause.filter(|cause| matches!(cause, KubeconfigError::Parse(_))).map(crate::kubeconfig::problem);
    problem.map_or(error, anyhow::Error::msg)
}
