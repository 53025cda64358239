//! A request for a resource, taken apart.

use std::{borrow::Cow, cell::RefCell, sync::Arc};

use bytes::Bytes;
use http::{HeaderName, header, request::Parts};
use percent_encoding::percent_decode_str;
use serde_json::Value;

use super::{protobuf, view::View};
use crate::{
    failure::{Causes, Failure, Result},
    kind::Kind,
    selector::Selector,
    state::State,
    store::Id,
};

pub(crate) struct Call<'a> {
    pub(crate) kind: Arc<Kind>,
    /// Empty for a cluster-scoped kind, and for a read across namespaces.
    pub(crate) namespace: String,
    /// Empty for a collection.
    pub(crate) name: String,
    /// Whether this is for the status subresource.
    pub(crate) status: bool,
    pub(crate) dry_run: bool,
    pub(crate) query: Query<'a>,
    pub(crate) content_type: &'a str,
    /// The client's name, which manages fields unless the query names someone else.
    pub(crate) agent: &'a str,
    pub(crate) body: Bytes,
    pub(crate) warnings: RefCell<Vec<String>>,
    pub(super) view: View,
}

pub(crate) struct Query<'a>(Vec<(Cow<'a, str>, Cow<'a, str>)>);

impl Query<'_> {
    /// An absent parameter is empty.
    pub(crate) fn get(&self, name: &str) -> &str {
        self.0.iter().find(|(key, _)| key == name).map_or("", |(_, value)| value)
    }

    pub(crate) fn flag(&self, name: &str) -> bool {
        !matches!(self.get(name), "" | "0" | "false" | "False")
    }

    pub(super) fn number(&self, name: &str) -> Result<Option<u64>> {
        let text = Some(self.get(name)).filter(|text| !text.is_empty());
        let refuse = |_| Failure::bad_request(format!("{name} must be a number, not {:?}", self.get(name)));
        text.map(str::parse).transpose().map_err(refuse)
    }
}

pub(super) fn header(head: &Parts, name: HeaderName) -> &str {
    head.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
}

impl<'a> Call<'a> {
    /// `path` is what follows the group and version.
    pub(super) fn parse(
        state: &State,
        head: &'a Parts,
        (group, version): (&str, &str),
        path: &[&str],
        body: Bytes,
    ) -> Result<Self> {
        let (namespace, path) = match path {
            ["namespaces", _, "status" | "finalize"] if group.is_empty() => ("", path),
            ["namespaces", namespace, rest @ ..] if !rest.is_empty() => (*namespace, rest),
            _ => ("", path),
        };
        let [plural, name, subresource] = [0, 1, 2].map(|index| path.get(index).copied().unwrap_or_default());
        let found = state.kinds().find(|kind| kind.plural == plural && kind.group == group && kind.version == version);
        let Some(kind) = found.cloned() else { return Err(super::discovery::unknown(state, group, version, plural)) };
        if kind.refused.iter().any(|refused| refused == subresource) {
            return Err(Failure::unsupported(format!("the {subresource} subresource of {}", kind.resource)));
        }
        let status = subresource == "status" && kind.status;
        let is_misplaced =
            if kind.cluster_scoped { !namespace.is_empty() } else { namespace.is_empty() && !name.is_empty() };
        if !status && !subresource.is_empty() && kind.custom.is_some() {
            return Err(Failure::not_found(&kind, name));
        }
        if is_misplaced || path.len() > 2 + usize::from(status) {
            return Err(Failure::no_route());
        }

        let query = Query(form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes()).collect());
        check_options(&query, head.method.as_str())?;
        let before = |name, end| header(head, name).split(end).next().unwrap_or_default().trim();
        Ok(Self {
            view: View::negotiate(&kind, header(head, header::ACCEPT), query.get("includeObject"))?,
            namespace: percent_decode_str(namespace).decode_utf8_lossy().into_owned(),
            name: percent_decode_str(name).decode_utf8_lossy().into_owned(),
            dry_run: query.get("dryRun") == "All",
            content_type: before(header::CONTENT_TYPE, ';'),
            agent: Some(before(header::USER_AGENT, '/')).filter(|agent| !agent.is_empty()).unwrap_or("unknown"),
            warnings: RefCell::default(),
            kind,
            status,
            query,
            body,
        })
    }

    pub(crate) fn id(&self) -> Id {
        Id::new(&self.kind.storage, &self.namespace, &self.name)
    }

    pub(crate) fn not_found(&self) -> Failure {
        Failure::not_found(&self.kind, &self.name)
    }

    pub(crate) fn unknown_media_type(&self) -> Failure {
        let (resource, media_type) = (&self.kind.resource, self.content_type);
        let message = format!("the media type {media_type:?} is not supported for this request to {resource}");
        Failure::new(415, "UnsupportedMediaType", message)
    }

    pub(super) fn selector(&self) -> Result<Selector> {
        Selector::parse(&self.kind, &self.namespace, self.query.get("labelSelector"), self.query.get("fieldSelector"))
    }

    /// The body of a POST, PUT or DELETE.
    pub(crate) fn object(&self) -> Result<Value> {
        match self.content_type {
            "" | "application/json" => serde_json::from_slice(&self.body).map_err(Failure::bad_request),
            "application/yaml" => self.yaml(),
            "application/vnd.kubernetes.protobuf" => protobuf::decode(&self.body),
            _ => Err(self.unknown_media_type()),
        }
    }

    /// Most bodies that are declared as YAML are JSON, which is far quicker to read as such.
    pub(crate) fn yaml(&self) -> Result<Value> {
        let yaml = |_| {
            serde_saphyr::from_slice_with_options(&self.body, serde_saphyr::options! { legacy_octal_numbers: true })
        };
        serde_json::from_slice(&self.body).or_else(yaml).map_err(|_| Failure::bad_request("error decoding YAML"))
    }
}

fn check_options(query: &Query, method: &str) -> Result<()> {
    let options = match method {
        "POST" => "CreateOptions",
        "PUT" => "UpdateOptions",
        "PATCH" => "PatchOptions",
        "DELETE" => "DeleteOptions",
        _ => return Ok(()),
    };
    let mut causes = Causes::default();
    for (name, allowed) in [("dryRun", &["All"][..]), ("fieldValidation", &["Ignore", "Strict", "Warn"])] {
        if !query.get(name).is_empty() {
            causes.one_of(name, &query.get(name).into(), allowed);
        }
    }
    if query.get("fieldManager").len() > 128 {
        causes.add("FieldValueTooLong", "fieldManager", "Too long: may not be more than 128 bytes");
    }
    causes.verdict("meta.k8s.io", options, "")
}
