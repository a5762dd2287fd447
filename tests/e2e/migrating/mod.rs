//! The rows of `docs/migrating.md`. A test's comment has a line for each row that it covers.
//!
//! The rows that need the `covey` binary are in `tests/processes/migrating.rs`.

mod hazelcast;
mod jcs;
mod wso2;

use std::time::Duration;

use covey::testing::eventually;
use covey::{Cache, CacheBuilder};

use crate::manual::read;

const HOUR: Duration = Duration::from_hours(1);

type Stock = Cache<String, u32>;

async fn open(builder: CacheBuilder) -> Stock {
    builder.open().await.unwrap()
}

/// Reads `key` until a near copy answers.
async fn keep_near(cache: &Stock, key: &str) {
    let is_near = async || cache.get(key).await.is_ok() && cache.stats().near_hits > 0;
    eventually("a near copy answers", is_near).await;
}

/// The `ttl`, rounded up to whole hours, and the `idle` limit that a new entry gets.
async fn life_of_new_entry(cache: &Stock) -> (Option<u64>, Option<Duration>) {
    cache.put("new", &1).await.unwrap();
    let life = cache.lifetime("new").await.unwrap().unwrap();
    (life.ttl.map(|ttl| ttl.as_secs().div_ceil(HOUR.as_secs())), life.idle)
}

#[test]
fn every_row_is_named_by_a_test() {
    let files = ["hazelcast", "jcs", "wso2"].map(|name| format!("e2e/migrating/{name}"));
    let files = files.iter().map(String::as_str).chain(["processes/migrating"]);
    let tests: String = files.map(|file| read(format!("tests/{file}.rs"))).collect();
    let page = read("docs/migrating.md");
    let tables = page.split("\n\n").filter(|paragraph| paragraph.starts_with('|'));
    let rows: Vec<_> = tables.flat_map(|table| table.lines().skip(2)).collect();
    assert!(!rows.is_empty());
    for row in rows {
        let term = row.split('|').nth(1).unwrap().trim();
        assert!(tests.contains(&format!("/// - {term}\n")), "no test names {term:?}");
    }
}
