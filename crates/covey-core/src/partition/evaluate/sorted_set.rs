//! Giving the members of a sorted set their scores.

use bytes::Bytes;

use super::collection::Edited;
use super::plain;
use crate::protocol::call::elements::Scoring;
use crate::protocol::call::reply::{Effect, Skip};
use crate::protocol::collection::Score;

pub(super) fn score(
    set: &mut Edited,
    members: &[(Bytes, Score)],
    scoring: Scoring,
    effect: &mut Effect,
) -> Result<(), Skip> {
    // A sum can fail, which it must do before any edit.
    let most = if scoring.increments { 1 } else { usize::MAX };
    for (name, given) in members.iter().take(most) {
        let old = set.current().get(name).map(Score::of);
        let new = match old {
            None if scoring.only_existing => continue,
            Some(_) if scoring.only_new => continue,
            Some(old) if scoring.increments => {
                Score::new(old.get() + given.get()).ok_or(Skip::NotFinite)?
            }
            _ => *given,
        };
        let is_held_back =
            |old| (scoring.only_greater && new <= old) || (scoring.only_less && new >= old);
        if old.is_some_and(is_held_back) {
            continue;
        }
        effect.found = scoring.increments.then(|| plain::as_found(new.to_bytes()));
        if old != Some(new) {
            effect.number += i64::from(old.is_none() || scoring.counts_changes);
            set.change(name.clone(), old.map(Score::to_bytes).as_deref(), Some(new.to_bytes()));
        }
    }
    Ok(())
}
