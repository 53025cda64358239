//! Huawei Cloud's REST API. One trait carries every request, over HTTPS or to the [model](super::model).

mod answers;
pub(super) mod bodies;
mod calls;
mod endpoint;
mod https;
mod sign;

use std::sync::Arc;

use decklog::Sensitive;
use futures::future::BoxFuture;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub(super) use self::{
    answers::{Cluster, Pool, Resource},
    calls::{Collection, Huawei, Operation},
};
pub use self::{endpoint::Endpoint, https::Https, sign::Signable};

/// Stands for the project in a request's path. The project's ID comes from a Secret, so the journal must not have it.
const PROJECT: &str = "{project}";

/// A way to the cloud. It sends each request once.
pub trait Cloud: Send + Sync {
    /// Gives the status and the JSON body of whatever answer comes.
    fn send<'a>(&'a self, account: &'a Account, request: &'a Request) -> BoxFuture<'a, Result<Answer, CloudError>>;
}

/// An HTTP status, and a body that is null unless it is JSON.
pub type Answer = (u16, Value);

/// The service through which effects reach a [`Cloud`].
pub struct Connection(pub Arc<dyn Cloud>);

/// Whose request it is, and where it goes. It comes with each request, so nothing is kept from one to the next.
#[derive(Clone, Debug, Serialize)]
pub struct Account {
    /// Such as `cn-east-3`.
    pub region: String,
    /// The contents of the credential Secret.
    pub keys: Sensitive<Keys>,
    /// That of the project which holds the config's resources, once there are any.
    pub project_digest: Option<String>,
}

impl Account {
    /// In another project, everything would look deleted.
    fn check_project(&self) -> Result<(), CloudError> {
        let is_same = self.project_digest.as_ref().is_none_or(|pinned| *pinned == self.keys.expose().project_digest());
        let problem = "the credential is for another project than this config's resources are in";
        is_same.then_some(()).ok_or_else(|| CloudError::unsent(problem.into()))
    }
}

/// What signs a request.
#[derive(Clone, Serialize)]
pub struct Keys {
    /// The access key.
    pub access: String,
    /// The secret key.
    pub secret: String,
    /// The project's ID.
    pub project: String,
}

impl Keys {
    fn project_digest(&self) -> String {
        sign::sha256(self.project.as_bytes())
    }
}

/// One call of the API.
#[derive(Clone, Debug, Serialize)]
pub struct Request {
    /// `cce`, `vpc`, `nat`, `dns` or `vpcep`.
    pub service: &'static str,
    /// The HTTP method.
    pub method: &'static str,
    /// The path, with `{project}` for the project and `{}` for each ID.
    pub path: String,
    /// The IDs in the path.
    pub ids: Vec<String>,
    /// The query's parameters.
    pub query: Vec<(String, String)>,
    /// Null for none.
    pub body: Value,
}

impl Request {
    /// The whole path. Anything that could make it another path, or leave its header, is refused.
    pub fn path_for(&self, keys: &Keys) -> Result<String, CloudError> {
        let is_plain = |text: &str| {
            (1..=128).contains(&text.len()) && text.bytes().all(|c| c.is_ascii_alphanumeric() || b"-_".contains(&c))
        };
        let rule = "is not made of 1 to 128 letters, digits, - and _";
        if let Some(id) = self.ids.iter().find(|id| !is_plain(id)) {
            return Err(CloudError::unsent(format!("the ID {id:?} {rule}")));
        }
        if let Some((name, _)) =
            [("projectID", &keys.project), ("accessKey", &keys.access)].iter().find(|it| !is_plain(it.1))
        {
            return Err(CloudError::unsent(format!("the credential's {name} {rule}")));
        }
        Ok(self.ids.iter().fold(self.path.replace(PROJECT, &keys.project), |path, id| path.replacen("{}", id, 1)))
    }
}

/// A request that did not succeed.
#[derive(Clone, Debug, thiserror::Error, Serialize, Deserialize)]
#[error("{message}")]
pub struct CloudError {
    /// The HTTP status, if one came or the request was never sent.
    pub status: Option<u16>,
    /// The cause.
    pub message: String,
}

impl CloudError {
    /// The request may or may not have taken effect.
    pub fn unanswered(message: impl Into<String>) -> Self {
        Self { status: None, message: message.into() }
    }

    fn unsent(message: String) -> Self {
        Self { status: Some(400), message }
    }

    /// Whether it is certain that nothing happened.
    pub(super) fn is_refusal(&self) -> bool {
        matches!(self.status, Some(400..=407 | 409..=499))
    }

    /// Whether the same request may well succeed shortly.
    pub(super) fn is_passing(&self) -> bool {
        matches!(self.status, None | Some(408 | 409 | 429 | 500..))
    }
}
