//! Watches that keep only some fields of each object.

use std::{collections::BTreeSet, sync::Arc};

use decklog_actors::{Source, StartError};
use decklog_store::{FieldSet, Form};

use super::{Controller, Watch, WatchDraft, field_path};
use crate::{
    Object,
    context::{Shared, selects_all_of},
};

/// What a watch says about the fields of its objects.
#[derive(Default)]
pub(crate) struct Keep {
    /// Absent if it keeps them all.
    paths: Option<BTreeSet<String>>,
    /// What is wrong with the first bad path. It is reported at the start.
    problem: Option<String>,
    /// Whether a status handler edits the objects' status.
    pub(crate) needs_status: bool,
}

impl<K: Object> Watch<K> {
    /// Keeps only these fields of each object, and all that is in them. The rest never reaches the cache, nor the
    /// journal's record of the cache. Repeat it for more. By default every field is kept.
    ///
    /// ```
    /// use decklog::{k8s_openapi::api::core::v1::{Node, Pod}, prelude::*};
    ///
    /// fn node_of(pod: &Pod) -> Option<String> {
    ///     pod.spec.as_ref()?.node_name.clone()
    /// }
    ///
    /// async fn count_pods(node: Arc<Node>, cx: Context) -> Result<Action> {
    ///     let count = cx.index::<Pod>("node", &node.name_any())?.len().to_string();
    ///     let patch = json!({"metadata": {"annotations": {"example.com/pods": count}}});
    ///     cx.patch::<Node>(cx.key(), Patch::Merge(patch)).await?;
    ///     Ok(Action::done())
    /// }
    ///
    /// let pods = Watch::<Pod>::new()
    ///     .keep(["spec.nodeName", "status.phase"])
    ///     .index("node", node_of)
    ///     .triggers(|pod, _| Ok(node_of(pod).map(|node| Key::new("", &node))));
    /// let controller = Controller::new("pod-counts").watch(pods).reconcile(count_pods);
    /// ```
    ///
    /// A path has dots between its names, and goes through a list without an index: `spec.containers.image`. A name
    /// may have dots of its own: `data.tls.crt`. A path that `K` lacks is refused at the start. The `apiVersion`, the
    /// `kind` and the `metadata` are always kept, except for the `last-applied-configuration` annotation.
    ///
    /// A controller sees each kind in one shape: its watches of a kind all keep every field that any of them does.
    ///
    /// Writing a trimmed object back would erase the rest of it, so [`replace`](crate::Context::replace) is refused
    /// for the kind, as is an [`apply`](crate::Context::apply) of an object that was read. Use
    /// [`patch`](crate::Context::patch), or [`ensure`](crate::Context::ensure), which reads the whole object from the
    /// API server. [`set_status`](crate::Context::set_status) and status handlers need all of `status` to be kept.
    pub fn keep(mut self, paths: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let keep = &mut self.draft.keep;
        let kept = keep.paths.get_or_insert_default();
        if K::metadata_api() {
            keep.problem = Some("a watch of `PartialObjectMeta` has no fields to keep; watch the full type".into());
        }
        for path in paths {
            let path = path.into();
            if let Err(problem) = field_path::check::<K>(&path) {
                keep.problem.get_or_insert(format!("cannot keep {path:?}: {problem}"));
            }
            kept.insert(path);
        }
        self
    }
}

impl<K: Object> Controller<K> {
    /// Keeps only these fields of the controller's own objects, such as `["spec.nodeName", "status"]`, besides their
    /// metadata. By default every field is kept. [`Watch::keep`] has the rules.
    pub fn keep(self, paths: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.edit_own(|watch| watch.keep(paths))
    }
}

impl WatchDraft {
    /// Gives the watches of one controller, or of the host service, the form that their caches keep.
    ///
    /// Those of one kind get the same fields. A read takes the newest state in any of their caches, so otherwise it
    /// would depend on a race which fields an object has.
    pub(crate) fn settle_fields(
        name: &str,
        shared: &Shared,
        own: Option<&mut Self>,
        others: &mut [Self],
    ) -> Result<(), StartError> {
        let clusters = own.as_ref().and_then(|own| own.clusters.clone()).unwrap_or_default();
        let mut watches = Vec::new();
        for (watch, is_own) in own.into_iter().map(|own| (own, true)).chain(others.iter_mut().map(|it| (it, false))) {
            if let Some(problem) = &watch.keep.problem {
                return Err(watch.misuse(name, problem));
            }
            if watch.form != Form::Metadata {
                let sources = watch.sources(name, shared, is_own, &clusters)?;
                watches.push((watch, sources));
            }
        }

        let mut forms = Vec::new();
        for (watch, sources) in &watches {
            let mut paths = BTreeSet::new();
            let mut whole = Vec::new();
            for (other, sources) in watches.iter().filter(|(other, _)| other.kind == watch.kind) {
                match &other.keep.paths {
                    Some(kept) => paths.extend(kept.iter().cloned()),
                    None => whole.extend(sources),
                }
            }
            forms.push(watch.form_beside(paths, &whole, sources).map_err(|problem| watch.misuse(name, problem))?);
        }
        for ((watch, _), form) in watches.into_iter().zip(forms) {
            watch.form = form;
        }
        Ok(())
    }

    /// The form of a watch of `sources`, given the paths that its kind's watches name, and those that name none.
    fn form_beside(
        &self,
        paths: BTreeSet<String>,
        whole: &[&Source],
        sources: &[Source],
    ) -> Result<Form, &'static str> {
        if whole.is_empty() {
            let fields = FieldSet::new(paths, self.form.has_managed_fields());
            if self.keep.needs_status && !fields.keeps("status") {
                return Err("a status handler needs all of the status; add \"status\" to `keep`");
            }
            return Ok(Form::Only(Arc::new(fields)));
        }
        if sources.iter().all(|source| whole.iter().any(|whole| selects_all_of(whole, source))) {
            return Ok(self.form.clone());
        }
        Err("one watch keeps some fields, and another all fields of other objects, but a kind is read in one shape; \
             give both a `keep`, and `fetch` the objects that are needed whole")
    }
}
