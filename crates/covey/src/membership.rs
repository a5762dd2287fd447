//! Who joins and leaves, told from one view to the next.

use std::sync::Arc;

use covey_core::{Profile, View};
use futures_util::{StreamExt as _, stream};

use crate::feed::{self, Feed};
use crate::raw::Raw;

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
    let later = feed::received(raw.views());
    let mut told: Option<Arc<View>> = None;
    Feed::new(stream::iter(raw.view().map(Some)).chain(later).flat_map(move |view| {
        stream::iter(match (view, told.as_deref()) {
            (None, _) => vec![Membership::Skipped],
            // The view that the feed starts from can be ahead of those that were on their way.
            (Some(new), Some(old)) if new.cluster == old.cluster && new.epoch <= old.epoch => {
                vec![]
            }
            (Some(new), old) => {
                let left = only_in(old, Some(&new)).map(Membership::Left);
                let changes =
                    left.chain(only_in(Some(&new), old).map(Membership::Joined)).collect();
                told = Some(new);
                changes
            }
        })
    }))
}

fn only_in(view: Option<&View>, other: Option<&View>) -> impl Iterator<Item = Profile> {
    let members = view.into_iter().flat_map(|view| &view.members);
    members
        .filter(move |member| other.is_none_or(|other| other.member(member.id).is_none()))
        .map(|member| member.profile.clone())
}
