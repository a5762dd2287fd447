//! Transactions, and the words that their stories share.

mod commit;
mod crowds;
mod intents;
mod jobs;
mod keeping;
mod lifetimes;
mod locks;
mod snapshots;
mod turns;

use bytes::Bytes;
use covey_core::{Action, Error, Lane, Mode, Reply, Step, Transaction, atomically};
use covey_sim::{Plan, SimCaller, Task, World, ms};

use crate::cast::*;

const CLIENT: usize = 3;

type Txn = Transaction<SimCaller>;
pub(crate) type Outcome = Result<Reply, Error>;

/// A key of the cache `a` with this owner and this backup.
fn key_at(world: &World, owner: usize, backup: usize) -> &'static str {
    let mut keys = (0..1000).map(|index| format!("a:{index}"));
    keys.find(|key| world.holders(0, key) == [owner, backup]).expect("a partition is there").leak()
}

/// Tells a story on three nodes, of two keys that hold "old". Host 0 owns the first and host 1 the
/// second, and host 2 is the backup of both.
fn tell_of_two(story: impl Fn(&mut World, &'static str, &'static str)) {
    tell(Plan { partitions: 64, ..with_client(3) }, |world| {
        let keys = [key_at(world, 0, 2), key_at(world, 1, 2)];
        keys.iter().for_each(|key| world.write(CLIENT, put(key, "old")));
        story(world, keys[0], keys[1]);
    });
}

fn look(key: &str) -> Step {
    Step::new(key.to_owned().into(), Action::Get)
}

/// What the steps of a transaction that succeeded found.
#[track_caller]
fn values(outcome: Outcome) -> Vec<String> {
    let Ok(Reply::Written(effects)) = outcome else { panic!("{outcome:?}") };
    let text = |value: Option<Bytes>| String::from_utf8_lossy(&value.unwrap_or_default()).into();
    effects.into_iter().map(|effect| text(effect.previous)).collect()
}

pub(crate) trait Transact {
    /// Begins a transaction that holds `key`, whose partition is thus its decider.
    fn lock(&mut self, host: usize, key: &str) -> Txn;
    fn commit<const N: usize>(&mut self, host: usize, txn: Txn, steps: [Step; N]) -> Task<Outcome>;
    fn batch<const N: usize>(&mut self, host: usize, steps: [Step; N]) -> Task<Outcome>;
    fn read_both(&mut self, host: usize, a: &str, b: &str) -> Vec<String>;
    /// Has the client prepare `step`, while its write of "new" to `a` does not reach the decider.
    fn leave_undecided(&mut self, a: &str, step: Step) -> Task<Outcome>;
    /// Has the client commit "new" to `a`, and `step`, whose owner does not hear of that.
    fn leave_unresolved(&mut self, a: &str, step: Step);
}

impl Transact for World {
    #[track_caller]
    fn lock(&mut self, host: usize, key: &str) -> Txn {
        let key = Bytes::from(key.to_owned());
        self.block_on(host, async |caller| {
            let mut txn = Transaction::new(caller, Mode::Exclusive);
            txn.lock(&[key]).await.unwrap();
            txn
        })
    }

    fn commit<const N: usize>(
        &mut self,
        host: usize,
        mut txn: Txn,
        steps: [Step; N],
    ) -> Task<Outcome> {
        self.spawn(host, async move |_| txn.commit(steps.into_iter().collect(), None).await)
    }

    fn batch<const N: usize>(&mut self, host: usize, steps: [Step; N]) -> Task<Outcome> {
        self.spawn(host, async |caller| atomically(caller, steps.into_iter().collect()).await)
    }

    #[track_caller]
    fn read_both(&mut self, host: usize, a: &str, b: &str) -> Vec<String> {
        let read = self.batch(host, [look(a), look(b)]);
        values(self.join(read))
    }

    fn leave_undecided(&mut self, a: &str, step: Step) -> Task<Outcome> {
        let txn = self.lock(CLIENT, a);
        self.stall(CLIENT, self.roles(a).0, Lane::Calls);
        let commit = self.commit(CLIENT, txn, [put(a, "new"), step]);
        self.run(ms(40));
        commit
    }

    #[track_caller]
    fn leave_unresolved(&mut self, a: &str, step: Step) {
        let txn = self.lock(CLIENT, a);
        let participant = self.roles(str::from_utf8(&step.key).unwrap()).0;
        self.stall(self.roles(a).0, participant, Lane::Calls);
        let commit = self.commit(CLIENT, txn, [put(a, "new"), step]);
        values(self.join(commit));
    }
}
