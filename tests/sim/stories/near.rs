//! Near copies are never served after the write that overtakes them has returned.

use covey_core::{Lane, Life, Limit};
use covey_sim::{Plan, ms};

use crate::cast::*;

const CLIENT: usize = 3;

#[test]
fn a_read_reply_that_is_delayed_while_the_key_is_written_is_not_kept() {
    tell(with_client(3), |world| {
        let (owner, ..) = world.roles("a:k");
        world.write(owner, put("a:k", "old"));
        world.read(CLIENT, "a:k");
        world.stall(owner, CLIENT, Lane::Calls);
        let late = world.begin(CLIENT, get("a:k"));
        world.run(ms(20));
        world.write(owner, put("a:k", "new"));
        world.heal();
        assert_eq!(text(world.result(late).unwrap()).unwrap(), "old");
        for _ in 0..20 {
            assert_eq!(world.read(CLIENT, "a:k").unwrap(), "new");
            world.run(ms(15));
        }
    });
}

#[test]
fn a_read_that_waits_behind_one_write_and_is_overtaken_by_another_is_not_kept() {
    tell(with_client(3), |world| {
        let (owner, backup, _) = world.roles("a:k");
        world.read(CLIENT, "a:k");
        world.stall(owner, backup, Lane::Replication);
        world.begin(owner, put("a:k", "first"));
        world.begin(CLIENT, get("a:k"));
        world.run(ms(20));
        let second = world.begin(owner, put("a:k", "second"));
        world.heal();
        world.result(second).unwrap();
        world.run(ms(100));
        assert_eq!(world.read(CLIENT, "a:k").unwrap(), "second");
    });
}

#[test]
fn no_copy_from_before_a_dropped_connection_is_served() {
    tell(with_client(3), |world| {
        let (owner, ..) = world.roles("a:k");
        world.write(owner, put("a:k", "old"));
        world.keep_near(CLIENT, "a:k");
        world.stall(owner, CLIENT, Lane::Calls);
        let write = world.begin(owner, put("a:k", "new"));
        world.reset(CLIENT, owner);
        world.heal();
        world.result(write).unwrap();
        assert_eq!(world.read(CLIENT, "a:k").unwrap(), "new");
    });
}

#[test]
fn a_reader_that_is_cut_off_delays_writers_once_by_one_lease_at_most() {
    tell(with_client(3), |world| {
        let (owner, ..) = world.roles("a:k");
        world.keep_near(CLIENT, "a:k");
        world.split(&[CLIENT]);
        let began = world.now();
        world.write(owner, put("a:k", "1"));
        assert!((ms(200)..ms(520)).contains(&(world.now() - began)));
        world.write(owner, put("a:k", "2"));
        assert!(world.now() - began < ms(550));
        assert!(world.call(CLIENT, get("a:k")).is_err());
    });
}

#[test]
fn a_second_write_does_not_return_before_the_first_one_has_reached_the_readers() {
    tell(with_client(3), |world| {
        let (owner, ..) = world.roles("a:k");
        world.write(owner, put("a:k", "old"));
        world.keep_near(CLIENT, "a:k");
        world.split(&[CLIENT]);
        world.begin(owner, put("a:k", "first"));
        world.write(owner, put("a:k", "second"));
        let read = world.begin(CLIENT, get("a:k"));
        assert!(!world.has_ended(read));
    });
}

#[test]
fn a_renewal_that_is_delayed_does_not_stretch_a_near_lease() {
    tell(with_client(3), |world| {
        let (owner, ..) = world.roles("a:k");
        world.keep_near(CLIENT, "a:k");
        // A renewal is held back until the lease that it gave has run out at the owner.
        world.stall(owner, CLIENT, Lane::Calls);
        world.run(ms(150));
        world.stall(CLIENT, owner, Lane::Calls);
        world.run(ms(600));
        world.heal();
        world.stall(CLIENT, owner, Lane::Calls);
        world.run(ms(50));
        world.split(&[CLIENT]);
        world.write(owner, put("a:k", "new"));
        let read = world.begin(CLIENT, get("a:k"));
        assert!(!world.has_ended(read));
    });
}

