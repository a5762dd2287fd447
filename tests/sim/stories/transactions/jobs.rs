//! A transaction that is forwarded runs exactly once.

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
