//! The rows of `docs/migrating.md` that need the `covey` binary. A test's comment has a line for
//! each row that it covers.

use covey::{Blocking, Cache, Client, Config};
use covey_tests::processes::{Answer, Processes, Redis};

use crate::COVEY;

/// Two nodes with the page's settings for MC2, and a connection to each.
fn rates() -> (Processes, Redis, Redis) {
    let cluster = Processes::start_with(COVEY, 2, "caches.rates.ttl = '1h'");
    let (here, there) = (cluster.redis(0), cluster.redis(1));
    (cluster, here, there)
}

fn seconds_left(redis: &mut Redis, key: &str) -> u32 {
    match redis.call(&["TTL", key]).unwrap() {
        Answer::Value(digits) => String::from_utf8(digits).unwrap().parse().unwrap(),
        other => panic!("{other:?}"),
    }
}

/// - `PUTCACHE` and `GETCACHE` on a map
/// - `PUTCACHE` and `GETCACHE` on a string
#[test]
fn a_maps_field_and_a_string_are_one_entry_with_the_caches_lifetime() {
    let (_cluster, mut here, mut there) = rates();
    here.call(&["HSET", "rates", "eur", "1.08"]).unwrap();
    assert_eq!(there.call(&["GET", "rates:eur"]).unwrap(), "1.08".into());
    assert!((3_000..=3_600).contains(&seconds_left(&mut there, "rates:eur")));
    there.call(&["SET", "rates:eur", "1.09"]).unwrap();
    assert_eq!(here.call(&["HGET", "rates", "eur"]).unwrap(), "1.09".into());
}

/// - `timetolive`
#[test]
fn an_entrys_own_lifetime_beats_its_caches() {
    let (_cluster, mut here, mut there) = rates();
    here.call(&["SETEX", "rates:eur", "600", "1.08"]).unwrap();
    assert!((1..=600).contains(&seconds_left(&mut there, "rates:eur")));
}

/// - several variables under one key
#[test]
fn a_packed_value_comes_back_byte_for_byte() {
    let (_cluster, mut here, mut there) = rates();
    let packed = b"\x02bid\x00\xff\r\nask\x00\x01";
    here.call(&[&b"HSET"[..], b"rates", b"eur", packed]).unwrap();
    assert_eq!(there.call(&["HGET", "rates", "eur"]).unwrap(), packed.into());
}

/// - the remote cache server
/// - the disk cache
#[test]
fn a_server_keeps_a_clients_region_that_is_larger_than_its_memory() {
    let settings = "node.memory = '1MiB'\nnode.data_dir = 'data'\ncaches.pages.disk = true";
    let server = Processes::start_with(COVEY, 1, settings);
    let mut config = Config::default();
    config.cluster.seeds = vec![server.site(0).cluster.to_string()];
    let client = Client::connect(config).wait().unwrap();
    let pages: Cache<u8, Vec<u8>> = client.cache("pages").open().wait().unwrap();

    let page = |number| vec![number; 20_000];
    for number in 0..100 {
        pages.put(&number, &page(number)).wait().unwrap();
    }
    for number in 0..100 {
        assert!(pages.get(&number).wait() == Ok(Some(page(number))), "page {number}");
    }
}
