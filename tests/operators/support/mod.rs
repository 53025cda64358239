//! What the tests of every operator share.

mod decklog;
mod manifests;
mod python;

pub use self::{
    decklog::{Decklog, decklog, kubeconfig_for},
    manifests::{Origin, apply, documents, install_crds},
    python::python,
};
