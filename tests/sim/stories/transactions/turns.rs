//! An owner serves the calls on a key in their order of arrival, and none waits forever.

use super::*;

/// Four keys of one partition.
const KEYS: [&str; 4] = ["a:{k}0", "a:{k}1", "a:{k}2", "a:{k}3"];

fn append(key: &str, text: &str) -> Step {
    Step::new(key.to_owned().into(), Action::Splice { offset: None, part: text.to_owned().into() })
}

/// Goes on with a transaction that holds `held`, by appending to that and to `wanted`.
fn finish(world: &mut World, host: usize, mut txn: Txn, keys: [&'static str; 2]) -> Task<Outcome> {
    world.spawn(host, async move |_| {
        loop {
            match txn.commit(keys.map(|key| append(key, "!")).into_iter().collect(), None).await {
                Err(Error::Conflict) => txn.retry()?,
                outcome => return outcome,
            }
        }
    })
}

#[track_caller]
fn assert_all_succeed_soon(world: &mut World, tasks: impl IntoIterator<Item = Task<Outcome>>) {
    let began = world.now();
    tasks.into_iter().for_each(|task| _ = values(world.join(task)));
    assert!(world.now() - began < ms(500), "they took {:?}", world.now() - began);
}

#[test]
fn writes_and_transactions_get_a_key_in_their_order_of_arrival() {
    tell_of_two(|world, a, _| {
        let txn = world.lock(CLIENT, a);
        let mut tasks = Vec::new();
        for turn in 0..9 {
            let step = append(a, &turn.to_string());
            tasks.push(world.spawn(turn % 4, async move |caller| match turn % 3 {
                0 => caller.call(step.into()).await,
                _ => Transaction::new(caller, Mode::Exclusive).commit([step].into(), None).await,
            }));
            world.run(ms(10));
        }
        tasks.push(world.commit(CLIENT, txn, [put(a, "")]));
        assert_all_succeed_soon(world, tasks);
        assert_eq!(world.read(CLIENT, a).unwrap(), "012345678");
    });
}

#[test]
fn crossed_transactions_do_not_deadlock() {
    tell_of_two(|world, a, b| {
        let (one, other) = (world.lock(CLIENT, a), world.lock(2, b));
        let tasks = [finish(world, CLIENT, one, [a, b]), finish(world, 2, other, [b, a])];
        assert_all_succeed_soon(world, tasks);
        assert_eq!(world.read_both(CLIENT, a, b), ["old!!", "old!!"]);
    });
}

#[test]
fn crossed_batches_do_not_deadlock() {
    tell_of_two(|world, a, b| {
        let tasks =
            [0, 1, 0, 1, 2, CLIENT].map(|host| world.batch(host, [append(a, "!"), append(b, "!")]));
        assert_all_succeed_soon(world, tasks);
        assert_eq!(world.read_both(CLIENT, a, b), ["old!!!!!!", "old!!!!!!"]);
    });
}

#[test]
fn two_transactions_do_not_deadlock_through_a_write_of_several_keys() {
    // Either may be the older.
    for (first, second) in [(0, 1), (1, 0)] {
        tell(with_client(3), |world| {
            let [a, b, c, _] = KEYS;
            let (one, other) = (world.lock(first, a), world.lock(second, b));
            let write = world.batch(CLIENT, [append(b, "w"), append(c, "w")]);
            world.run(ms(20));
            let tasks =
                [finish(world, first, one, [a, c]), finish(world, second, other, [b, a]), write];
            assert_all_succeed_soon(world, tasks);
        });
    }
}

#[test]
fn a_transaction_passes_the_writes_that_wait_for_its_own_locks() {
    tell(with_client(3), |world| {
        let [a, b, c, d] = KEYS;
        let txn = world.lock(CLIENT, a);
        let mut tasks = Vec::new();
        for [one, other] in [[a, b], [b, c], [c, d]] {
            tasks.push(world.batch(0, [append(one, "w"), append(other, "w")]));
            world.run(ms(10));
        }
        tasks.push(world.commit(CLIENT, txn, [append(b, "t"), append(d, "t")]));
        assert_all_succeed_soon(world, tasks);
        assert_eq!(world.read_both(CLIENT, b, d), ["tww", "tw"]);
    });
}
