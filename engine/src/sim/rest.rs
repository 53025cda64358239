//! What the clusters hold at rest, and how that compares with a trial without faults.

use std::collections::{BTreeMap, BTreeSet};

use decklog_store::{Key, diff};
use jiff::Timestamp;
use serde_json::Value;

use super::{Problem, world::World};

/// The objects of each kind, without the values that no two trials share.
#[derive(Default)]
pub(super) struct Rest(BTreeMap<String, BTreeMap<Key, Value>>);

/// The kinds and fields that differ from seed to seed even without faults. An empty field stands for the names.
pub(super) type Generated = BTreeSet<(String, String)>;

struct Difference<'a> {
    kind: &'a str,
    /// Empty if the object is on one side only.
    field: String,
    detail: String,
}

impl Rest {
    pub(super) fn of(world: &World) -> Self {
        let mut rest = Self::default();
        if !world.scenario.end_checks.is_empty() {
            return rest;
        }
        for (kind, key, mut object) in objects(world).filter(|(kind, ..)| kind != "Event" && kind != "Lease") {
            let generation = object["metadata"]["generation"].take();
            if let Some(metadata) = object["metadata"].as_object_mut() {
                metadata.retain(|field, _| !matches!(&**field, "resourceVersion" | "managedFields"));
            }
            blank_out(&mut object, &generation);
            rest.0.entry(kind).or_default().insert(key, object);
        }
        rest
    }

    fn differences<'a>(&'a self, expected: &'a Self) -> Vec<Difference<'a>> {
        let mut found = Vec::new();
        for kind in self.0.keys().chain(expected.0.keys()).collect::<BTreeSet<_>>() {
            let [ours, theirs] = [self, expected].map(|rest| rest.0.get(kind));
            for key in ours.into_iter().chain(theirs).flat_map(BTreeMap::keys).collect::<BTreeSet<_>>() {
                let mut note =
                    |field, what: &str| found.push(Difference { kind, field, detail: format!("{kind} {key} {what}") });
                match [ours, theirs].map(|objects| objects?.get(key)) {
                    [Some(ours), Some(theirs)] if ours == theirs => {}
                    [Some(ours), Some(theirs)] => diff::fields(theirs, ours).into_iter().for_each(|change| {
                        let shown = if kind == "Secret" { change.field.clone() } else { change.to_string() };
                        note(change.field, &format!("differs in {shown}"));
                    }),
                    [Some(_), None] => note(String::new(), "is left over"),
                    [None, _] => note(String::new(), "is missing"),
                }
            }
        }
        found
    }

    fn count(&self, kind: &str) -> usize {
        self.0.get(kind).map_or(0, BTreeMap::len)
    }
}

/// What differs between two trials without faults.
pub(super) fn generated(one: &[Rest], other: &[Rest]) -> Generated {
    one.iter().zip(other).flat_map(|(one, other)| one.differences(other)).map(|it| (it.kind.into(), it.field)).collect()
}

/// Compares each rest with its like. `generated` is asked only if something differs.
pub(super) fn compare<'a>(
    rests: &[Rest],
    expected: &[Rest],
    ignored: &[(String, String)],
    generated: impl Fn() -> &'a Generated,
) -> Option<Problem> {
    // Faults may change how often a script settles, and then only the ends are alike.
    let compared = if rests.len() == expected.len() { rests.len() } else { 1 };
    let pairs = rests.iter().enumerate().rev().zip(expected.iter().rev()).take(compared).rev();
    pairs.into_iter().find_map(|((index, rest), expected)| {
        let is_ignored = |Difference { kind, field, .. }: &Difference| {
            let covers = |outer: &str| field.strip_prefix(outer).is_some_and(|inner| outer.is_empty() || inner.is_empty() || inner.starts_with(['.', '[']));
            ignored.iter().any(|(of, outer)| of == kind && covers(outer))
                // Objects with generated names can still be counted.
                || (generated().contains(&((*kind).into(), field.clone())) && (!field.is_empty() || rest.count(kind) == expected.count(kind)))
        };
        let differences = rest.differences(expected);
        let details: Vec<_> = differences.iter().filter(|it| !is_ignored(it)).take(5).map(|it| &*it.detail).collect();
        let detail = || format!("at rest {} of {}: {}", index + 1, rests.len(), details.join("; "));
        (!details.is_empty()).then(|| Problem::new("the state matches the trial without faults", detail()))
    })
}

/// An object that is stuck terminating, or whose owner is in no cluster.
pub(super) fn leftover(world: &World) -> Option<Problem> {
    let objects: Vec<_> = objects(world).collect();
    let uids: BTreeSet<_> = objects.iter().flat_map(|(.., object)| object["metadata"]["uid"].as_str()).collect();
    objects.iter().find_map(|(kind, key, object)| {
        let metadata = &object["metadata"];
        if !metadata["deletionTimestamp"].is_null() {
            let detail = format!("{kind} {key} is held by {}", metadata["finalizers"]);
            return Some(Problem::new("nothing is stuck terminating", detail));
        }
        let mut owners = metadata["ownerReferences"].as_array().into_iter().flatten();
        let gone = owners.find(|owner| !uids.contains(owner["uid"].as_str().unwrap_or_default()))?;
        Some(Problem::new("nothing is orphaned", format!("{kind} {key} has outlived its owner {}", gone["name"])))
    })
}

fn objects(world: &World) -> impl Iterator<Item = (String, Key, Value)> {
    world.members().into_iter().flat_map(|member| {
        member.cluster.objects().into_iter().map(move |object| {
            let field = |name: &str| object["metadata"][name].as_str().unwrap_or_default();
            let key = Key::at(&member.name, field("namespace"), field("name"));
            (object["kind"].as_str().unwrap_or_default().to_owned(), key, object)
        })
    })
}

/// Of an observed generation, only whether it is the current one counts.
fn blank_out(value: &mut Value, generation: &Value) {
    match value {
        Value::Object(members) => members.iter_mut().for_each(|(name, member)| match &**name {
            "uid" | "clusterIP" | "clusterIPs" | "nodePort" => *member = Value::Null,
            "observedGeneration" => *member = if member == generation { "current" } else { "outdated" }.into(),
            _ => blank_out(member, generation),
        }),
        Value::Array(elements) => elements.iter_mut().for_each(|element| blank_out(element, generation)),
        Value::String(text) if text.ends_with('Z') && text.parse::<Timestamp>().is_ok() => *text = "a time".into(),
        _ => {}
    }
}
