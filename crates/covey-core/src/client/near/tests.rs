//! A caller's thread reads a near copy while the driver's thread handles its owner's messages.
//! Loom tries every interleaving, and every value that the memory model lets a load return.

use std::collections::BTreeMap;

use loom::sync::Mutex;
use loom::sync::atomic::AtomicBool;

use super::*;

const KEY: &[u8] = b"key";
const PARTITION: PartitionId = PartitionId(0);
const LEASE: Duration = Duration::from_secs(1);

#[derive(Default)]
struct Table(Mutex<BTreeMap<Vec<u8>, Arc<NearCopy>>>);

impl NearTable for Table {
    fn get(&self, key: &[u8]) -> Option<Arc<NearCopy>> {
        self.0.lock().unwrap().get(key).cloned()
    }

    fn insert(&self, key: &[u8], copy: Arc<NearCopy>) {
        self.0.lock().unwrap().insert(key.into(), copy);
    }

    fn remove(&self, key: &[u8]) -> Option<Arc<NearCopy>> {
        self.0.lock().unwrap().remove(key)
    }
}

struct Reader {
    near: NearCache,
    lease: Arc<HeldLease>,
    /// Set once the owner may have committed a write, so that "old" is stale.
    overwritten: AtomicBool,
}

impl Reader {
    /// It has a copy of "old", under a lease that holds until [`LEASE`] is nearly over.
    fn new() -> Arc<Self> {
        let near =
            NearCache::new(Box::new(Table::default()), 1, 0, RandomState::with_seeds(1, 2, 3, 4));
        let reader = Self { near, lease: Arc::default(), overwritten: AtomicBool::new(false) };
        reader.keep("old");
        reader.near.renewed(&reader.lease, Instant::ZERO, LEASE);
        Arc::new(reader)
    }

    fn keep(&self, value: &'static str) {
        self.near.keep(
            PARTITION,
            KEY,
            Some(value.into()),
            Instant::ZERO..Instant::NEVER,
            &self.lease,
            &Arc::default(),
        );
    }

    fn get(&self, now: Instant) -> Option<Bytes> {
        self.near.get(now, PARTITION, KEY, Instant::NEVER).flatten()
    }
}

/// Runs `driver` beside a caller whose reads at `now` must not give "old" once it is overwritten.
/// The caller's front starts both empty and filled.
fn check(now: Instant, already_overwritten: bool, driver: fn(&Reader)) {
    for has_read_before in [false, true] {
        loom::model(move || {
            let reader = Reader::new();
            if has_read_before {
                assert_eq!(reader.get(Instant::ZERO).unwrap(), "old");
            }
            reader.overwritten.store(already_overwritten, Release);
            let shared = reader.clone();
            let driving = loom::thread::spawn(move || driver(&shared));
            for _ in 0..2 {
                let overwritten = reader.overwritten.load(Acquire);
                assert!(!overwritten || reader.get(now).is_none_or(|value| value != "old"));
                // This read may fill the front while the table is changing.
                reader.get(now);
            }
            driving.join().unwrap();
            assert!(reader.get(now).is_none_or(|value| value != "old"));
        });
    }
}

#[test]
fn no_read_sees_a_copy_once_its_invalidation_is_acknowledged() {
    check(Instant::ZERO, false, |reader| {
        reader.near.invalidate(KEY);
        reader.overwritten.store(true, Release);
    });
}

#[test]
fn no_read_sees_a_copy_once_a_newer_has_taken_its_place() {
    check(Instant::ZERO, false, |reader| {
        reader.keep("new");
        reader.overwritten.store(true, Release);
    });
}

#[test]
fn no_read_sees_a_copy_once_its_partition_is_revoked() {
    check(Instant::ZERO, false, |reader| {
        reader.near.revoke(PARTITION);
        reader.overwritten.store(true, Release);
    });
}

/// The owner waited the lease out and committed. Its invalidation and a renewal now arrive.
#[test]
fn a_renewal_does_not_revive_a_copy_that_was_overwritten_while_the_lease_had_lapsed() {
    check(Instant::ZERO + LEASE, true, |reader| {
        reader.near.invalidate(KEY);
        reader.near.renewed(&reader.lease, Instant::ZERO + LEASE, LEASE);
    });
    check(Instant::ZERO + LEASE, true, |reader| {
        reader.near.revoke(PARTITION);
        reader.near.renewed(&reader.lease, Instant::ZERO + LEASE, LEASE);
    });
}

#[test]
fn a_thread_that_reads_through_two_near_caches_keeps_their_copies_apart() {
    loom::model(|| {
        let (one, other) = (Reader::new(), Reader::new());
        one.keep("one");
        other.keep("other");
        assert_eq!(
            [&one, &other, &one].map(|it| it.get(Instant::ZERO).unwrap()),
            ["one", "other", "one"]
        );
    });
}

#[test]
fn a_thread_lets_go_of_a_copy_that_was_invalidated() {
    loom::model(|| {
        let reader = Reader::new();
        assert_eq!(reader.get(Instant::ZERO).unwrap(), "old");
        reader.near.invalidate(KEY);
        assert_eq!(Arc::strong_count(&reader.lease), 2);
        assert_eq!(reader.get(Instant::ZERO + 60 * LEASE), None);
        assert_eq!(Arc::strong_count(&reader.lease), 1);
    });
}
