use proptest::prelude::*;

use super::*;
use crate::samples::{pod, pods, seeded};

fn synced_at(version: &str) -> Cache {
    let mut cache = Cache::new(1, "".into(), Arc::new(pods()));
    cache.confirm(2, 1, version, &Binding::default());
    cache
}

fn key() -> Key {
    Key::new("shop", "a")
}

fn offer(cache: &mut Cache, position: Position, overlay: Overlay) {
    if cache.needs(&key(), &overlay) {
        cache.place(position, &key(), &overlay);
    }
}

fn deleted(uid: &str, version: &str) -> Overlay {
    Overlay::Absent(Tombstone { uid: Some(uid.into()), version: version.into() })
}

fn visible(cache: &Cache) -> Option<&str> {
    cache.get(&key()).map(|object| object.version().0)
}

#[test]
fn a_lagging_watch_never_takes_a_reader_back() {
    let mut cache = synced_at("1");
    offer(&mut cache, 3, Overlay::Present(pod("a", "u", 3)));
    offer(&mut cache, 4, Overlay::Present(pod("a", "u", 2)));
    cache.observe(5, &pod("a", "u", 2), false, Via::Watch);
    assert_eq!(visible(&cache), Some("3"));
    cache.observe(6, &pod("a", "u", 3), false, Via::Watch);
    assert!(cache.slot(&key()).unwrap().overlay().is_none());
}

#[test]
fn a_late_response_does_not_revive_a_deleted_object() {
    let mut cache = synced_at("1");
    cache.observe(3, &pod("a", "u", 2), false, Via::Watch);
    cache.observe(4, &pod("a", "u", 3), true, Via::Watch);
    offer(&mut cache, 5, Overlay::Present(pod("a", "u", 2)));
    offer(&mut cache, 6, deleted("u", "2"));
    assert_eq!(cache.slots().len(), 0);
}

#[test]
fn a_tombstone_hides_every_earlier_object_of_that_name() {
    let mut cache = synced_at("1");
    offer(&mut cache, 3, Overlay::Present(pod("a", "second", 4)));
    offer(&mut cache, 4, deleted("second", "4"));
    for (uid, version, removed) in [("first", 2, false), ("first", 3, true), ("second", 5, false), ("second", 6, true)]
    {
        cache.observe(version + 3, &pod("a", uid, version), removed, Via::Watch);
        assert_eq!(visible(&cache), None);
    }
    assert_eq!(cache.slots().len(), 0);
}

#[test]
fn a_list_overrides_only_what_was_known_before_it_began() {
    for (began, expected) in [(3, "2"), (2, "9")] {
        let mut cache = synced_at("5");
        offer(&mut cache, 3, Overlay::Present(pod("a", "u", 9)));
        cache.observe(4, &pod("a", "u", 2), false, Via::Sync);
        cache.confirm(5, began, "2", &Binding::default());
        assert_eq!(visible(&cache), Some(expected));
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn an_index_agrees_with_a_scan_of_any_view(
        steps in prop::collection::vec((0..300_u32, 0..4_u8), 1..500),
        visits in prop::collection::vec(any::<prop::sample::Index>(), 20),
    ) {
        let mut cache = synced_at("0");
        let mut views = Vec::new();
        for (position, (name, action)) in (1..).zip(steps) {
            let object = pod(&name.to_string(), "u", position);
            match action {
                0 => cache.place(position, object.key(), &Overlay::Present(object.clone())),
                _ => cache.observe(position, &object, action == 1, Via::Watch),
            }
            views.push(cache.clone());
        }
        let last_digit = |object: &Object| vec![object.version().0.chars().last().unwrap().to_string()];
        let mut index = Index::default();
        for view in visits.iter().map(|visit| visit.get(&views)) {
            let scanned: Vec<_> = view.list(None).filter(|object| last_digit(object) == ["7"]).collect();
            prop_assert_eq!(format!("{:?}", index.find(view, &last_digit, "7")), format!("{scanned:?}"));
        }
    }
}
