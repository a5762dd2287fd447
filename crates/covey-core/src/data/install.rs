//! Carries what membership has decided out to every shard.

use std::mem;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::{Helm, Peer, logging};
use crate::client::calls::Route;
use crate::control::Output;
use crate::host::{Notice, Waiter};
use crate::link::Origin;
use crate::partition::LocalView;
use crate::protocol::call::error::Error;
use crate::protocol::view::{Placement, View};
use crate::time::Instant;

impl<W: Waiter> Peer<W> {
    /// The operator's word to go on as a new and empty cluster. Refused while there is a quorum.
    pub fn start_over(&self, now: Instant) -> Result<(), Error> {
        let mut helm = self.helm.lock();
        helm.membership.start_over(now)?;
        self.steer(now, &mut helm);
        Ok(())
    }

    pub(super) fn steer(&self, now: Instant, helm: &mut Helm) {
        let shared = &self.process.shared;
        for effect in mem::take(&mut helm.membership.outputs) {
            match effect {
                Output::Dial(address) => shared.notices.push(Notice::Dial(address)),
                Output::View { view, is_member } => self.install(now, helm, view, is_member),
                Output::Rejoining => self.discard(now, helm),
            }
        }
        // A lease under a new view is shown only once every partition knows that view.
        let lease_end = helm.membership.lease_end();
        if lease_end != shared.lease.get() {
            shared.lease.set(lease_end);
        }
    }

    fn install(&self, now: Instant, helm: &mut Helm, view: Arc<View>, is_member: bool) {
        let (process, me) = (&self.process, helm.membership.id);
        let old = helm.routing.replace(view.clone());
        logging::tell(me, old.as_deref(), &view);
        let same_cluster = old.as_ref().filter(|old| old.cluster == view.cluster);
        let asks_may_wait = same_cluster
            .is_none_or(|old| old.declarations != view.declarations || old.asks != view.asks);
        if same_cluster.is_none() {
            process.asks.compare_with(&view);
        }
        if same_cluster.is_none_or(|old| old.declarations != view.declarations) {
            // An old cluster may still be running, and renewing the leases on its copies. And a
            // copy keeps to the settings and the ledger that its cache had when it was made.
            view.partitions().for_each(|(partition, _)| process.near.revoke(partition));
            (helm.catalog, helm.settings_epoch) =
                (Arc::new(helm.catalog.with(&view.declarations)), view.epoch);
        }
        if old.is_some_and(|old| may_hide_events(&old, &view)) {
            process.shared.subscribers.skip(false);
        }
        self.max_value.store(view.settings.max_value, Relaxed);
        self.largest_value.fetch_max(view.largest_value, Relaxed);

        helm.member_view = is_member.then(|| view.clone());
        let seat = is_member.then(|| Arc::new(LocalView { me, view: view.clone() }));
        for ((partition, mut shard), placement) in self.all_shards().zip(&view.placements) {
            self.owned[partition.index()].store(placement.owner() == Some(me), Relaxed);
            shard.calls.reroute(placement.owner().map(|owner| Route {
                cluster: view.cluster,
                owner,
                owner_since: placement.owner_since,
                incarnation: placement.incarnation,
                settings_epoch: helm.settings_epoch,
                max_value: view.settings.max_value,
                via: if owner == me {
                    Some(Origin::Local)
                } else {
                    process.shared.link(owner).map(Origin::Remote)
                },
            }));
            shard.act(now, process, |partition, cx| {
                seat.iter().for_each(|seat| partition.install(cx, seat));
                partition.adopt(&helm.catalog);
            });
        }
        self.restore(now, helm, &view);
        if asks_may_wait {
            process.asks.compare_with(&view);
        }
        *process.view.write() = Some(view.clone());
        process.shared.notices.push(Notice::View(view));
    }

    /// Ends this life as a member. Its calls carry on.
    fn discard(&self, now: Instant, helm: &mut Helm) {
        self.process.shared.lease.set(Instant::ZERO);
        let copies = self.all_shards().map(|(_, mut shard)| {
            shard.calls.reroute(None);
            shard.act(now, &self.process, |partition, cx| partition.discard(cx))
        });
        let copies = copies.collect();
        if let Some(view) = helm.member_view.take() {
            helm.membership.note_discarded(view.cluster, copies);
        }
        helm.membership.links().iter().for_each(|link| self.drop_link(now, helm, link));
        self.process.shared.notices.push(Notice::Rejoining);
    }
}

/// Whether an owner may have gone with events that this process never got: one that it knew, or one
/// that came and went in views that it did not see.
fn may_hide_events(old: &View, new: &View) -> bool {
    let moved_unseen = |placement: &Placement| placement.owner_since > old.epoch.next();
    old.members.iter().any(|member| member.holds_data() && !new.has(member.id))
        || new.placements.iter().any(moved_unseen)
}
