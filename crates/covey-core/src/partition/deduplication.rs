//! Recorded replies, which let a caller resend a write without running it twice.

use std::collections::VecDeque;
use std::time::Duration;

use smallvec::smallvec;

use crate::prefetch::{Depth, prefetch_front, prefetch_whole};
use crate::protocol::call::reply::{Effect, Reply};
use crate::protocol::change::{CallerId, Change};
use crate::shrink::Shrink;
use crate::time::{Instant, at_least};

/// The most callers that one partition remembers, and the most replies for each.
const MAX_CALLERS: usize = 16_384;
const MAX_REPLIES: usize = 65_536;

/// A reply, kept small in the usual case.
enum Recorded {
    OneStep { existed: bool, number: i64 },
    Other(Box<Reply>),
}

impl From<&Reply> for Recorded {
    fn from(reply: &Reply) -> Self {
        if let Reply::Written(effects) = reply
            && let [Effect { existed, previous: None, number, found: None, skipped: None }] =
                effects[..]
        {
            return Self::OneStep { existed, number };
        }
        Self::Other(Box::new(reply.clone()))
    }
}

impl From<&Recorded> for Reply {
    fn from(recorded: &Recorded) -> Self {
        match *recorded {
            Recorded::OneStep { existed, number } => {
                Self::Written(smallvec![Effect { existed, number, ..Effect::default() }])
            }
            Recorded::Other(ref reply) => (**reply).clone(),
        }
    }
}

struct Caller {
    id: CallerId,
    low_water: u64,
    /// The last deadline of its writes. No resend runs after that.
    keep_until: Instant,
    /// In the order of their numbers.
    replies: VecDeque<(u64, Recorded)>,
}

/// What is known of a write's number.
pub(crate) enum Seen {
    Never,
    Applied(Reply),
    /// † Its caller has moved on, so this is a delayed try that must not run.
    BelowLowWater,
    /// It was never applied, and there is no room to record it.
    NoRoom,
}

#[derive(Default)]
pub(crate) struct DedupTable {
    /// In the order of their ids.
    callers: Vec<Caller>,
}

impl DedupTable {
    fn index_of(&self, id: CallerId) -> Result<usize, usize> {
        self.callers.binary_search_by_key(&id, |caller| caller.id)
    }

    /// It does not know which caller will come, so it helps only while there are few.
    pub(crate) fn prefetch(&self, depth: Depth) {
        let few = self.callers.iter().take(4);
        match depth {
            Depth::Lists => few.for_each(prefetch_whole),
            Depth::Index => few.for_each(|caller| prefetch_front(&caller.replies)),
            Depth::Parts | Depth::Record => {}
        }
    }

    pub(crate) fn check(&self, caller: CallerId, number: u64, low_water: u64) -> Seen {
        let Ok(known) = self.index_of(caller).map(|at| &self.callers[at]) else {
            return if self.callers.len() < MAX_CALLERS { Seen::Never } else { Seen::NoRoom };
        };
        match known.replies.binary_search_by_key(&number, |reply| reply.0) {
            Ok(at) => Seen::Applied((&known.replies[at].1).into()),
            Err(_) if number < known.low_water => Seen::BelowLowWater,
            Err(_) if known.replies.len() >= MAX_REPLIES && low_water <= known.replies[0].0 => {
                Seen::NoRoom
            }
            Err(_) => Seen::Never,
        }
    }

    pub(crate) fn apply(&mut self, now: Instant, change: &Change) {
        let Change::Dedup { caller, number, low_water, keep, reply } = change else { return };
        let at = self.index_of(*caller).unwrap_or_else(|at| {
            let (keep_until, replies) = (now, VecDeque::with_capacity(1));
            self.callers.insert(at, Caller { id: *caller, low_water: 0, keep_until, replies });
            at
        });
        let known = &mut self.callers[at];
        known.low_water = known.low_water.max(*low_water);
        known.keep_until = known.keep_until.max(now + at_least(*keep));
        while known.replies.pop_front_if(|reply| reply.0 < known.low_water).is_some() {}
        if let Err(at) = known.replies.binary_search_by_key(number, |reply| reply.0) {
            known.replies.insert(at, (*number, reply.into()));
        }
    }

    /// Forgets the callers whose writes have all ended, and tells when to do so next.
    pub(crate) fn expire(&mut self, now: Instant) -> Instant {
        self.callers.retain(|caller| caller.keep_until > now);
        if self.callers.is_empty() {
            self.callers.shrink_to_fit();
            return Instant::NEVER;
        }
        self.callers.shrink();
        self.callers.iter_mut().for_each(|caller| caller.replies.shrink());
        now + Duration::from_secs(1)
    }

    pub(crate) fn snapshot(&self, now: Instant) -> impl Iterator<Item = Change> {
        self.callers.iter().flat_map(move |known| {
            let (low_water, keep) = (known.low_water, known.keep_until - now);
            known.replies.iter().map(move |(number, reply)| Change::Dedup {
                caller: known.id,
                number: *number,
                low_water,
                keep,
                reply: reply.into(),
            })
        })
    }
}
