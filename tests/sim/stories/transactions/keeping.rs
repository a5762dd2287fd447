//! What locks and intents mean for lifetimes, eviction, memory and the disk.

use covey_core::{CacheSettings, Declaration, Life, WhenFull};
use covey_sim::DiskPlan;

use super::*;

#[test]
fn a_locked_key_does_not_expire() {
    tell_of_two(|world, a, _| {
        world.write(CLIENT, put_living(a, "brief", Life::ttl(ms(100))));
        let txn = world.lock(2, a);
        world.run(ms(800));
        let read = world.begin(CLIENT, get(a));
        world.run(ms(20));
        let commit = world.commit(2, txn, [look(a)]);
        assert_eq!(values(world.join(commit)), ["brief"]);
        assert_eq!(text(world.result(read).unwrap()), None);
    });
}

#[test]
fn a_key_with_an_intent_does_not_expire() {
    tell_of_two(|world, a, b| {
        world.write(CLIENT, put_living(b, "brief", Life::ttl(ms(100))));
        let commit = world.leave_undecided(a, look(b));
        world.run(ms(300));
        let read = world.begin(2, get(b));
        world.run(ms(50));
        assert!(!world.has_ended(read));
        world.heal();
        assert_eq!(values(world.join(commit))[1], "brief");
        assert_eq!(text(world.result(read).unwrap()), None);
    });
}

#[test]
fn a_key_that_is_always_locked_still_expires() {
    for mode in [Mode::Exclusive, Mode::Shared] {
        tell_of_two(|world, a, _| {
            world.write(CLIENT, put_living(a, "brief", Life::ttl(ms(300))));
            let holders = Vec::from_iter((0..4).map(|host| {
                world.run(ms(7));
                world.spawn(host, async move |caller| {
                    for _ in 0..30 {
                        let mut txn = Transaction::new(caller.clone(), mode);
                        if values(txn.run([look(a)].into()).await) == [""] {
                            return true;
                        }
                        caller.sleep(ms(20)).await;
                        txn.release(None).await.unwrap();
                    }
                    false
                })
            }));
            world.run(ms(450));
            assert!(holders.into_iter().all(|holder| world.is_done(&holder) && world.join(holder)));
        });
    }
}

#[test]
fn a_locked_key_is_not_evicted() {
    let mut world = World::settled(Plan { memory: 64 << 10, ..Plan::of(1) });
    let value = "x".repeat(1000);
    ["a:locked", "a:free"].into_iter().for_each(|key| world.write(0, put(key, &value)));
    let txn = world.lock(0, "a:locked");
    for index in 0..600 {
        world.write(0, put(&format!("b:{index}"), &value));
        (0..8).for_each(|_| _ = world.read(0, &format!("b:{index}")));
        world.run(ms(1));
    }
    let commit = world.commit(0, txn, [look("a:locked"), look("a:free")]);
    assert!(values(world.join(commit)) == [value, String::new()]);
}

/// A cache that has room for one large value on each node, and not for two.
fn with_little_room() -> Plan {
    let (when_full, max_size) = (Some(WhenFull::Reject), Some(15_000));
    let settings = CacheSettings { when_full, max_size, ..CacheSettings::default() };
    let declarations = vec![Declaration::Code("kept".into(), settings)];
    Plan { declarations, ..with_backups(3, 0) }
}

fn owned_by(world: &World, cache: &str, host: usize) -> impl Iterator<Item = String> {
    (0..).map(move |index| format!("{cache}:{index}")).filter(move |key| world.roles(key).0 == host)
}

#[test]
fn a_prepare_reserves_room_and_one_that_finds_none_fails_the_whole() {
    tell(with_little_room(), |world| {
        let (a, large) = (owned_by(world, "a", 0).next().unwrap(), "x".repeat(10_000));
        let kept = Vec::from_iter(owned_by(world, "kept", 1).take(2));
        world.write(CLIENT, put(&kept[0], "small"));
        let commit = world.leave_undecided(&a, put(&kept[0], &large));
        assert_eq!(world.call(2, put(&kept[1], &large)), Err(Error::Full));
        world.heal();
        values(world.join(commit));
        assert!(world.read(2, &kept[0]) == Some(large.clone()));

        let txn = world.lock(CLIENT, &a);
        let commit = world.commit(CLIENT, txn, [put(&a, "newer"), put(&kept[1], &large)]);
        assert_eq!(world.join(commit), Err(Error::Full));
        assert_eq!(world.read(2, &a).unwrap(), "new");
    });
}

#[test]
fn an_intent_counts_as_memory_in_use() {
    tell_of_two(|world, a, b| {
        let before = world.health(1).memory_used;
        let commit = world.leave_undecided(a, put(b, &"x".repeat(50_000)));
        assert!(world.health(1).memory_used > before + 40_000);
        world.heal();
        values(world.join(commit));
    });
}

#[test]
fn a_prepare_keeps_its_room_from_other_caches_too() {
    let reject = CacheSettings { when_full: Some(WhenFull::Reject), ..CacheSettings::default() };
    let declarations = ["kept", "other"].map(|name| Declaration::Code(name.into(), reject)).into();
    tell(Plan { memory: 1 << 20, declarations, ..with_backups(3, 0) }, |world| {
        let [a, kept] = [("a", 0), ("kept", 1)]
            .map(|(cache, host)| owned_by(world, cache, host).next().unwrap());
        let others = Vec::from_iter(owned_by(world, "other", 1).take(200));
        let fill = |world: &mut World| {
            let value = "x".repeat(10_000);
            let count =
                others.iter().take_while(|key| world.call(1, put(key, &value)).is_ok()).count();
            others[..count].iter().for_each(|key| world.write(1, remove(key)));
            count
        };
        world.write(CLIENT, put(&kept, "small"));
        let without = fill(world);
        let commit = world.leave_undecided(&a, put(&kept, &"x".repeat(100_000)));
        let with = fill(world);
        assert!(with + 5 < without, "{with} fit, and {without} without it");
        world.heal();
        values(world.join(commit));
    });
}

/// A lone node with a client.
fn with_disk() -> Plan {
    let settings = CacheSettings { disk: Some(true), ..CacheSettings::default() };
    let disk = Some(DiskPlan { limit: 1 << 20, delay: ms(2), losses: 0 });
    let declarations = vec![Declaration::Code("big".into(), settings)];
    Plan { memory: 64 << 10, disk, declarations, ..with_client(1) }
}

#[test]
fn a_locked_value_that_the_disk_has_lost_ends_its_lock() {
    tell(with_disk(), |world| {
        world.write_many(0, "big", 100, 4000);
        world.bytes_on_disk(0);
        let txn = world.lock(1, "big:50");
        world.wipe_disk(0);
        assert_eq!(world.read(0, "big:50"), None);
        let commit = world.commit(1, txn, [put("big:50", "stale")]);
        assert_eq!(world.join(commit), Err(Error::Conflict));
    });
}

#[test]
fn a_key_with_an_intent_is_not_saved_for_a_restart() {
    tell(with_disk(), |world| {
        world.write_many(0, "big", 3, 10);
        let txn = world.lock(1, "big:0");
        world.stall(0, 1, Lane::Calls);
        world.commit(1, txn, [put("big:0", "new"), put("big:1", "new")]);
        world.run(ms(20));
        world.stop([0]);
        world.kill(1);
        world.start(0);
        world.settle();
        assert_eq!(["big:1", "big:2"].map(|key| world.read(0, key).is_some()), [false, true]);
    });
}
