//! The conditions in which a terminating namespace says what it is waiting for.

use std::collections::BTreeMap;

use serde_json::json;

use crate::{json::Json, state::State, store::Id};

/// The type of each condition, and its reason and message when all is well.
const CLEAR: [[&str; 3]; 5] = [
    ["NamespaceDeletionDiscoveryFailure", "ResourcesDiscovered", "All resources successfully discovered"],
    ["NamespaceDeletionGroupVersionParsingFailure", "ParsedGroupVersions", "All legacy kube types successfully parsed"],
    [
        "NamespaceDeletionContentFailure",
        "ContentDeleted",
        "All content successfully deleted, may be waiting on finalization",
    ],
    ["NamespaceContentRemaining", "ContentRemoved", "All content successfully removed"],
    ["NamespaceFinalizersRemaining", "ContentHasNoFinalizers", "All content-preserving finalizers finished"],
];

impl State {
    /// This counts everything in the namespace, so it is done only when deletion starts and when it ends.
    pub(super) fn report_remains(&mut self, namespace: &Id) {
        let (mut resources, mut finalizers) = (BTreeMap::new(), BTreeMap::new());
        for id in self.contents(namespace) {
            for finalizer in self.store.get(&id).into_iter().flat_map(|object| object.meta("finalizers").strings()) {
                *finalizers.entry(format!("{finalizer} in")).or_insert(0) += 1;
            }
            let core_group = if id.resource.contains('.') { "" } else { "." };
            *resources.entry(format!("{}{core_group} has", id.resource)).or_insert(0) += 1;
        }

        let now = self.now().to_string();
        let mut conditions = CLEAR.map(|[name, reason, message]| {
            json!({"type": name, "status": "False", "reason": reason, "message": message, "lastTransitionTime": now})
        });
        let remains = [
            (resources, "SomeResourcesRemain", "Some resources are remaining"),
            (finalizers, "SomeFinalizersRemain", "Some content in the namespace has finalizers remaining"),
        ];
        for (condition, (counts, reason, lead)) in conditions[3..].iter_mut().zip(remains) {
            let counts: Vec<_> =
                counts.iter().map(|(what, count)| format!("{what} {count} resource instances")).collect();
            if !counts.is_empty() {
                condition["status"] = "True".into();
                condition["reason"] = reason.into();
                condition["message"] = format!("{lead}: {}", counts.join(", ")).into();
            }
        }
        self.edit(namespace, true, |value| value["status"]["conditions"] = conditions.into());
    }
}
