//! The named locks that this process holds or waits for. It renews them, and gives them up at its end.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use covey_core::{Action, Claimant, Error, Instant, LOCK_LEASE, LockAction, Op, Reply, Step};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::call::Call;
use super::{Process, clock};
use crate::security::secret::random;

pub(crate) const RENEW_EVERY: Duration = Duration::from_millis(500);

/// The shortest pause between two calls about one claim.
pub(crate) const ASK_EVERY: Duration = Duration::from_millis(50);

/// The time that a holder gets to hear of its loss. At a lease's end, it also allows for clocks that drift.
const NOTICE: Duration = Duration::from_millis(500);

/// How long after it has asked for a lease a holder trusts it.
pub(crate) const TRUST: Duration = LOCK_LEASE.saturating_sub(NOTICE);

#[derive(Clone, Copy, PartialEq)]
enum State {
    Waiting,
    HeldUntil(Instant),
    Over,
}

/// One attempt to hold a lock.
pub(crate) struct Claim {
    key: Bytes,
    by: Claimant,
    /// Its receivers are the calls of [`lost`](Self::lost) that have yet to return.
    state: watch::Sender<State>,
}

impl Claim {
    pub(crate) fn op(&self, action: LockAction) -> Op {
        Step::new(self.key.clone(), Action::Lock { by: self.by, action }).into()
    }

    pub(crate) fn await_turn(&self) -> Op {
        Op::AwaitTurn { key: self.key.clone(), by: self.by }
    }

    /// Takes the lease that was asked for at `sent`. † Once it has been seen as lost, it stays so.
    pub(crate) fn hold(&self, sent: Instant) -> bool {
        self.state.send_if_modified(|state| {
            let stands = match *state {
                State::Waiting => true,
                State::HeldUntil(end) => clock::now() < end,
                State::Over => false,
            };
            stands.then(|| *state = State::HeldUntil(sent + TRUST)).is_some()
        })
    }

    pub(crate) fn held_until(&self) -> Option<Instant> {
        match *self.state.borrow() {
            State::HeldUntil(end) if clock::now() < end => Some(end),
            _ => None,
        }
    }

    pub(crate) fn is_over(&self) -> bool {
        *self.state.borrow() == State::Over
    }

    pub(crate) fn end(&self) {
        self.state.send_replace(State::Over);
    }

    pub(crate) async fn lost(&self) {
        let mut state = self.state.subscribe();
        while self.held_until().is_some() && state.changed().await.is_ok() {}
    }

    /// Makes a call whose error no caller gets.
    pub(crate) fn call(&self, process: &Process, action: LockAction) -> Call {
        process.inbox.submit_uncounted(self.op(action))
    }

    /// Runs on the process's own thread, since the holder's may be blocked by its work.
    async fn renew(self: Arc<Self>, process: Arc<Process>) {
        while let Some(end) = self.held_until() {
            let pause = (end - TRUST + RENEW_EVERY - clock::now()).max(ASK_EVERY);
            sleep(pause.min(end - clock::now())).await;
            if self.held_until().is_none() {
                break;
            }
            let sent = clock::now();
            match timeout(end - sent, self.call(&process, LockAction::Renew)).await {
                Ok(Ok(Reply::Written(_))) if self.hold(sent) => {}
                Ok(Err(error)) if error != Error::Stopped => {}
                _ => break,
            }
        }
        self.end();
    }
}

struct Listed {
    claim: Arc<Claim>,
    has_renewer: bool,
}

struct Table {
    /// Each belongs to a caller's `Lock`, or to its wait for one.
    claims: HashMap<[u8; 12], Listed, ahash::RandomState>,
    /// Claimants count up from a random start, so that those of two processes do not meet.
    last: u128,
}

/// `None` once the process is ending.
pub(crate) struct Locks(Mutex<Option<Table>>);

impl Locks {
    pub(super) fn new() -> Self {
        let last = u128::from_le_bytes(random().as_chunks().0[0]);
        Self(Mutex::new(Some(Table { claims: HashMap::default(), last })))
    }

    pub(crate) fn add(&self, key: Bytes) -> Result<Arc<Claim>, Error> {
        let mut table = self.0.lock();
        let Table { claims, last } = table.as_mut().ok_or(Error::Stopped)?;
        *last = last.wrapping_add(1);
        let by = Claimant(last.to_le_bytes().as_chunks().0[0]);
        let claim = Arc::new(Claim { key, by, state: watch::Sender::new(State::Waiting) });
        claims.insert(by.0, Listed { claim: claim.clone(), has_renewer: false });
        Ok(claim)
    }

    pub(crate) fn remove(&self, claim: &Claim) {
        claim.end();
        if let Some(table) = &mut *self.0.lock() {
            table.claims.remove(&claim.by.0);
        }
    }

    /// The claims that have become held since it was last called.
    fn newly_held(&self) -> Vec<Arc<Claim>> {
        let mut held = Vec::new();
        for listed in self.0.lock().iter_mut().flat_map(|table| table.claims.values_mut()) {
            if !listed.has_renewer && matches!(*listed.claim.state.borrow(), State::HeldUntil(_)) {
                listed.has_renewer = true;
                held.push(listed.claim.clone());
            }
        }
        held
    }

    /// Ends every claim here, and lets no more begin.
    pub(crate) fn close(&self) -> Vec<Arc<Claim>> {
        let all = self.0.lock().take().into_iter().flat_map(|table| table.claims.into_values());
        all.map(|listed| listed.claim).inspect(|claim| claim.end()).collect()
    }
}

/// Starts to renew each lock before that is first due. So a lock that is held briefly needs no task or
/// timer, and does not wake the process's thread for one.
pub(crate) async fn renew_all(process: Arc<Process>) {
    loop {
        sleep(RENEW_EVERY / 2).await;
        for claim in process.locks.newly_held() {
            tokio::spawn(claim.renew(process.clone()));
        }
    }
}

/// Closes the process's locks, and starts to release them. † Their holders hear of that first.
pub(crate) async fn release_all(process: &Process) {
    let claims = process.locks.close();
    let heard = async {
        for claim in &claims {
            claim.state.closed().await;
        }
    };
    _ = timeout(NOTICE, heard).await;
    claims.iter().for_each(|claim| drop(claim.call(process, LockAction::Release)));
}
