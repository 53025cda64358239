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
fn an_object_that_left_a_selector_during_the_first_list_stays_out() {
    let mut cache = Cache::new(1, "".into(), Arc::new(pods()));
    offer(&mut cache, 3, Overlay::Absent(Tombstone { uid: None, version: "5".into() }));
    cache.observe(4, &pod("a", "u", 2), false, Via::Sync);
    cache.confirm(5, 2, "4", &Binding::default());
    assert_eq!(visible(&cache), None);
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

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn numbers_agree_with_a_plain_set(steps in prop::collection::vec((any::<bool>(), -12..12i128), 0..80)) {
        let (mut numbers, mut plain) = (Numbers::default(), std::collections::BTreeSet::new());
        // These lie at both ends of the type.
        for (adds, number) in steps.into_iter().map(|(adds, number)| (adds, number.cast_unsigned())) {
            if adds {
                numbers.insert(number);
                plain.insert(number);
            } else {
                numbers.remove(number);
                plain.remove(&number);
            }
            let ranges = Vec::from_iter(numbers.ranges());
            prop_assert!(ranges.iter().cloned().flatten().eq(plain.iter().copied()));
            prop_assert!(ranges.windows(2).all(|pair| pair[0].end() + 1 < *pair[1].start()), "{ranges:?}");
            prop_assert_eq!(numbers.len(), plain.len());
            let mut within = number..=number.saturating_add(3);
            prop_assert_eq!(numbers.first_free(within.clone()), within.find(|it| !plain.contains(it)));
        }
    }
}

#[test]
fn a_number_is_held_until_its_last_holder_goes_in_whichever_view_is_asked_for() {
    let tens = |object: &Object| vec![("pool".into(), object.version().0.parse::<u128>().unwrap() / 10)];
    let mut index = NumberIndex::default();
    let mut held = |caches: &[&Cache]| Vec::from_iter(index.find(caches, &tens, "pool").ranges().flatten());

    let mut cache = synced_at("1");
    for (name, version) in [("a", 10), ("b", 11), ("c", 20)] {
        cache.observe(3, &pod(name, "u", version), false, Via::Watch);
    }
    let earlier = cache.clone();
    assert_eq!(held(&[&cache]), [1, 2]);
    offer(&mut cache, 4, Overlay::Present(pod("a", "u", 40)));
    assert_eq!(held(&[&cache]), [1, 2, 4]);
    cache.observe(5, &pod("b", "u", 21), true, Via::Watch);
    assert_eq!(held(&[&cache]), [2, 4]);
    assert_eq!(held(&[&earlier]), [1, 2]);

    let mut overlapping = Cache::new(9, "".into(), Arc::new(pods()));
    overlapping.observe(10, &pod("c", "u", 70), false, Via::Watch);
    assert_eq!(held(&[&earlier, &overlapping]), [1, 7]);
    assert_eq!(held(&[&earlier]), [1, 2]);
}
