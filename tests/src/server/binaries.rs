//! Finding the Kubernetes programs.

use std::{
    env,
    path::{self, PathBuf},
};

use crate::skip;

pub(super) struct Binaries {
    pub(super) etcd: PathBuf,
    pub(super) api_server: PathBuf,
    pub(super) controller_manager: PathBuf,
    pub(super) kubectl: PathBuf,
}

impl Binaries {
    /// Without them the calling test is reported as skipped, or fails when `CI` is set.
    pub(super) fn find_or_skip() -> Option<Self> {
        Self::find()
            .inspect_err(|missing| {
                skip(&format!("{missing} is in neither KUBEBUILDER_ASSETS nor PATH (tests/run installs it)"))
            })
            .ok()
    }

    fn find() -> Result<Self, &'static str> {
        Ok(Self {
            etcd: find("etcd")?,
            api_server: find("kube-apiserver")?,
            controller_manager: find("kube-controller-manager")?,
            kubectl: find("kubectl")?,
        })
    }
}

fn find(name: &str) -> Result<PathBuf, &str> {
    let path = env::var_os("PATH").unwrap_or_default();
    let dirs = env::var_os("KUBEBUILDER_ASSETS").map(PathBuf::from).into_iter().chain(env::split_paths(&path));
    dirs.filter_map(|dir| path::absolute(dir.join(name)).ok()).find(|file| file.is_file()).ok_or(name)
}
