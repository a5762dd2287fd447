//! Keyspace notifications. Owners send their events to each node whose clients may want them, and that
//! node makes messages of them. The setting is an entry, so it is the same on every node.

use bytes::Bytes;
use covey::raw::{
    Action, Caller, Database, Event, EventKind, EventKinds, Glob, Kind, Life, Raw, Step,
};
use parking_lot::Mutex;

use super::topics::{Message, Scheme, Topic};
use crate::redis::error::{CommandError, Outcome};
use crate::redis::execute::plan::get_plain;

pub(crate) const SETTING: &str = "notify-keyspace-events";

/// The letters that `A` stands for, and the others, in the order in which Valkey lists them.
const CLASSES: &str = "g$lshzxetdn";
const OTHERS: &str = "KEm";

const KINDS: [(EventKind, &[u8]); 4] = [
    (EventKind::Removed, b":del"),
    (EventKind::Expired, b":expired"),
    (EventKind::Evicted, b":evicted"),
    (EventKind::Written, b""),
];

#[derive(Default)]
pub(crate) struct Keyspace(Mutex<State>);

#[derive(Default)]
struct State {
    /// The setting, as it was last read.
    letters: Bytes,
    /// How many topics name notifications of each of [`KINDS`].
    explicit: [usize; 4],
    /// How many patterns, such as `*`, match them among other channels. Owners send no events for
    /// those while the setting is off.
    incidental: usize,
    subscribed: EventKinds,
}

fn is_explicit(topic: &Topic) -> bool {
    topic.scheme != Scheme::Shard && topic.name.starts_with(b"__key")
}

/// Whether notifications can be for `topic`.
pub(super) fn may_concern(topic: &Topic) -> bool {
    let is_wide = || b"__key".starts_with(Glob::new(&topic.name).prefix());
    is_explicit(topic) || (topic.scheme == Scheme::Pattern && is_wide())
}

fn key() -> Bytes {
    Database::INTERNAL.prefix(SETTING.as_bytes())
}

pub(crate) async fn read_setting(raw: &Raw) -> Outcome<Bytes> {
    Ok(get_plain(raw, key()).await?.unwrap_or_default())
}

pub(crate) async fn write_setting(raw: &Raw, given: &[u8]) -> Outcome<()> {
    let is_known =
        |&letter| letter == b'A' || CLASSES.bytes().chain(OTHERS.bytes()).any(|it| it == letter);
    if !given.iter().all(is_known) {
        return Err(CommandError::err(format_args!(
            "CONFIG SET failed (possibly related to argument '{SETTING}') - \
             Invalid event class character. Use 'Ag$lshzxeKEtmdn'."
        )));
    }
    let among = |all: &str| Vec::from_iter(all.bytes().filter(|letter| given.contains(letter)));
    let is_all = given.contains(&b'A') || among(CLASSES).len() == CLASSES.len();
    let value = [if is_all { b"A".into() } else { among(CLASSES) }, among(OTHERS)].concat().into();
    let put = Action::Put { value, life: Life::default(), pinned: true };
    Ok(raw.call(Step::new(key(), put).into()).await.map(drop)?)
}

impl State {
    fn is_off(&self) -> bool {
        !self.letters.iter().any(|letter| b"KE".contains(letter))
    }

    fn subscribe(&mut self, raw: &Raw) {
        let is_wanted =
            |&(_, count): &(_, usize)| count > 0 || (self.incidental > 0 && !self.is_off());
        let kinds =
            KINDS.into_iter().zip(self.explicit).filter(is_wanted).map(|((kind, _), _)| kind);
        let kinds = kinds.collect();
        if std::mem::replace(&mut self.subscribed, kinds) != kinds {
            raw.shards().subscribe(raw.now(), None, kinds);
        }
    }
}

impl Keyspace {
    /// Takes note that `topic` has gained its first subscriber, or lost its last.
    pub(super) fn note_topic(&self, raw: &Raw, topic: &Topic, is_gained: bool) {
        if !may_concern(topic) {
            return;
        }
        let state = &mut *self.0.lock();
        let names = |(_, end): &(_, &[u8])| {
            topic.name.starts_with(b"__keyevent@") && topic.name.ends_with(end)
        };
        let counts = match KINDS[..3].iter().position(names) {
            _ if !is_explicit(topic) => std::slice::from_mut(&mut state.incidental),
            Some(kind) => &mut state.explicit[kind..=kind],
            None if is_other_event(topic) => &mut state.explicit[3..],
            None => &mut state.explicit[..],
        };
        counts
            .iter_mut()
            .for_each(|count| *count = if is_gained { *count + 1 } else { *count - 1 });
        state.subscribe(raw);
    }

    pub(super) fn has_listeners(&self) -> bool {
        let state = self.0.lock();
        state.incidental > 0 || state.explicit != [0; 4]
    }

    pub(super) fn is_off(&self) -> bool {
        self.0.lock().is_off()
    }

    /// Reads the setting again. If that fails, the last one stays.
    pub(crate) async fn refresh(&self, raw: &Raw) {
        if let Ok(letters) = read_setting(raw).await {
            let mut state = self.0.lock();
            state.letters = letters;
            state.subscribe(raw);
        }
    }

    /// The messages for an event, or `None` if it tells of a gap.
    pub(super) fn messages(&self, event: &Event) -> Option<impl Iterator<Item = Message> + use<>> {
        let (class, name) = match (event.kind, event.edit) {
            (EventKind::Skipped | EventKind::Cleared, _) => return None,
            (EventKind::Removed, _) => (b'g', "del"),
            (EventKind::Expired, _) => (b'x', "expired"),
            (EventKind::Evicted, _) => (b'e', "evicted"),
            (EventKind::Written, None) => (b'$', "set"),
            (EventKind::Written, Some((kind, removes))) => {
                let (class, names) = match kind {
                    Kind::Hash => (b'h', ["hset", "hdel"]),
                    Kind::Set => (b's', ["sadd", "srem"]),
                    Kind::SortedSet => (b'z', ["zadd", "zrem"]),
                    Kind::List => (b'l', ["rpush", "lrem"]),
                };
                (class, names[usize::from(removes)])
            }
        };
        let ((database, key), letters) =
            (Database::split(&event.key), self.0.lock().letters.clone());
        let is_told =
            database != Database::INTERNAL && letters.iter().any(|it| [b'A', class].contains(it));
        let message = |letter, space: &str, last: &[u8], payload: Bytes| {
            let channel =
                || [format!("__{space}@{}__:", database.number()).as_bytes(), last].concat();
            (is_told && letters.contains(&letter))
                .then(|| Message::new(Scheme::Channel, channel(), payload))
        };
        let by_key = message(b'K', "keyspace", key, name.into());
        Some(by_key.into_iter().chain(message(
            b'E',
            "keyevent",
            name.as_bytes(),
            event.key.slice_ref(key),
        )))
    }
}

/// Whether it is a single event's channel. All but `del`, `expired` and `evicted` come from writes.
fn is_other_event(topic: &Topic) -> bool {
    topic.scheme == Scheme::Channel && topic.name.starts_with(b"__keyevent@")
}
