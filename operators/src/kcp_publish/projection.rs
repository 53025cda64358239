//! From a CRD and a PublishedResource to the schema that kcp gets.

use std::collections::BTreeSet;

use serde_json::json;
use sha1::{Digest, Sha1};

use super::{
    api::{APIResourceSchema, Projection, PublishedResourceSpec, SchemaSpec, Source, Version, given},
    names::{DOMAIN, KIND, VERSION, WORD},
};

/// The schema, named after its content, or what is wrong with the PublishedResource.
pub(super) fn project(crd: &SchemaSpec, published: &PublishedResourceSpec) -> Result<APIResourceSchema, String> {
    let mut spec = SchemaSpec { conversion: None, ..crd.clone() };
    let projection = published.projection.clone().unwrap_or_default();
    keep_versions(&mut spec.versions, &published.resource)?;
    rename_versions(&mut spec.versions, &projection)?;
    rename(&mut spec, &projection)?;

    let mut canonical = json!(spec);
    canonical.sort_all_objects();
    let hash = hex::encode(&Sha1::digest(canonical.to_string())[..4]);
    let name = format!("v{hash}.{}.{}", spec.names.plural, spec.group);

    spec.versions.iter_mut().for_each(|version| version.schema = version.schema["openAPIV3Schema"].take());
    spec.conversion = (spec.versions.len() > 1).then(|| json!({"strategy": "None"}));
    Ok(APIResourceSchema::new(&name, spec))
}

/// The plural and the group in a schema's name.
pub(super) fn resource_of(schema: &str) -> (&str, &str) {
    let resource = schema.split_once('.').map_or("", |(_, resource)| resource);
    resource.split_once('.').unwrap_or((resource, ""))
}

fn keep_versions(versions: &mut Vec<Version>, source: &Source) -> Result<(), String> {
    let wanted: Vec<_> = source.versions.iter().map(String::as_str).chain(given(&source.version)).collect();
    if given(&source.version).is_some() && !source.versions.is_empty() {
        return Err("resource.version and resource.versions are both set; keep only versions".into());
    }
    if let Some(unknown) = wanted.iter().find(|name| !versions.iter().any(|version| version.name == **name)) {
        return Err(format!("the CRD has no version {unknown:?}"));
    }
    versions.retain(|version| wanted.is_empty() || wanted.contains(&version.name.as_str()));
    let has_storage = versions.iter().any(|version| version.storage);
    let last_served = versions.iter_mut().rfind(|version| version.served);
    last_served.ok_or("none of the published versions is served")?.storage |= !has_storage;
    Ok(())
}

fn rename_versions(versions: &mut [Version], projection: &Projection) -> Result<(), String> {
    match (given(&projection.version), &mut *versions) {
        (None, _) => {}
        (Some(name), [only]) if projection.versions.is_empty() => only.name = name.into(),
        _ => return Err("projection.version needs a single published version and no projection.versions".into()),
    }
    let mut taken = BTreeSet::new();
    for version in versions.iter_mut() {
        if let Some(name) = projection.versions.get(&version.name).filter(|name| !name.is_empty()) {
            version.name.clone_from(name);
        }
        VERSION.check("the version", &version.name)?;
        if !taken.insert(version.name.clone()) {
            return Err(format!("projection.versions leaves two versions named {:?}", version.name));
        }
    }
    versions.sort_by_cached_key(|version| kube::core::Version::parse(&version.name).priority());
    Ok(())
}

