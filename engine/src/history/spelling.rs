//! Kinds as kubectl spells them: `deploy`, `deployment`, `deployments.apps` or `deployments.v1.apps`.

use decklog_store::Kind;

/// For reading a journal, which has no server to ask.
const SHORT_NAMES: [(&str, &str); 20] = [
    ("cj", "cronjobs"),
    ("cm", "configmaps"),
    ("crd", "customresourcedefinitions"),
    ("crds", "customresourcedefinitions"),
    ("deploy", "deployments"),
    ("ds", "daemonsets"),
    ("ep", "endpoints"),
    ("ev", "events"),
    ("hpa", "horizontalpodautoscalers"),
    ("ing", "ingresses"),
    ("no", "nodes"),
    ("ns", "namespaces"),
    ("pdb", "poddisruptionbudgets"),
    ("po", "pods"),
    ("pv", "persistentvolumes"),
    ("pvc", "persistentvolumeclaims"),
    ("rs", "replicasets"),
    ("sa", "serviceaccounts"),
    ("sts", "statefulsets"),
    ("svc", "services"),
];

/// Whether `spelling` names a kind that also goes by `aliases`.
pub(crate) fn spells(spelling: &str, kind: &Kind, aliases: &[String]) -> bool {
    let (name, qualifier) = spelling.split_once('.').unwrap_or((spelling, ""));
    let short_names = SHORT_NAMES.iter().filter(|(_, plural)| *plural == kind.plural()).map(|(short, _)| *short);
    let mut names =
        [kind.plural(), kind.name()].into_iter().chain(short_names).chain(aliases.iter().map(String::as_str));
    let with_version = qualifier.strip_prefix(kind.version()).map(|group| group.trim_start_matches('.'));
    names.any(|known| known.eq_ignore_ascii_case(name))
        && (qualifier.is_empty() || qualifier == kind.group() || with_version == Some(kind.group()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kubectls_spellings_are_understood() {
        let deployments = Kind::namespaced("apps/v1", "Deployment", "deployments");
        for spelling in ["deploy", "Deployment", "deployments", "deploy.apps", "deployments.v1.apps"] {
            assert!(spells(spelling, &deployments, &[]), "{spelling}");
        }
        for spelling in ["dep", "deployments.batch", "deployments.v2.apps", "po"] {
            assert!(!spells(spelling, &deployments, &[]), "{spelling}");
        }
    }
}
