//! Who joins and leaves, told from one view to the next.

use std::sync::Arc;

use covey_core::{Member, Profile, View};
use futures_util::{StreamExt as _, stream};

use super::feed;
use super::feed::Feed;
use super::raw::Raw;

/// A change among a cluster's members. A node that restarts leaves and joins.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Membership {
    /// The node is a member.
    Joined(Profile),
    /// It left or was dropped.
    Left(Profile),
    /// The listener fell behind, and may not hear of a node that came and went meanwhile. The
    /// changes that follow still add up to the present members.
    Skipped,
}

pub(crate) fn changes(raw: &Raw) -> Feed<Membership> {
    // Listening starts first, so that no view falls between the two.
    let later = feed::received(raw.views());
    let views = stream::iter(raw.view().map(Some)).chain(later);
    let mut told = Told::default();
    Feed::new(views.flat_map(move |view| {
        stream::iter(view.map_or(vec![Membership::Skipped], |view| told.advance_to(view)))
    }))
}

/// The last view that a listener was told of.
#[derive(Default)]
struct Told(Option<Arc<View>>);

impl Told {
    fn advance_to(&mut self, new: Arc<View>) -> Vec<Membership> {
        let old = self.0.as_deref();
        // The view that the feed starts from can be ahead of those that were on their way.
        if old.is_some_and(|old| old.cluster == new.cluster && old.epoch >= new.epoch) {
            return Vec::new();
        }
        let before = old.map_or(&[][..], |old| &old.members);
        let left = only_in(before, &new.members).map(Membership::Left);
        let joined = only_in(&new.members, before).map(Membership::Joined);
        let changes = left.chain(joined).collect();
        self.0 = Some(new);
        changes
    }
}

fn only_in(these: &[Member], others: &[Member]) -> impl Iterator<Item = Profile> {
    let unmatched = these.iter().filter(|one| others.iter().all(|other| other.id != one.id));
    unmatched.map(|member| member.profile.clone())
}
