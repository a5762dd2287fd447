use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::net::IpAddr;

use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

fn spell(key: &(impl Serialize + ?Sized)) -> Result<String, Error> {
    let mut out = Vec::new();
    write(key, &mut out)?;
    Ok(String::from_utf8(out).unwrap())
}

#[derive(Clone, Debug, PartialEq, Serialize)]
enum Part {
    Nobody,
    #[serde(rename = "Text:a")]
    Oddly,
    Text(String),
    Number(i8),
    Blob(Vec<u8>),
    Maybe(Option<Option<String>>),
    List(Vec<Part>),
    Pair(Box<Part>, Box<Part>),
    Sparse {
        #[serde(skip_serializing_if = "Option::is_none")]
        left: Option<Box<Part>>,
        #[serde(skip_serializing_if = "String::is_empty")]
        right: String,
    },
}

#[test]
fn text_is_itself_and_a_number_is_its_digits() {
    #[derive(Serialize)]
    struct TokenId(&'static str);

    assert_eq!(spell("a:{b}%").unwrap(), "a:{b}%");
    assert_eq!(spell(&TokenId("a:b")).unwrap(), "a:b");
    assert_eq!(spell(&-42).unwrap(), "-42");
    assert_eq!(spell(&u128::MAX).unwrap(), u128::MAX.to_string());
    assert_eq!(spell(&"::1".parse::<IpAddr>().unwrap()).unwrap(), "::1");
}

#[test]
fn bytes_are_themselves_in_each_of_their_types() {
    assert_eq!(spell(&b"a:b".to_vec()).unwrap(), "a:b");
    assert_eq!(spell(&b"a:b"[..]).unwrap(), "a:b");
    assert_eq!(spell(&Bytes::from("a:b")).unwrap(), "a:b");
    assert_eq!(spell(&(b"a:b".to_vec(), 7_u8)).unwrap(), "a%3Ab:7");
}

#[test]
fn fields_are_joined_by_colons_and_escaped() {
    #[derive(Serialize)]
    struct ConsentKey {
        client: &'static str,
        id: u64,
    }

    assert_eq!(spell(&ConsentKey { client: "acme", id: 7 }).unwrap(), "acme:7");
    assert_eq!(spell(&("a:b", "{100%}")).unwrap(), "a%3Ab:%7B100%25%7D");
    assert_eq!(
        spell(&(Part::Nobody, Part::Number(7), Some(true))).unwrap(),
        "Nobody:Number:7:Some:true"
    );
    assert_eq!(spell(&vec!["a", "b"]).unwrap(), "2:a:b");
    assert_eq!(spell(&BTreeSet::from(["b", "a"])).unwrap(), "2:a:b");
}

#[test]
fn what_could_encode_equal_keys_differently_is_refused() {
    for (refused, cause) in [
        (spell(&("a", 0.0)), "a float"),
        (spell(&BTreeMap::from([(1, 2)])), "a map"),
        (spell(&("a", HashSet::from([1, 2]))), "no fixed order"),
    ] {
        assert!(matches!(refused, Err(Error::Invalid(message)) if message.contains(cause)));
    }
}

#[test]
fn a_key_over_the_limit_is_refused_with_both_sizes() {
    let length = |key: String| with_identity::<String, _>("c", &key, <[u8]>::len);
    assert_eq!(length("k".repeat(MAX_KEY - 2)), Ok(MAX_KEY));
    assert_eq!(
        length("k".repeat(MAX_KEY - 1)),
        Err(Error::KeyTooLarge { size: 65_537, limit: 65_536 })
    );
}

/// Made of the pieces that the encoding itself uses, so that a flaw in it gives a collision.
fn awkward_text() -> impl Strategy<Value = String> + Clone {
    let pieces = ["a", ":", "%", "%3A", "0", "1", "None", "Nobody"];
    vec(proptest::sample::select(pieces.to_vec()), 0..3).prop_map(|pieces| pieces.concat())
}

fn part() -> impl Strategy<Value = Part> {
    let leaf = prop_oneof![
        Just(Part::Nobody),
        Just(Part::Oddly),
        awkward_text().prop_map(Part::Text),
        (-1..2_i8).prop_map(Part::Number),
        awkward_text().prop_map(|text| Part::Blob(text.into())),
        option::of(option::of(awkward_text())).prop_map(Part::Maybe),
    ];
    leaf.prop_recursive(2, 4, 2, |part| {
        let boxed = part.clone().prop_map(Box::new);
        prop_oneof![
            vec(part, 0..3).prop_map(Part::List),
            (boxed.clone(), boxed.clone()).prop_map(|(a, b)| Part::Pair(a, b)),
            (option::of(boxed), awkward_text())
                .prop_map(|(left, right)| Part::Sparse { left, right }),
        ]
    })
}

fn assert_no_two_encode_alike<K: Serialize + PartialEq + fmt::Debug>(keys: &[K]) {
    let mut seen = HashMap::new();
    for key in keys {
        assert_eq!(*seen.entry(spell(key).unwrap()).or_insert(key), key);
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 8,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn different_tuples_never_encode_alike(keys in vec((awkward_text(), awkward_text()), 2_000)) {
        assert_no_two_encode_alike(&keys);
    }

    #[test]
    fn different_lists_never_encode_alike(keys in vec(vec(vec(awkward_text(), 0..3), 0..3), 2_000)) {
        assert_no_two_encode_alike(&keys);
    }

    #[test]
    fn different_enums_never_encode_alike(keys in vec((part(), awkward_text()), 2_000)) {
        assert_no_two_encode_alike(&keys);
    }
}
