//! Why connections fail: kept for the status, and logged at a rate that no sender can raise.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::Obstacle;

/// How often a lasting obstacle is logged again.
const REPEAT: Duration = Duration::from_secs(30);
/// How soon a new reason for the same address may be logged.
const CHANGE: Duration = Duration::from_secs(2);
/// How long an obstacle is shown after it was last met.
const SHOWN: Duration = Duration::from_secs(10);
const MAX_REASON: usize = 400;

/// Part of a reason can come from the other end.
pub(crate) fn printable(reason: &str) -> String {
    reason.chars().map(|c| if c.is_control() { ' ' } else { c }).take(MAX_REASON).collect()
}

/// Strangers have a table of their own, so that they cannot crowd out this process's troubles.
#[derive(Debug, Default)]
pub(crate) struct Obstacles {
    dialling: Table<128>,
    accepting: Table<16>,
}

impl Obstacles {
    /// Notes why `address`, or a seed's name, could not be reached.
    pub(crate) fn cannot_reach(&self, address: impl ToString, reason: &str) {
        if let Some(Obstacle { address, reason }) = self.dialling.note(address.to_string(), reason)
        {
            tracing::warn!("cannot connect to {address}: {reason}");
        }
    }

    pub(crate) fn reached(&self, address: impl ToString) {
        self.dialling.0.lock().remove(&address.to_string());
    }

    pub(crate) fn turned_away(&self, from: std::net::IpAddr, reason: &str) {
        let from = from.to_canonical().to_string();
        if let Some(Obstacle { address, reason }) = self.accepting.note(from, reason) {
            tracing::warn!("turned away a connection from {address}: {reason}");
        }
    }

    pub(crate) fn current(&self) -> Vec<Obstacle> {
        [self.dialling.current(), self.accepting.current()].concat()
    }

    /// Adds to `trouble` what keeps this process from the first few addresses.
    pub(crate) fn explain(&self, mut trouble: String) -> String {
        for Obstacle { address, reason } in self.dialling.current().iter().take(3) {
            trouble += &format!("; {address}: {reason}");
        }
        trouble
    }
}

#[derive(Debug, Default)]
struct Table<const MAX: usize>(Mutex<BTreeMap<String, Entry>>);

#[derive(Debug)]
struct Entry {
    reason: String,
    met: Instant,
    logged: Option<(Instant, String)>,
}

impl<const MAX: usize> Table<MAX> {
    /// Returns the obstacle if it is time to log it.
    fn note(&self, address: String, reason: &str) -> Option<Obstacle> {
        let now = Instant::now();
        let mut entries = self.0.lock();
        entries.retain(|_, entry| now - entry.met < REPEAT);
        if entries.len() >= MAX && !entries.contains_key(&address) {
            return None;
        }
        let reason = printable(reason);
        let last = entries.remove(&address).and_then(|entry| entry.logged);
        let due = match &last {
            None => true,
            Some((at, told)) if *told == reason => now - *at >= REPEAT,
            Some((at, _)) => now - *at >= CHANGE,
        };
        let logged = if due { Some((now, reason.clone())) } else { last };
        entries.insert(address.clone(), Entry { reason: reason.clone(), met: now, logged });
        due.then_some(Obstacle { address, reason })
    }

    fn current(&self) -> Vec<Obstacle> {
        let entries = self.0.lock();
        let fresh = entries.iter().filter(|(_, entry)| entry.met.elapsed() < SHOWN);
        fresh
            .map(|(address, entry)| Obstacle {
                address: address.clone(),
                reason: entry.reason.clone(),
            })
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_of_failures_is_logged_once_for_each_of_a_few_addresses() {
        let table = Table::<4>::default();
        let logged = (0..1000).filter_map(|n| table.note(format!("host-{}", n % 50), "refused"));
        assert_eq!(logged.count(), 4);
        assert_eq!(table.current().len(), 4);
    }

    #[test]
    fn a_reason_cannot_forge_a_log_line() {
        let obstacle = Table::<1>::default().note("host".into(), "no\nINFO \u{1b}[0mfine").unwrap();
        assert_eq!(obstacle.reason, "no INFO  [0mfine");
    }
}
