//! What the log says of views and health: one line for each change that matters.

use tracing::{info, warn};

use crate::error::Error;
use crate::id::NodeId;
use crate::view::View;

pub(super) fn tell(me: NodeId, old: Option<&View>, new: &View) {
    let (cluster, epoch) = (new.cluster, new.epoch.0);
    if !new.has(me) {
        return;
    }
    let Some(old) = old.filter(|old| old.cluster == new.cluster && old.has(me)) else {
        let members = new.members.len();
        match old.filter(|old| old.has(me)) {
            Some(old) => {
                warn!(%cluster, epoch, members, was = %old.cluster, "going on as a new cluster, for lack of a quorum")
            }
            None => info!(%cluster, epoch, members, "this node is now a member"),
        }
        return;
    };
    for member in new.members.iter().filter(|member| !old.has(member.id)) {
        info!(epoch, member = member.profile.name, address = %member.profile.address, "a member joined");
    }
    for member in old.members.iter().filter(|member| !new.has(member.id)) {
        let (member, address, left) =
            (&member.profile.name, member.profile.address, member.leaving);
        if left {
            info!(epoch, member, %address, "a member left")
        } else {
            warn!(epoch, member, %address, "a member is gone")
        }
    }
    if new.lost > old.lost {
        warn!(epoch, partitions = new.lost - old.lost, "partitions were lost, and start empty");
    }
    if new.is_settled() && !old.is_settled() {
        info!(
            epoch,
            members = new.members.len(),
            "every partition is in place, with all its copies"
        );
    }
    if new.declarations != old.declarations {
        settings(old, new);
    }
}

/// Tells that this process has begun to refuse calls, or has ceased to.
pub(super) fn tell_refusal(refusal: Option<&Error>) {
    match refusal {
        Some(refusal) => warn!("refusing calls: {refusal}"),
        None => info!("taking calls again"),
    }
}

fn settings(old: &View, new: &View) {
    let (old, new) = (&old.declarations, &new.declarations);
    if new.defaults != old.defaults {
        info!(settings = %new.defaults, "the default settings changed");
    }
    for (index, cache) in new.caches.iter().enumerate() {
        let (was, settings) =
            (old.caches.get(index).map(|cache| old.in_force(cache)), new.in_force(cache));
        match was {
            None => info!(cache = cache.name, %settings, "a cache was declared"),
            Some(was) if was != settings => {
                info!(cache = cache.name, %settings, %was, "a cache's settings changed")
            }
            Some(_) => {}
        }
    }
}
