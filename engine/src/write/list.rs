//! Live lists.

use decklog_store::Verb;
use kube::api::ObjectList;
use serde_json::Value;

use super::requests::set_type;
use crate::{Context, Object, Result, decode::from_json};

const PAGE_SIZE: u32 = 250;
/// A page that is too long for one response is asked for again with this many times fewer objects.
const SHRINK: u32 = 8;

impl Context {
    /// Reads from the API server the objects in one namespace, or in all, that match a label selector.
    pub async fn fetch_all<K: Object>(&self, namespace: Option<&str>, labels: &str) -> Result<Vec<K>> {
        self.fetch_matching(namespace, labels, "").await
    }

    /// Reads from the API server the objects in one namespace, or in all, that match a label selector and a field
    /// selector. An empty selector matches everything.
    ///
    /// ```
    /// use decklog::prelude::*;
    /// use k8s::core::v1::Pod;
    ///
    /// async fn pods_on(node: &str, cx: &Context) -> Result<Vec<Pod>> {
    ///     cx.fetch_matching(None, "", &format!("spec.nodeName={node}")).await
    /// }
    /// ```
    pub async fn fetch_matching<K: Object>(
        &self,
        namespace: Option<&str>,
        labels: &str,
        fields: &str,
    ) -> Result<Vec<K>> {
        let kind = self.kind::<K>(None, "fetches")?;
        let key = self.key_in(kind, &(namespace.unwrap_or_default(), ""));
        let mut list = self.request(Verb::List, kind, key)?.with("labelSelector", labels);
        if !fields.is_empty() {
            list = list.with("fieldSelector", fields);
        }
        let mut objects = Vec::new();
        let mut page_size = PAGE_SIZE;
        let mut token = None;
        loop {
            let mut request = list.clone().with("limit", page_size);
            if let Some(token) = &token {
                request = request.with("continue", token);
            }
            let page: ObjectList<Value> = match self.send(request).await {
                Err(error) if error.is_too_long() && page_size > 1 => {
                    page_size = page_size.div_ceil(SHRINK);
                    continue;
                }
                page => page?,
            };
            for mut item in page.items {
                // The items of a built-in kind's list do not say what they are.
                set_type(&mut item, kind);
                objects.push(from_json(kind, &item["metadata"]["name"], item.to_string().as_bytes())?);
            }
            token = page.metadata.continue_.filter(|token| !token.is_empty());
            if token.is_none() {
                return Ok(objects);
            }
        }
    }
}
