//! Sharing a key among callers that read it and then write it on a condition.
//!
//! A caller on the key's owner needs no round trip between the two, so it wins every race that it
//! enters. A caller that keeps losing therefore takes the key's *turn*, for which the others wait.
//! The turn is the right to load a companion key that nobody writes, so it stores nothing and lapses
//! with its holder. It only paces callers: each write still has its condition.

use std::time::Duration;

use bytes::Bytes;
use covey_core::{Error, Instant, MAX_KEY, Op, Reply};

use super::guard::Guard;
use crate::api::raw::Raw;
use crate::process::clock;

/// A caller asks for the turn once it has lost this often.
const LOSSES_BEFORE_TURN: u32 = 2;
/// So does one try in this many, or a caller that always wins would never wait.
const TURN_ANYWAY: u32 = 32;
/// What the companion key ends with. No text has this byte.
const TURN: &[u8] = b"\xffturn";

/// One call's tries.
pub(crate) struct Contention<'a> {
    raw: &'a Raw,
    key: &'a [u8],
    deadline: Instant,
    losses: u32,
    turn: Option<Guard<'a>>,
}

impl<'a> Contention<'a> {
    pub(crate) fn new(raw: &'a Raw, key: &'a [u8], patience: Duration) -> Self {
        Self { raw, key, deadline: clock::now() + patience, losses: 0, turn: None }
    }

    /// Comes before a try. It may take the turn, or wait a second at most for another's to end.
    pub(crate) async fn give_way(&mut self) -> Result<(), Error> {
        let wants_turn = self.losses >= LOSSES_BEFORE_TURN || fastrand::u32(..TURN_ANYWAY) == 0;
        if !wants_turn || self.turn.is_some() {
            return Ok(());
        }
        let stem = &self.key[..self.key.len().min(MAX_KEY - TURN.len())];
        let key = Bytes::from([stem, TURN].concat());
        let request = Op::Load { key: key.clone(), unusable: None };
        if let Reply::Load(ticket) = self.raw.call(request).await? {
            self.turn = Some(Guard::new(self.raw, Op::HoldLoad { key, ticket, keep: false }));
            // Others wait for it now, so its pauses start short again.
            self.losses = 0;
        }
        Ok(())
    }

    /// Waits before the next try: not at all the first time, and then for a random time that
    /// doubles up to 64 ms, so that rivals spread out.
    pub(crate) async fn lost(&mut self) -> Result<(), Error> {
        self.losses += 1;
        let pause = Duration::from_micros(fastrand::u64(..500 << self.losses.min(7)));
        if clock::now() + pause > self.deadline {
            return Err(Error::Timeout);
        }
        if self.losses > 1 {
            // The caller may have no timer of its own.
            let timer = self.raw.runtime().spawn(async move { tokio::time::sleep(pause).await });
            timer.await.map_err(|_| Error::Stopped)?;
        }
        Ok(())
    }
}
