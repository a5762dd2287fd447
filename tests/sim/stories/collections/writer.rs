//! Callers that keep changing collections of their own, and so know what each must hold.

use std::cell::Cell;
use std::rc::Rc;

use bytes::Bytes;
use covey_core::{
    Action, Content, Kind, Life, Op, Pick, Query, Reply, Selection, Step, Steps, atomically,
};
use covey_sim::{SimCaller, World, ms};
use fastrand::Rng;

use super::actions::{self, LARGE};
use super::model::{Collection, Model};

/// Each writer's keys have this many hash tags, so that its transactions span partitions.
const TAGS: usize = 2;

/// The keys under one tag. A large and a small one of each kind leave one free to move to.
const SLOTS: usize = 2 * Kind::ALL.len() + 1;

struct Writer {
    rng: Rng,
    keys: [[Bytes; SLOTS]; TAGS],
    model: Model,
    /// The steps that the model has had, and the cluster has not.
    steps: Steps,
}

impl Writer {
    fn new(seed: u64, name: &str) -> Self {
        let key = |tag, slot| Bytes::from(format!("{name}{{{name}{tag}}}{slot}"));
        let keys = std::array::from_fn(|tag| std::array::from_fn(|slot| key(tag, slot)));
        let (model, steps) = Default::default();
        let mut writer = Self { rng: Rng::with_seed(seed), keys: keys.clone(), model, steps };
        for (pair, kind) in keys.iter().flat_map(|keys| keys.chunks(2).zip(Kind::ALL)) {
            for (key, count) in pair.iter().zip([LARGE, 3]) {
                let action = actions::add(&mut writer.rng, kind, count);
                writer.plan(key, action);
            }
        }
        writer
    }

    fn plan(&mut self, key: &Bytes, action: Action) {
        let step = Step::new(key.clone(), action);
        self.model.apply(&step);
        self.steps.push(step);
    }

    fn plan_move(&mut self, from: &Bytes, to: &Bytes) {
        if self.model.get(from).is_some() {
            self.plan(to, Action::Move { from: from.clone(), life: Life::KEEP });
        }
    }

    fn invent(&mut self) {
        let rng = &mut self.rng;
        let mut keys = self.keys[rng.usize(..TAGS)].clone();
        rng.shuffle(&mut keys);
        let [key, other, ..] = &keys;
        let free = keys[2..].iter().find(|key| self.model.get(key).is_none());
        let action = match (self.model.get(key), free, rng.u16(..400)) {
            (Some(_), Some(free), 0..15) => {
                let swap = [(key, free), (other, key), (free, other)];
                return swap.into_iter().for_each(|(from, to)| self.plan_move(from, to));
            }
            (Some(_), Some(free), 15..35) => return self.plan_move(key, free),
            (Some(_), _, 35..45) => return self.plan_move(key, other),
            (Some(it), _, 45..53) => actions::cut(rng, it),
            (Some(it), _, 53..65) if it.elements.len() < LARGE / 2 => {
                actions::add(rng, it.kind, LARGE)
            }
            (Some(it), ..) => actions::change(rng, it),
            (None, None, _) => return,
            (None, ..) => {
                let kind = rng.choice(Kind::ALL).unwrap();
                actions::add(rng, kind, 3)
            }
        };
        self.plan(key, action);
    }

    async fn commit(&mut self, caller: &SimCaller) {
        let outcome = atomically(caller.clone(), std::mem::take(&mut self.steps)).await;
        assert!(matches!(outcome, Ok(Reply::Written(_))), "{outcome:?}");
    }

    async fn compare(&self, caller: &SimCaller, key: &Bytes) {
        let all = Selection { kind: None, ..Selection::new(Kind::Hash, Pick::ALL) };
        let read = Op::Inspect { key: key.clone(), query: Query::Select(all.into()) };
        let Reply::Entry(lookup) = caller.call(read).await.unwrap() else { panic!("no entry") };
        let found = lookup.found.map(|found| match found.content {
            Content::Collection(found) => Collection::of(&found),
            plain => panic!("{key:?} holds {plain:?}"),
        });
        let both = [found.as_ref(), self.model.get(key)];
        let sizes = both.map(|it| it.map(|it| (it.kind, it.elements.len())));
        assert!(both[0] == both[1], "{key:?} differs from its model: {sizes:?}");
    }

    async fn write_until(&mut self, caller: &SimCaller, done: &Cell<bool>) {
        while !done.get() {
            (0..self.rng.usize(1..5)).for_each(|_| self.invent());
            self.commit(caller).await;
            // A later change could hide a difference before the end.
            if self.rng.u8(..4) == 0 {
                let key = &self.keys[self.rng.usize(..TAGS)][self.rng.usize(..SLOTS)];
                self.compare(caller, key).await;
            }
            caller.sleep(ms(self.rng.u64(..20))).await;
        }
    }
}

pub(crate) struct Writers {
    host: usize,
    all: Vec<Writer>,
}

impl Writers {
    /// Has `host` fill `cache` with large and small collections of every kind.
    pub(crate) fn fill(world: &mut World, host: usize, cache: &str, seed: u64) -> Self {
        let fill = |index| {
            let mut writer = Writer::new(seed << 8 | index, &format!("{cache}:{index}"));
            world.block_on(host, async |caller| {
                writer.commit(&caller).await;
                writer
            })
        };
        Self { host, all: (0..3).map(fill).collect() }
    }

    /// Keeps changing the collections while `story` goes on.
    pub(crate) fn write_during(&mut self, world: &mut World, story: impl FnOnce(&mut World)) {
        let done = Rc::new(Cell::new(false));
        let tasks = Vec::from_iter(self.all.drain(..).map(|mut writer| {
            let done = done.clone();
            world.spawn(self.host, async move |caller| {
                writer.write_until(&caller, &done).await;
                writer
            })
        }));
        story(world);
        done.set(true);
        self.all.extend(tasks.into_iter().map(|task| world.join(task)));
    }

    /// Checks that every key holds exactly what its model does.
    pub(crate) fn compare(&mut self, world: &mut World) {
        let all = std::mem::take(&mut self.all);
        self.all = world.block_on(self.host, async |caller| {
            for writer in &all {
                for key in writer.keys.as_flattened() {
                    writer.compare(&caller, key).await;
                }
            }
            all
        });
    }
}