fn rename(spec: &mut SchemaSpec, projection: &Projection) -> Result<(), String> {
    let names = &mut spec.names;
    if let Some(group) = given(&projection.group) {
        DOMAIN.check("projection.group", group)?;
        spec.group = group.into();
    }
    if let Some(kind) = given(&projection.kind) {
        KIND.check("projection.kind", kind)?;
        let singular = kind.to_lowercase();
        (names.kind, names.list_kind) = (kind.into(), Some(format!("{kind}List")));
        (names.plural, names.singular) = (format!("{singular}s"), Some(singular));
    }
    if let Some(plural) = given(&projection.plural) {
        WORD.check("projection.plural", plural)?;
        names.plural = plural.into();
    }
    spec.scope = projection.scope.unwrap_or(spec.scope);
    for (field, words, projected) in [
        ("projection.shortNames", &mut names.short_names, &projection.short_names),
        ("projection.categories", &mut names.categories, &projection.categories),
    ] {
        if let Some(projected) = projected {
            projected.iter().try_for_each(|word| WORD.check(field, word))?;
            *words = Some(projected.clone()).filter(|words| !words.is_empty());
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use kube::ResourceExt;
    use serde_json::{Value, from_value};

    use super::*;

    fn crd() -> Value {
        let version = |name: &str, served: bool, storage: bool| {
            let schema = json!({"openAPIV3Schema": {"type": "object", "description": name, "maxProperties": 9}});
            json!({"name": name, "served": served, "storage": storage, "schema": schema, "subresources": {"status": {}}})
        };
        json!({
            "group": "example.com",
            "scope": "Namespaced",
            "names": {"kind": "Oven", "plural": "ovens", "shortNames": ["ov"], "categories": ["kitchen"]},
            "conversion": {"strategy": "Webhook"},
            "versions": [
                version("v1", true, true),
                version("v1alpha1", true, false),
                version("v1beta1", true, false),
                version("v2", false, false),
            ],
        })
    }

    fn projected(crd: Value, mut source: Value, projection: Value) -> Result<APIResourceSchema, String> {
        (source["apiGroup"], source["kind"]) = (json!("example.com"), json!("Oven"));
        project(&from_value(crd).unwrap(), &from_value(json!({"resource": source, "projection": projection})).unwrap())
    }

    fn versions(source: Value, projection: Value) -> Vec<String> {
        let versions = projected(crd(), source, projection).unwrap().spec.versions;
        versions.iter().map(|it| format!("{}{}", it.name, if it.storage { "*" } else { "" })).collect()
    }

    #[test]
    fn versions_are_kept_promoted_renamed_and_sorted() {
        assert_eq!(versions(json!({}), json!({})), ["v1alpha1", "v1beta1", "v1*", "v2"]);
        assert_eq!(
            versions(json!({"versions": ["v2", "v1beta1", "v1alpha1"]}), json!({})),
            ["v1alpha1", "v1beta1*", "v2"]
        );
        assert_eq!(versions(json!({"version": "v1alpha1"}), json!({"version": "v3"})), ["v3*"]);
        let swap = json!({"versions": {"v1": "v10", "v1beta1": "v1", "v2": ""}});
        assert_eq!(versions(json!({}), swap), ["v1alpha1", "v1", "v2", "v10*"]);
    }

    #[test]
    fn schemas_are_bare_and_only_several_versions_need_a_conversion() {
        let one = json!(projected(crd(), json!({"version": "v1"}), json!({})).unwrap().spec);
        let schema = json!({"type": "object", "description": "v1", "maxProperties": 9});
        let version =
            json!({"name": "v1", "served": true, "storage": true, "schema": schema, "subresources": {"status": {}}});
        assert_eq!((&one["versions"], one.get("conversion")), (&json!([version]), None));
        assert_eq!(projected(crd(), json!({}), json!({})).unwrap().spec.conversion, Some(json!({"strategy": "None"})));
    }

    #[test]
    fn a_kind_resets_the_other_names_and_an_empty_list_clears() {
        let projection =
            json!({"kind": "Stove", "group": "a.example", "scope": "Cluster", "shortNames": [], "plural": ""});
        let schema = projected(crd(), json!({}), projection).unwrap();
        assert_eq!(resource_of(&schema.name_any()), ("stoves", "a.example"));
        assert_eq!(json!(schema.spec.scope), "Cluster");
        assert_eq!(
            json!(schema.spec.names),
            json!({"kind": "Stove", "listKind": "StoveList", "singular": "stove", "plural": "stoves", "categories": ["kitchen"]})
        );
        let schema = projected(crd(), json!({}), json!({"kind": "Bakery", "plural": "bakeries"})).unwrap();
        assert_eq!(schema.spec.names.plural, "bakeries");
    }

    #[test]
    fn the_name_follows_the_published_content_alone() {
        let name = |crd| projected(crd, json!({"version": "v1"}), json!({})).unwrap().name_any();
        // The first digits of `sha1sum` over the spec with its keys in order and no spaces.
        assert_eq!(name(crd()), "vc9af4549.ovens.example.com");
        let mut other = crd();
        (other["conversion"], other["versions"][1]["served"]) = (json!({"strategy": "None"}), json!(false));
        assert_eq!(name(other.clone()), name(crd()));
        other["versions"][0]["schema"]["openAPIV3Schema"]["maxProperties"] = json!(10);
        assert_ne!(name(other), name(crd()));
    }

    #[test]
    fn mistakes_are_refused_with_their_cause() {
        for (source, projection, cause) in [
            (json!({}), json!({"plural": "Ovens"}), "projection.plural \"Ovens\" is not a lowercase name"),
            (json!({}), json!({"group": "Example.com"}), "projection.group"),
            (json!({}), json!({"kind": "Big Oven"}), "projection.kind"),
            (json!({}), json!({"shortNames": ["O"]}), "projection.shortNames"),
            (json!({}), json!({"versions": {"v1": "v2"}}), "two versions named \"v2\""),
            (json!({}), json!({"versions": {"v1": "one"}}), "the version \"one\""),
            (json!({}), json!({"version": "v3"}), "a single published version"),
            (json!({"version": "v1", "versions": ["v1"]}), json!({}), "both set"),
            (json!({"versions": ["v1", "v9"]}), json!({}), "no version \"v9\""),
            (json!({"versions": ["v2"]}), json!({}), "is served"),
        ] {
            let error = projected(crd(), source, projection).unwrap_err();
            assert!(error.contains(cause), "{error}");
        }
    }
}
