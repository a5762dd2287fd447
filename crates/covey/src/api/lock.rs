//! A lock with a fencing token, which also serves to elect a leader.

use std::fmt;
use std::time::Duration;

use bytes::Bytes;
use covey_core::{Action, Claimant, Error, Instant, LOCK_LEASE, LockAction, Op, Step, lock_key};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::cache::Attempt;
use super::raw::Raw;
use crate::process::clock;
use crate::security::secret::random;

const RENEW_EVERY: Duration = Duration::from_millis(500);

/// How long after it has asked for a lease a holder trusts it. The rest allows for clocks that drift, and
/// for the time that it takes to hear of the loss.
const TRUST: Duration = LOCK_LEASE.saturating_sub(Duration::from_millis(500));

/// How often [`Node::try_lock`](crate::Node::try_lock) asks while an unknown holder's lease may run.
const ASK_EVERY: Duration = Duration::from_millis(50);

/// A lock that is held. It renews itself, and is released when it is dropped.
///
/// A process can be paused at any point, and wake up after another has got the lock. So give the
/// [`token`](Self::token) to whatever the lock protects, and have that refuse lower ones.
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), covey::Error> {
/// # let cluster = covey::testing::Cluster::start(1).await; let node = cluster.node(0);
/// # async fn rotate(_: u64) {}
/// let lock = node.lock("rotate-keys").await?;
/// tokio::select! {
///     () = lock.lost() => eprintln!("another process goes on"),
///     () = rotate(lock.token()) => {}
/// }
/// lock.release().await
/// # }
/// ```
#[must_use = "the lock is released when this is dropped"]
pub struct Lock {
    claim: Claim,
    token: u64,
    /// Until when it is held. The channel closes when it is lost.
    until: watch::Receiver<Instant>,
    _renewing: AbortOnDropHandle<()>,
}

/// One attempt to hold a lock. It gives up what it has when it is dropped.
struct Claim {
    caller: Caller,
    is_over: bool,
}

#[derive(Clone)]
struct Caller {
    raw: Raw,
    key: Bytes,
    by: Claimant,
}

impl Caller {
    fn op(&self, action: LockAction) -> Op {
        Step::new(self.key.clone(), Action::Lock { by: self.by, action }).into()
    }

    /// Tells the token if it holds the lock, and otherwise 0 or, for an unknown holder, -1.
    async fn call(&self, action: LockAction) -> Result<i64, Error> {
        Ok(Attempt::of(self.raw.call(self.op(action)).await?)?.effect.number)
    }

    /// Runs on the process's own thread, since the holder's may be blocked by its work.
    async fn renew(self, until: watch::Sender<Instant>) {
        loop {
            let end = *until.borrow();
            let renewal = async {
                sleep((end - TRUST + RENEW_EVERY - clock::now()).max(ASK_EVERY)).await;
                (clock::now(), self.call(LockAction::Renew).await)
            };
            match timeout(end - clock::now(), renewal).await {
                // † Once it has been seen as lost, it stays so.
                Ok((sent, Ok(1..))) => {
                    if !until.send_if_modified(|end| {
                        (clock::now() < *end).then(|| *end = sent + TRUST).is_some()
                    }) {
                        return;
                    }
                }
                Ok((_, Err(error))) if error != Error::Stopped && clock::now() < end => {}
                _ => return,
            }
        }
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        if !self.is_over {
            // A call runs to its end without being awaited.
            drop(self.caller.raw.call(self.caller.op(LockAction::Release)));
        }
    }
}

impl Lock {
    /// With `Try`, it gives `None` if another holds the lock or waits for it.
    pub(super) async fn acquire(
        raw: &Raw,
        name: &str,
        how: LockAction,
    ) -> Result<Option<Self>, Error> {
        let by = Claimant(std::array::from_fn({
            let random = random();
            move |at| random[at]
        }));
        let mut claim =
            Claim { caller: Caller { raw: raw.clone(), key: lock_key(name), by }, is_over: false };
        loop {
            let (caller, sent) = (&claim.caller, clock::now());
            match (caller.call(how).await?, how) {
                (token @ 1.., _) if clock::now() + RENEW_EVERY < sent + TRUST => {
                    let (sender, until) = watch::channel(sent + TRUST);
                    let renewing =
                        AbortOnDropHandle::new(raw.runtime().spawn(caller.clone().renew(sender)));
                    return Ok(Some(Self {
                        claim,
                        token: token as u64,
                        until,
                        _renewing: renewing,
                    }));
                }
                // The answer took so long that its lease is of no use.
                (1.., _) => _ = caller.call(LockAction::Release).await?,
                (0, LockAction::Try) => {
                    claim.is_over = true;
                    return Ok(None);
                }
                (_, LockAction::Try) => {
                    _ = raw.until(sent + ASK_EVERY, std::future::pending::<()>()).await
                }
                _ => _ = raw.call(Op::AwaitTurn { key: caller.key.clone(), by }).await?,
            }
        }
    }

    /// Its fencing token, which is greater than that of every earlier holder.
    pub fn token(&self) -> u64 {
        self.token
    }

    /// Whether nobody else can have it yet.
    pub fn is_held(&self) -> bool {
        self.until.has_changed().is_ok() && clock::now() < *self.until.borrow()
    }

    /// Returns when the lock is lost, before anyone else can hold it. That happens when this process
    /// cannot reach the lock's owner for 3 seconds.
    pub async fn lost(&self) {
        let mut until = self.until.clone();
        while self.is_held() && until.changed().await.is_ok() {}
    }

    /// Gives the lock up, and returns once the next waiter can have it. After an error it is free within
    /// 4 seconds.
    pub async fn release(mut self) -> Result<(), Error> {
        self.claim.is_over = true;
        let Self { claim, _renewing, .. } = self;
        drop(_renewing);
        claim.caller.call(LockAction::Release).await.map(drop)
    }
}

impl fmt::Debug for Lock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Lock")
            .field("token", &self.token)
            .field("is_held", &self.is_held())
            .finish()
    }
}
