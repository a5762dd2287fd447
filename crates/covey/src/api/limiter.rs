//! A rate limit that holds across the cluster.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use covey_core::{Action, Error, Instant, Step};

use super::cache::{Attempt, Cache, CacheBuilder};
use super::raw::Raw;
use crate::process::clock;
use crate::process::reminders::Reminders;

/// The longest that a limit's burst may take to come back.
const MAX_BACKLOG: Duration = Duration::from_secs(100 * 365 * 24 * 60 * 60);

/// How many calls are allowed in a period, and how many of them at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rate {
    count: u32,
    period: Duration,
    burst: u32,
}

impl Rate {
    /// `count` calls in each `period`. All of them may come at once, unless [`burst`](Self::burst)
    /// says otherwise.
    pub const fn new(count: u32, period: Duration) -> Self {
        Self { count, period, burst: count }
    }

    /// `count` calls a second.
    pub const fn per_second(count: u32) -> Self {
        Self::new(count, Duration::from_secs(1))
    }

    /// `count` calls a minute.
    pub const fn per_minute(count: u32) -> Self {
        Self::new(count, Duration::from_secs(60))
    }

    /// `count` calls an hour.
    pub const fn per_hour(count: u32) -> Self {
        Self::new(count, Duration::from_secs(3600))
    }

    /// Lets this many calls come at once, from a caller that has been quiet.
    #[must_use]
    pub const fn burst(self, burst: u32) -> Self {
        Self { burst, ..self }
    }

    /// The calls in each period.
    pub const fn count(self) -> u32 {
        self.count
    }

    /// The period.
    pub const fn period(self) -> Duration {
        self.period
    }

    /// Its burst: the most calls at once.
    pub const fn capacity(self) -> u32 {
        self.burst
    }

    /// The time that one call uses up. It is rounded up, so the rate is never exceeded.
    fn interval(self) -> Option<Duration> {
        let nanos = (self.count > 0).then(|| self.period.as_nanos().div_ceil(self.count.into()))?;
        let interval = Duration::from_nanos(nanos.try_into().ok()?);
        (Duration::from_nanos(1)..=MAX_BACKLOG)
            .contains(&interval.saturating_mul(self.burst))
            .then_some(interval)
    }
}

/// The answer of a [`Limiter`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use = "a call that is not allowed must be refused"]
pub struct Verdict {
    /// Whether the call may go on. One that may not has used nothing up.
    pub allowed: bool,
    /// How many more calls of cost 1 would be allowed now.
    pub remaining: u32,
    /// How long until the same call would be allowed, or zero if it was.
    pub retry_after: Duration,
    /// How long until the whole burst is there again.
    pub reset_after: Duration,
}

/// Limits the calls for each key to one [`Rate`], over all nodes and clients together. Each check is one
/// round trip to the key's owner. Clones are cheap.
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), covey::Error> {
/// # let cluster = covey::testing::Cluster::start(1).await; let node = cluster.node(0);
/// let calls = node.limiter("calls", covey::Rate::per_minute(100).burst(2)).await?;
/// assert!(calls.check("client-7").await?.allowed);
/// assert!(!calls.check_cost("client-7", 2).await?.allowed);
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Limiter {
    cache: Cache<String, ()>,
    rate: Rate,
    interval: Duration,
    refusals: Arc<Reminders<Refusal>>,
}

#[derive(Clone, Copy)]
struct Refusal {
    /// When the key's backlog ends, at the earliest and at the latest. The owner measured it at some
    /// time between the call's start and its answer.
    ends: [Instant; 2],
    asked: Instant,
}

/// How often a refused key's owner is asked again, since its entry may have been removed.
const ASK_AGAIN: Duration = Duration::from_secs(1);

impl<K, V> Cache<K, V> {
    /// A rate limit whose backlogs are entries of this cache, so that it needs no cache or rights of
    /// its own. Check it only for keys that the cache's other entries cannot have.
    pub fn limiter(&self, rate: Rate) -> Result<Limiter, Error> {
        let (raw, name) = (self.raw(), self.name());
        let interval = rate.interval().ok_or_else(|| {
            let rule = "a count, a period and a burst above zero, and a burst that is back within a century";
            raw.count(Error::Config(format!("the rate of limiter {name:?} must have {rule}")))
        })?;
        let cache = CacheBuilder::new(raw.clone(), name).attach()?;
        Ok(Limiter { cache, rate, interval, refusals: Arc::default() })
    }
}

impl Limiter {
    pub(super) async fn open(raw: &Raw, name: &str, rate: Rate) -> Result<Self, Error> {
        let builder = || CacheBuilder::new(raw.clone(), name);
        // A wrong rate must not leave a declaration behind.
        let limiter = builder().attach::<String, ()>()?.limiter(rate)?;
        builder().open::<String, ()>().await?;
        Ok(limiter)
    }

    /// Its rate.
    pub fn rate(&self) -> Rate {
        self.rate
    }

    /// Counts one call for `key`, if its rate allows that.
    pub async fn check(&self, key: &str) -> Result<Verdict, Error> {
        self.check_cost(key, 1).await
    }

    /// Like [`check`](Self::check), for a call that counts as `cost` calls. That may be the burst at most.
    pub async fn check_cost(&self, key: &str, cost: u32) -> Result<Verdict, Error> {
        let burst = self.rate.burst;
        if cost > burst {
            let why =
                format!("a cost of {cost} is never allowed by a limiter whose burst is {burst}");
            return Err(self.cache.raw().count(Error::Invalid(why)));
        }
        let (cost, capacity, sent) = (self.interval * cost, self.interval * burst, clock::now());
        let verdict = |allowed, backlog: Duration| Verdict {
            allowed,
            // Both are under a century, so they fit.
            remaining: (capacity.saturating_sub(backlog).as_nanos() as u64
                / self.interval.as_nanos() as u64) as u32,
            retry_after: if allowed {
                Duration::ZERO
            } else {
                (backlog + cost).saturating_sub(capacity)
            },
            reset_after: backlog,
        };
        // No check shortens a backlog, so a key that was refused can be refused again without a call.
        let known = self.refusals.get(key.as_bytes());
        let known = known.filter(|it| it.ends[0] - sent + cost > capacity);
        let refuse = |known: Refusal| verdict(false, known.ends[1] - sent);
        match known {
            Some(known) if sent - known.asked < ASK_AGAIN => return Ok(refuse(known)),
            Some(known) => self.refusals.set(key.as_bytes(), Refusal { asked: sent, ..known }),
            None => {}
        }
        let step = Step::new(self.cache.identity(key)?, Action::Throttle { cost, capacity });
        let attempt = match self.cache.raw().call_at(sent, step.into()).await {
            Ok(reply) => Attempt::of(reply)?,
            Err(error) => return known.map(refuse).ok_or(error),
        };
        let backlog = Duration::from_nanos(attempt.effect.number.max(0) as u64);
        if !attempt.applied || known.is_some() {
            let ends = [sent + backlog, clock::now() + backlog];
            self.refusals.set(key.as_bytes(), Refusal { ends, asked: sent });
        }
        Ok(verdict(attempt.applied, backlog))
    }
}

impl fmt::Debug for Limiter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Limiter")
            .field("name", &self.cache.name())
            .field("rate", &self.rate)
            .finish()
    }
}