#[test]
fn a_dead_owners_readers_stop_trusting_it_before_the_next_owner_serves() {
    tell(with_client(3), |world| {
        let (owner, backup, _) = world.roles("a:k");
        world.keep_near(CLIENT, "a:k");
        world.split(&[CLIENT]);
        world.kill(owner);
        world.write(backup, put("a:k", "new"));
        let read = world.begin(CLIENT, get("a:k"));
        assert!(!world.has_ended(read));
    });
}

#[test]
fn a_partition_is_not_handed_over_while_a_reader_may_trust_its_copies() {
    tell(with_client(3), |world| {
        let (owner, backup, _) = world.roles("a:k");
        world.keep_near(CLIENT, "a:k");
        world.split(&[CLIENT]);
        world.leave(owner);
        world.run_until(ms(2000), |world| world.holders(backup, "a:k")[0] != owner);
        world.write(backup, put("a:k", "new"));
        let read = world.begin(CLIENT, get("a:k"));
        assert!(!world.has_ended(read));
    });
}

#[test]
fn a_reader_whose_record_is_forgotten_loses_its_copy_before_any_write_returns() {
    tell(Plan { clients: 2, partitions: 1, memory: 2048, ..Plan::of(1) }, |world| {
        world.keep_near(1, "a:k");
        world.split(&[1]);
        for key in ["a:x", "a:y", "a:z", "a:v", "a:w"].repeat(2) {
            (0..2).for_each(|_| _ = world.read(2, key));
        }
        world.write(0, put("a:k", "new"));
        let read = world.begin(1, get("a:k"));
        assert!(!world.has_ended(read));
    });
}

#[test]
fn an_entry_ends_on_time_in_a_near_cache_and_after_a_move() {
    tell(with_client(3), |world| {
        let (owner, backup, _) = world.roles("a:k");
        let end = world.now() + ms(2000);
        world.write(CLIENT, put_living("a:k", "v", Life::ttl(ms(2000))));
        world.leave(owner);
        world.settle();
        world.keep_near(CLIENT, "a:k");
        world.run(end - world.now() - ms(100));
        assert!(world.read(CLIENT, "a:k").is_some());
        world.run(ms(130));
        assert_eq!((world.read(CLIENT, "a:k"), world.read(backup, "a:k")), (None, None));
    });
}

#[test]
fn an_idle_entry_that_is_read_only_from_a_near_cache_outlives_its_owner() {
    tell(with_client(3), |world| {
        let (owner, ..) = world.roles("a:k");
        world.write(
            CLIENT,
            put_living("a:k", "v", Life { ttl: Limit::Never, idle: Limit::After(ms(1000)) }),
        );
        for round in 0..100 {
            assert!(world.read(CLIENT, "a:k").is_some());
            world.run(ms(50));
            if round == 60 {
                world.kill(owner);
            }
        }
        world.run(ms(1300));
        assert_eq!(world.read(CLIENT, "a:k"), None);
    });
}

#[test]
fn a_reply_that_is_delayed_does_not_stretch_its_entrys_life() {
    tell(with_client(3), |world| {
        let (owner, ..) = world.roles("a:k");
        world.write(owner, put_living("a:k", "v", Life::ttl(ms(600))));
        world.read(CLIENT, "a:k");
        world.stall(owner, CLIENT, Lane::Calls);
        world.begin(CLIENT, get("a:k"));
        world.run(ms(400));
        world.heal();
        world.run(ms(150));
        world.split(&[CLIENT]);
        world.run(ms(80));
        let read = world.begin(CLIENT, get("a:k"));
        assert!(!world.has_ended(read));
    });
}

#[test]
fn an_owner_that_is_still_waiting_out_the_last_one_hands_nothing_over() {
    tell(with_backups(3, 2), |world| {
        let (owner, ..) = world.roles("a:k");
        world.keep_near(CLIENT, "a:k");
        world.split(&[CLIENT]);
        world.kill(owner);
        world.run_until_members((owner + 1) % 3, 2, ms(300));
        let [next, last] = world.holders((owner + 1) % 3, "a:k")[..] else { panic!("two remain") };
        world.leave(next);
        world.write(last, put("a:k", "new"));
        let read = world.begin(CLIENT, get("a:k"));
        assert!(!world.has_ended(read));
    });
}
