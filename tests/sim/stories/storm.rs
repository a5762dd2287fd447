//! Rounds of random faults, while every process runs a story's own callers.

use std::ops::Range;
use std::time::Duration;

use covey_sim::{Plan, Task, World, ms};
use fastrand::Rng;

use crate::cast::*;

/// The most that a clock is fast or slow, in thousandths.
pub(crate) const DRIFT: u32 = 20;

/// How far wall clocks are set apart. They drift further until they are set again.
const SKEW: u64 = 2500;

const ROUNDS: usize = 5;

/// Tells `story` on a cluster of another shape for each seed. `STORM_SEEDS=100..400` picks the seeds.
pub(crate) fn tell_of_storms(story: impl Fn(&mut Storm)) {
    let seeds = std::env::var("STORM_SEEDS").unwrap_or("0..32".into());
    let (first, end) = seeds.split_once("..").expect("STORM_SEEDS is a range");
    for seed in first.parse().unwrap()..end.parse().unwrap() {
        println!("seed {seed}");
        let mut rng = Rng::with_seed(seed);
        let plan = Plan {
            seed,
            partitions: [1, 2, 4][rng.usize(..3)],
            delay: ms([1, 4, 12][rng.usize(..3)]),
            tick: ms(40),
            drift: DRIFT,
            ..with_backups(rng.usize(3..=5), [0, 1, 1, 1, 2][rng.usize(..5)])
        };
        let world = World::settled(plan.clone());
        let mut storm = Storm { world, plan, rng, losses: Vec::new() };
        story(&mut storm);
        storm.world.finish();
    }
}

pub(crate) struct Storm {
    pub(crate) world: World,
    pub(crate) plan: Plan,
    rng: Rng,
    /// The rounds in which some partition lost every copy.
    losses: Vec<Range<Duration>>,
}

impl Storm {
    /// Runs the rounds, and then for `calm` without faults. `spawn` starts a host's caller, which never ends.
    pub(crate) fn rage(
        &mut self,
        calm: Duration,
        spawn: impl Fn(&mut World, usize, Rng) -> Task<()>,
    ) {
        let Self { world, plan, rng, losses } = self;
        let mut callers = Vec::from_iter((0..plan.nodes + plan.clients).map(|_| None));
        let mut run = |world: &mut World, rng: &mut Rng, duration| {
            for (host, caller) in callers.iter_mut().enumerate() {
                if world.is_up(host) {
                    world.set_wall_clock(host, ms(SKEW * rng.u64(..2)));
                    if caller.as_ref().is_none_or(|task| world.is_done(task)) {
                        *caller = Some(spawn(world, host, rng.fork()));
                    }
                }
            }
            world.run(duration);
        };
        let lost = |world: &World| (world.clusters(), world.view(0).lost);
        run(world, rng, calm);
        for _ in 0..ROUNDS {
            let (began, before) = (world.now(), lost(world));
            for _ in 0..rng.u8(1..=4) {
                world.inject_fault(rng);
                let longest = [30, 300, 2000, 6000][rng.usize(..4)];
                let duration = ms(rng.u64(..longest));
                run(world, rng, duration);
            }
            world.spread_rumours(false);
            world.revive();
            run(world, rng, ms(500));
            world.settle();
            losses.extend((lost(world) != before).then(|| began..world.now()));
        }
        run(world, rng, calm);
        callers.into_iter().flatten().for_each(|task| world.cancel(task));
        world.run(plan.timeout);
    }

    /// Whether a partition may have lost every copy during `span`.
    pub(crate) fn has_loss_in(&self, span: Range<Duration>) -> bool {
        self.losses.iter().any(|loss| loss.start < span.end && span.start < loss.end)
    }
}
