//! The toolkit set: the limiter, locks and tags, beside what Hazelcast has for them.

use super::Product::{Covey, Hazelcast};
use super::operations::{BATCH, KEYS};
use super::transactions::{Repeat, load};
use super::{Callers, Case, Work};
use crate::figures::Metric::{P50, Rate};

pub(super) fn cases() -> Vec<Case> {
    let (ours, theirs) = (Covey.times(3), Hazelcast.times(3));
    let calls =
        |from, load, operation| Repeat { from, first: ("clear", 1), operation, load, beside: None };
    let hot = |operation| Work::Repeat(calls(Callers::EveryMember, load(1, 16), operation));
    let lock = Work::Repeat(calls(Callers::FirstMember, load(KEYS, 1), "lock and release"));
    let tags = calls(Callers::FirstMember, load(KEYS, 1), "tag ten and invalidate");
    let tags = Work::Repeat(Repeat { first: ("put_many with a tag", 1_000_000 / BATCH), ..tags });
    vec![
        Case::new("limiter", "A limiter on one key, 16 in flight from each member")
            .entrant("Covey", ours, hot("limit"))
            .entrant("Covey, incr", ours, hot("count by incr"))
            .ratio(Rate, 1.0)
            .entrant("Hazelcast, entry processor", theirs, hot("limit"))
            .ratio(Rate, 3.0),
        Case::new("lock", "A free lock and its release, one at a time")
            .entrant("Covey", ours, lock)
            .entrant("Hazelcast, IMap.lock", theirs, lock)
            .ratio(Rate, 2.0),
        Case::new("tags", "Writing 10 entries and `invalidate_tag`, among a million with tags")
            .entrant("Covey", ours, tags)
            .limit(P50, 0.01),
    ]
}
