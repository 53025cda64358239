//! CRDs and samples: our own, and the upstream projects' where `DECKLOG_UPSTREAM` names a folder of them.

use std::{
    env, fs,
    io::{self, Write},
    path::{Path, PathBuf},
};

use decklog_tests::Server;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::decklog;

/// Whose manifests a test uses.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Origin {
    /// What `decklog crds` prints, and `operators/samples`.
    Ours,
    /// A folder with `crds` and `samples` in it.
    Upstream(PathBuf),
}

impl Origin {
    /// The folder of this name under `DECKLOG_UPSTREAM`. Without that variable it says so, and gives ours.
    pub fn upstream(folder: &str) -> Self {
        let Some(root) = env::var_os("DECKLOG_UPSTREAM") else {
            // Unlike `eprintln!`, this shows when the test passes.
            writeln!(io::stderr(), "DECKLOG_UPSTREAM is not set: using our own manifests for {folder}").ok();
            return Self::Ours;
        };
        Self::Upstream(Path::new(&root).join(folder))
    }

    /// An operator's CRDs. Upstream's include those of other projects that it uses.
    pub fn crds(&self, operator: &str) -> Vec<Value> {
        match self {
            Self::Ours => documents(&decklog(&["crds", operator])),
            Self::Upstream(folder) => read_folder(&folder.join("crds")),
        }
    }

    /// The objects in an operator's samples, in the order of the files' names.
    pub fn samples(&self, operator: &str) -> Vec<Value> {
        read_folder(&match self {
            Self::Ours => Path::new(env!("CARGO_MANIFEST_DIR")).join("samples").join(operator),
            Self::Upstream(folder) => folder.join("samples"),
        })
    }
}

/// Installs CRDs, and waits until they are served.
pub async fn install_crds(server: &Server, crds: &[Value]) {
    for crd in crds {
        server.install_crd(&serde_json::from_value(crd.clone()).unwrap()).await;
    }
}

/// Applies objects in order, with kubectl.
pub async fn apply(server: &Server, objects: &[Value]) {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, objects.iter().map(|object| format!("---\n{object}\n")).collect::<String>()).unwrap();
    server.kubectl(&["apply", "-f", file.path().to_str().unwrap()]).await;
}

/// The documents of a YAML stream, less the empty ones.
pub fn documents<T: DeserializeOwned>(yaml: &str) -> Vec<T> {
    serde_saphyr::from_multiple::<Option<T>>(yaml).unwrap().into_iter().flatten().collect()
}

fn read_folder(folder: &Path) -> Vec<Value> {
    let entries = fs::read_dir(folder).unwrap_or_else(|error| panic!("cannot list {}: {error}", folder.display()));
    let mut files: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
    files.retain(|file| file.extension().is_some_and(|extension| extension == "yaml"));
    files.sort();
    files.iter().flat_map(|file| documents(&fs::read_to_string(file).unwrap())).collect()
}
