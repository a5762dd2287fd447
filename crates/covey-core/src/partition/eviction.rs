//! What a partition does with the victims that the node's hand finds in it.
//!
//! † Only an owner removes entries, and an eviction is committed like any write. A follower that
//! is short of room therefore names its victims, and the owner sheds them.

use std::sync::Arc;

use bytes::Bytes;

use super::Partition;
use super::context::Context;
use super::owner::Owner;
use super::role::PartitionRole;
use crate::link::Link;
use crate::protocol::call::reply::EventKind;
use crate::protocol::change::{Change, Changes};
use crate::protocol::class::Class;
use crate::protocol::message::{Message, Replication};
use crate::store::eviction::Sweep;
use crate::store::room::Relief;
use crate::store::shedding::Shedding;

impl Partition {
    /// Moves the hand on, and gets rid of what it finds. Tells whether it is still in this partition.
    pub(crate) fn sweep(&mut self, cx: &mut Context, sweep: &mut Sweep) -> bool {
        if sweep.pool.relief == Relief::Spill {
            let (term, [complete, incoming]) = self.role.parts_mut();
            let Some(replica) = incoming.or(complete) else { return false };
            let Some(mut victims) = replica.store.sweep(cx.now, sweep) else { return false };
            if let Some(term) = term {
                victims.retain(|victim| !term.transactions.is_paused_on(&victim.key));
            }
            victims.iter().for_each(|victim| replica.store.spill(&victim.key));
        } else if let Some(mut owner) = self.owner(cx) {
            let Some(victims) = owner.replica.store.sweep(cx.now, sweep) else { return false };
            owner.evict(cx, victims.into_iter().map(|victim| victim.key));
        } else if let PartitionRole::Follower(follower) = &self.role
            && let Some((from, replica)) = follower.followed()
            && let Some(link) = cx.shared.link(from.owner).filter(|_| self.catalog.may_shed())
        {
            let Some(victims) = replica.store.sweep(cx.now, sweep) else { return false };
            let Some(shedding) = Shedding::new(&self.catalog, sweep.pool.relief, &victims) else {
                return true;
            };
            let victims = victims.into_iter().map(|victim| (victim.key, victim.class)).collect();
            // Answers come in the order of the requests, so both go in under one lock.
            let mut requests = link.replication.shedding.lock();
            requests.extend(link.is_open().then(|| Box::new(shedding) as Box<dyn Send>));
            link.send(Message::Replication(cx.partition, Replication::Shed(victims)));
        } else {
            return false;
        }
        true
    }

    /// Evicts a follower's victims, except those that have been used since it last heard of them.
    pub(super) fn shed(
        &mut self,
        cx: &mut Context,
        link: &Arc<Link>,
        mut victims: Vec<(Bytes, Class)>,
    ) {
        if let Some(mut owner) = self.owner(cx) {
            // The follower had every committed write when it chose, so only an uncommitted one can
            // have made a victim new again.
            let written = owner.term.replicator.uncommitted_keys();
            let store = &mut owner.replica.store;
            victims.retain(|(key, class)| {
                !store.catalog().of(key).protects(*class)
                    && store.get(key).is_some_and(|entry| entry.class() == *class)
                    && !written.contains(key)
                    && !store.report_uses_of(cx.now, key)
            });
            owner.term.pass_on_touches(cx, owner.replica);
            owner.evict(cx, victims.into_iter().map(|(key, _)| key));
        }
        link.send(Message::Replication(cx.partition, Replication::ShedDone));
    }

    /// Tells the other replicas the uses of the entries of up to `pages` pages, which it takes from that
    /// number.
    pub(crate) fn report_uses(&mut self, cx: &Context, pages: &mut usize) {
        if let Some(owner) = self.owner(cx).filter(|owner| !owner.term.replicator.is_empty()) {
            owner.replica.store.report_uses(cx.now, pages);
            owner.term.pass_on_touches(cx, owner.replica);
        } else {
            self.report_uses_as_backup(cx, pages);
        }
    }
}

impl Owner<'_> {
    fn evict(&mut self, cx: &mut Context, keys: impl Iterator<Item = Bytes>) {
        let (store, mut changes) = (&mut self.replica.store, Changes::new());
        for key in keys.filter(|key| !self.term.transactions.locks.is_held(key)) {
            let Some(entry) = store.get(&key) else { continue };
            let counters = &store.catalog().of(&key).counters;
            let cause = if entry.has_expired(cx.now) {
                counters.expirations.add(1);
                EventKind::Expired
            } else {
                counters.evicted(entry.class());
                store.note_eviction(cx.now, &key);
                EventKind::Evicted
            };
            let removal = Change::Remove { key, cause };
            store.apply(cx.now, &removal);
            changes.push(removal);
        }
        if !changes.is_empty() {
            self.term.replicate(cx, self.replica, changes, None);
        }
    }
}
