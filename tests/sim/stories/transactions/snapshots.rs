//! A read of several partitions takes no locks, and still sees them all as of one moment.

use std::cell::{Cell, RefCell};
use std::pin::pin;
use std::task::{Context, Poll, Waker};

use covey_core::{Caller, Instant, NewCall, Shards};

use super::*;

/// Has the client read both keys, of which it gets to `b` only after `meanwhile`.
fn read_around(world: &mut World, a: &str, b: &str, meanwhile: impl Fn(&mut World)) -> Vec<String> {
    // The old values must be older than the read will be, or it would take locks for their sake.
    world.run(ms(4000));
    world.stall(CLIENT, 1, Lane::Calls);
    let read = world.batch(CLIENT, [look(a), look(b)]);
    world.run(ms(20));
    meanwhile(world);
    world.heal();
    values(world.join(read))
}

fn write_both(world: &mut World, steps: [Step; 2]) {
    let write = world.batch(2, steps);
    values(world.join(write));
    world.run(ms(40));
}

#[test]
fn a_read_of_several_keys_sees_all_of_a_transaction_or_none() {
    tell_of_two(|world, a, b| {
        let write = |world: &mut World| write_both(world, [put(a, "new"), put(b, "new")]);
        assert_eq!(read_around(world, a, b, write), ["new", "new"]);
    });
}

#[test]
fn an_absence_is_as_recent_as_its_removal() {
    tell_of_two(|world, a, b| {
        let write = |world: &mut World| write_both(world, [put(a, "new"), remove(b)]);
        assert_eq!(read_around(world, a, b, write), ["new", ""]);
    });
}

#[test]
fn a_new_owner_takes_all_its_values_for_recent() {
    tell_of_two(|world, a, b| {
        let write = |world: &mut World| {
            write_both(world, [put(a, "new"), put(b, "new")]);
            world.kill(1);
        };
        assert_eq!(read_around(world, a, b, write), ["new", "new"]);
    });
}

#[test]
fn a_value_is_recent_until_the_near_copies_of_the_old_one_are_gone() {
    tell_of_two(|world, a, b| {
        world.keep_near(CLIENT, b);
        world.stall(1, CLIENT, Lane::Calls);
        world.begin(1, put(b, "first"));
        world.run(ms(100));
        let read = world.batch(2, [look(a), look(b)]);
        world.run(ms(20));
        world.write(0, put(a, "second"));
        // So the write to `a` comes before the one to `b`, which began earlier.
        assert_eq!(world.read(CLIENT, b).unwrap(), "old");
        world.heal();
        assert_ne!(values(world.join(read)), ["old", "first"]);
    });
}

/// A caller whose thread loses its processor, at one of its uses of the shards.
struct Preempted<'a> {
    caller: SimCaller,
    uses_left: &'a Cell<isize>,
    meanwhile: &'a dyn Fn(),
}

impl Caller for Preempted<'_> {
    type Waiter = <SimCaller as Caller>::Waiter;
    type Call = <SimCaller as Caller>::Call;

    fn shards(&self) -> &Shards<Self::Waiter> {
        if self.uses_left.replace(self.uses_left.get() - 1) == 0 {
            (self.meanwhile)();
        }
        self.caller.shards()
    }

    fn now(&self) -> Instant {
        self.caller.now()
    }

    fn start(&self, call: NewCall) -> Self::Call {
        self.caller.start(call)
    }

    fn room(&self) -> Option<u32> {
        self.caller.room()
    }
}

/// Reads both keys again and again, with `write` at each point of the read in turn. That is given
/// a new value for both.
fn assert_no_write_tears_a_read(
    world: &mut World,
    host: usize,
    [a, b]: [&str; 2],
    write: impl Fn(&mut World, &str),
) {
    write(world, "before");
    let world = RefCell::new(world);
    for point in 0.. {
        world.borrow_mut().run(ms(100));
        let caller = world.borrow_mut().block_on(host, async |caller| caller);
        let meanwhile = || write(&mut world.borrow_mut(), &point.to_string());
        let uses_left = Cell::new(point);
        let caller = Preempted { caller, uses_left: &uses_left, meanwhile: &meanwhile };
        let mut read = pin!(atomically(caller, [look(a), look(b)].into_iter().collect()));
        let seen = loop {
            match read.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
                Poll::Ready(outcome) => break values(outcome),
                Poll::Pending => world.borrow_mut().step(),
            }
        };
        assert_eq!(seen[0], seen[1]);
        if uses_left.get() >= 0 {
            return;
        }
    }
}

#[test]
fn a_near_copy_that_came_during_a_read_is_too_recent_for_it() {
    tell_of_two(|world, a, b| {
        assert_no_write_tears_a_read(world, CLIENT, [a, b], |world, value| {
            write_both(world, [put(a, value), put(b, value)]);
            [a, b].into_iter().for_each(|key| world.keep_near(CLIENT, key));
        });
    });
}

#[test]
fn an_own_value_is_as_recent_as_its_commit_however_early_its_writer_read_the_clock() {
    tell(Plan::of(1), |world| {
        assert_no_write_tears_a_read(world, 0, ["a:0", "a:1"], |world, value| {
            let steps = [put("a:0", value), put("a:1", value)];
            world.block_on(0, async |caller| {
                let early = caller.now() - ms(50);
                for step in steps {
                    let call = NewCall::new(step.into(), early);
                    values(caller.shards().call(early, call, || None).expect("it ends at once"));
                }
            });
        });
    });
}
