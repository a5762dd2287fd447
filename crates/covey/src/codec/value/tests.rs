use std::collections::BTreeMap;
use std::fmt::Debug;
use std::net::IpAddr;

use serde::Deserialize;

use super::*;

fn encode<V: Value>(value: &V) -> Result<Bytes, Error> {
    AsValue::<V>::encode(value)
}

/// Checks that `value` comes back, and returns what was stored.
fn stored<V: Value + PartialEq + Debug>(value: V) -> Bytes {
    let stored = encode(&value).unwrap();
    assert_eq!(decode::<V>(stored.clone()), Ok(value));
    stored
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Consent {
    client: String,
    id: u32,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
enum Chain {
    End,
    Link(Box<Chain>),
}

#[test]
fn text_and_bytes_are_stored_as_they_are_and_integers_as_digits() {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Token(String);

    assert_eq!(stored(String::from("a:é")), "a:é");
    assert_eq!(stored(Arc::<str>::from("")), "");
    assert_eq!(stored(Token("t".into())), "t");
    assert_eq!(stored(vec![0_u8, 255]), &[0, 255][..]);
    assert_eq!(stored(Box::<[u8]>::from([255])), &[255][..]);
    assert_eq!(stored(Arc::<[u8]>::from([255])), &[255][..]);
    assert_eq!(stored(-42_i64), "-42");
    assert_eq!(stored(u128::MAX), u128::MAX.to_string());
}

#[test]
fn shared_bytes_are_not_copied_and_text_takes_over_an_unshared_buffer() {
    let unshared = Bytes::copy_from_slice(b"text");
    let address = unshared.as_ptr();
    let text: String = decode(unshared).unwrap();
    assert_eq!(text.as_ptr(), address);

    let value = Bytes::from(vec![7; 100]);
    assert_eq!(decode::<Bytes>(encode(&value).unwrap()).unwrap().as_ptr(), value.as_ptr());
}

#[test]
fn a_struct_is_stored_with_its_field_names_so_it_can_gain_and_reorder_fields() {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Later {
        id: u32,
        scope: Option<String>,
        client: String,
    }
    let earlier = || Consent { client: "a".into(), id: 7 };

    assert_eq!(stored(earlier()), &b"\x82\xa6client\xa1a\xa2id\x07"[..]);
    assert_eq!(decode(stored(earlier())), Ok(Later { id: 7, scope: None, client: "a".into() }));
    let later = Later { id: 7, scope: Some("all".into()), client: "a".into() };
    assert_eq!(decode(stored(later)), Ok(earlier()));
}

#[test]
fn a_type_that_can_be_several_things_comes_back_as_the_one_that_it_was() {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    #[serde(untagged)]
    enum Loose {
        Number(u8),
        Host { address: IpAddr },
        Text(String),
    }

    assert_ne!(stored(Loose::Number(1)), stored(Loose::Text("1".into())));
    assert_ne!(stored(None::<String>), stored(Some(String::new())));
    stored(Loose::Host { address: [127, 0, 0, 1].into() });
    stored((1.5, true, (), vec![300_u16], BTreeMap::from([(1, 'x')])));
}

#[test]
fn what_is_not_exactly_one_value_of_the_type_does_not_decode() {
    let whole = stored(Consent { client: "a".into(), id: 7 });
    assert!(decode::<Consent>(whole.slice(..whole.len() - 1)).is_err());
    assert!(decode::<Consent>([&whole[..], b"x"].concat().into()).unwrap_err().contains("after"));
    assert!(decode::<String>(Bytes::from_static(b"\xff")).is_err());
    assert!(decode::<u8>(Bytes::from("256")).is_err());
    assert!(decode::<f64>(Bytes::from("12")).is_err());
}

#[test]
fn a_value_that_nests_too_deeply_is_neither_stored_nor_read() {
    let chain = |links| (0..links).fold(Chain::End, |chain, _| Chain::Link(Box::new(chain)));
    stored(chain(128));
    stored((0..200).map(|_| chain(1)).collect::<Vec<_>>());
    assert!(encode(&chain(129)).unwrap_err().to_string().contains("128 levels"));

    let hostile = Bytes::from(b"\x81\xa4Link".repeat(1_000_000));
    assert!(decode::<Chain>(hostile).unwrap_err().contains("128 levels"));
}
