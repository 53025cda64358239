//! What the tests of every operator share.

mod aws;
mod decklog;
mod manifests;
mod python;

pub use self::{
    aws::{AWS_KEYS, NOWHERE, aws_environment},
    decklog::{Decklog, decklog, kubeconfig_for},
    manifests::{Origin, apply, documents, install_crds},
    python::python,
};
