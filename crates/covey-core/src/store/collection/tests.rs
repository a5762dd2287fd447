use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;

use super::*;
use crate::protocol::collection::leading_word;

type Model = BTreeMap<Vec<u8>, Vec<u8>>;

/// Grows for a while and then shrinks, with names that share their first bytes, few scores, and now
/// and then a large element.
fn edit_both(rng: &mut Rng, growing: bool, collection: &mut Collection, model: &mut Model) {
    let number = rng.u16(..6000);
    let mut name =
        format!("{}{number}", if number.is_multiple_of(3) { "the same start" } else { "" });
    if number.is_multiple_of(500) {
        name += &"x".repeat(3000);
    }
    let len = if collection.kind == Kind::SortedSet { 1 } else { rng.usize(..30) };
    let value = (rng.u8(..20) < if growing { 16 } else { 1 }).then(|| vec![rng.u8(1..9); len]);
    collection.edit(name.as_bytes(), value.as_deref());
    match value {
        Some(value) => model.insert(name.into(), value),
        None => model.remove(name.as_bytes()),
    };
}

fn check(collection: &Collection, model: &Model) {
    let mut expected = Vec::from_iter(model.iter().map(|(name, value)| (&name[..], &value[..])));
    let mut found = Vec::from_iter(collection.all());
    let all = 0..collection.len();
    assert!(collection.range_back(all).eq(found.iter().rev().copied()));
    assert_eq!(collection.at(found.len() / 2), found.get(found.len() / 2).copied());
    match collection.kind {
        Kind::Hash | Kind::Set => found.sort(),
        Kind::SortedSet => expected.sort_by_key(|&(name, value)| (value, name)),
        Kind::List => {}
    }
    assert!(found == expected);
    let bytes = expected.iter().map(|(name, value)| name.len() + value.len()).sum();
    assert_eq!(collection.size, Size { len: expected.len(), bytes });
    for (rank, &(name, value)) in expected.iter().enumerate() {
        assert_eq!(collection.get(name), Some(value));
        if collection.kind == Kind::SortedSet {
            assert_eq!(collection.rank_of((leading_word(value), name)), rank);
        }
    }
}

#[test]
fn every_kind_behaves_like_a_map_and_no_edit_reaches_a_clone() {
    for kind in Kind::ALL {
        let (rng, mut collection, mut model) =
            (&mut Rng::with_seed(1), Collection::new(kind), Model::new());
        for round in 0..40 {
            let before = (collection.clone(), model.clone());
            for _ in 0..if round < 5 { 40 } else { 1000 } {
                edit_both(rng, round < 15, &mut collection, &mut model);
            }
            check(&collection, &model);
            check(&before.0, &before.1);
        }
        model.keys().skip(1).for_each(|name| collection.edit(name, None));
        assert_eq!(collection.len(), 1);
        assert!(collection.tree.only_leaf().is_some() && collection.by_name.is_none());
    }
}

#[test]
fn a_scan_shows_each_element_that_stays_while_the_others_come_and_go() {
    for (seed, kind) in (0..).zip(Kind::ALL.repeat(2)) {
        let (rng, mut collection, mut model) =
            (&mut Rng::with_seed(seed), Collection::new(kind), Model::new());
        (0..4000).for_each(|_| edit_both(rng, true, &mut collection, &mut model));
        let (mut unseen, mut cursor, mut pages) =
            (BTreeSet::from_iter(model.keys().cloned()), 0, 0);
        while pages == 0 || cursor != 0 {
            cursor = collection.scan(cursor, |(name, _)| {
                unseen.remove(name);
                false
            });
            (0..30).for_each(|_| edit_both(rng, seed < 4, &mut collection, &mut model));
            unseen.retain(|name| model.contains_key(name));
            pages += 1;
        }
        assert!(
            unseen.is_empty() && pages > 20,
            "{kind:?}: {} unseen, {pages} pages",
            unseen.len()
        );
    }
}

#[test]
fn a_small_hash_is_packed_and_keeps_the_order_of_its_fields() {
    let (mut hash, names) = (Collection::new(Kind::Hash), ["one", "two", "three", "four"]);
    names.iter().for_each(|name| hash.edit(name.as_bytes(), Some(b"old")));
    hash.edit(b"two", Some(b"new"));
    let hash = Collection::unpack(Kind::Hash, hash.packed().unwrap());
    assert!(hash.all().map(|(name, _)| name).eq(names.map(str::as_bytes)));
}
