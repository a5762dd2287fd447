//! A transaction that is forwarded runs exactly once.

use covey_core::{PartitionId, partition_of};
use covey_sim::run_script;

use super::*;

fn run(world: &mut World, host: usize, script: String) -> Task<Result<Vec<String>, Error>> {
    world.spawn(host, async move |caller| run_script(caller, &script).await)
}

#[test]
fn a_job_whose_reply_is_lost_with_its_owner_runs_once() {
    tell_of_two(|world, a, b| {
        world.stall(0, 2, Lane::Calls);
        let script = run(world, 2, format!("{a}+! {b}+!"));
        world.run(ms(100));
        world.kill(0);
        assert_eq!(world.join(script).unwrap(), ["old", "old"]);
        assert_eq!(world.read_both(CLIENT, a, b), ["old!", "old!"]);
    });
}

#[test]
fn a_job_that_is_resent_while_it_runs_takes_effect_once() {
    tell_of_two(|world, a, b| {
        let script = run(world, 1, format!("{a} @400 {a}+! @400 {b}+!"));
        world.run(ms(100));
        world.reset(0, 1);
        assert_eq!(world.join(script).unwrap(), ["old"; 3]);
        world.run(ms(1000));
        assert_eq!(world.read_both(CLIENT, a, b), ["old!", "old!"]);
    });
}

#[test]
fn a_job_whose_owner_dies_halfway_runs_again_at_the_next() {
    tell_of_two(|world, a, b| {
        let script = run(world, 2, format!("{a}+! {b}+! @200"));
        world.run(ms(100));
        world.kill(0);
        assert_eq!(world.join(script).unwrap(), ["old", "old"]);
        assert_eq!(world.read_both(CLIENT, a, b), ["old!", "old!"]);
    });
}

#[test]
fn a_job_is_not_answered_until_its_commit_would_outlive_a_crash() {
    tell_of_two(|world, a, _| {
        world.stall(0, 2, Lane::Replication);
        let script = run(world, 1, format!("{a}+!"));
        world.run(ms(100));
        world.kill(0);
        assert_eq!(world.join(script).unwrap(), ["old"]);
        assert_eq!(world.read(CLIENT, a).unwrap(), "old!");
    });
}

#[test]
fn a_job_that_only_read_is_not_answered_if_a_lock_elsewhere_has_ended() {
    tell_of_two(|world, a, b| {
        let c = key_at(world, 2, 1);
        let script = run(world, 2, format!("{a} {b} @600 {c}"));
        world.run(ms(50));
        world.reconnect(0, 1);
        let write = world.batch(CLIENT, [put(b, "new"), put(c, "new")]);
        values(world.join(write));
        assert_eq!(world.join(script).unwrap(), ["old", "new", "new"]);
    });
}

#[test]
fn a_job_without_keys_that_is_resent_while_it_runs_takes_effect_once() {
    // No lock keeps the second job back, and the first may commit before a tick has ended it.
    tell(Plan { tick: ms(90), ..Plan::of(3) }, |world| {
        let mut keys = (0..).map(|index| format!("a:{index}"));
        let key = keys.find(|key| partition_of(key.as_bytes(), 16) == PartitionId(0)).unwrap();
        let (owner, _, sender) = world.roles(&key);
        for _ in 0..10 {
            world.write(sender, remove(&key));
            let script = Bytes::from(format!("@40 {key}+!"));
            let job = world.spawn(sender, async move |caller| {
                Transaction::new(caller, Mode::Exclusive).forward(&[], script).await
            });
            world.run(ms(20));
            world.reconnect(sender, owner);
            world.join(job).unwrap();
            world.run(ms(1000));
            assert_eq!(world.read(sender, &key).unwrap(), "!");
        }
    });
}
