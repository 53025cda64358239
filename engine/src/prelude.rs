//! What most operators import: `use decklog::prelude::*`.

pub use std::{sync::Arc, time::Duration};

pub use k8s_openapi::{self, api as k8s};
pub use kube::{
    self, ResourceExt,
    api::{ObjectMeta, Patch},
};
pub use serde_json::{self, from_value, json};

pub use crate::{Action, App, Context, Controller, Error, Key, Predicate, Result, Watch};
