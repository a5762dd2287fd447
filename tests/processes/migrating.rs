//! The commands that `docs/migrating.md` says a rule engine sends.

use covey_tests::processes::{Answer, Processes};

#[test]
fn a_map_and_a_string_are_one_entry_with_a_lifetime_and_any_bytes() {
    let cluster = Processes::start_with(crate::COVEY, 2, "caches.rates.ttl = '1h'");
    let (mut here, mut there) = (cluster.redis(0), cluster.redis(1));
    let seconds_left = || match cluster.redis(0).call(&["TTL", "rates:eur"]).unwrap() {
        Answer::Value(digits) => String::from_utf8(digits).unwrap().parse::<u32>().unwrap(),
        other => panic!("{other:?}"),
    };

    let packed = b"\x02bid\x00\xff\r\nask\x00\x01";
    here.call(&[&b"HSET"[..], b"rates", b"eur", packed]).unwrap();
    assert_eq!(there.call(&["GET", "rates:eur"]).unwrap(), packed.into());
    assert!((3_000..=3_600).contains(&seconds_left()));

    there.call(&["SETEX", "rates:eur", "600", "1.08"]).unwrap();
    assert_eq!(here.call(&["HGET", "rates", "eur"]).unwrap(), "1.08".into());
    assert!((1..=600).contains(&seconds_left()));
}
