//! Keeps large collections that change often from taking all of a follower's time.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use bytes::Bytes;

/// A collection rests for this many times as long as it took to read.
const REST_TO_READING: u32 = 9;

#[derive(Default)]
pub(super) struct Rests {
    until: BTreeMap<Bytes, Instant>,
    /// The keys that have changed during their rests.
    put_off: BTreeSet<Bytes>,
}

impl Rests {
    /// Begins the rest of a key whose reading `began` then.
    pub(super) fn begin(&mut self, key: &Bytes, began: Instant) {
        self.until.insert(key.clone(), Instant::now() + began.elapsed() * REST_TO_READING);
    }

    /// The keys to read now, of those that have `changed` and those that were put off.
    pub(super) fn due(&mut self, changed: &[Bytes], is_last_round: bool) -> Vec<Bytes> {
        let now = Instant::now();
        self.until.retain(|_, until| !is_last_round && now < *until);
        self.put_off.extend(changed.iter().cloned());
        self.put_off.extract_if(.., |key| !self.until.contains_key(key)).collect()
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_change_of_a_resting_key_is_put_off_but_not_forgotten() {
        let (mut rests, keys) = (Rests::default(), [Bytes::from("large"), "small".into()]);
        rests.begin(&keys[0], Instant::now() - Duration::from_secs(10));
        assert_eq!(rests.due(&keys, false), keys[1..]);
        assert_eq!(rests.due(&[], true), keys[..1]);
    }
}
