//! Who is loading which missing key, and who waits for a key to change.
//!
//! Backups have none of this. A handover passes the loads on; after a crash their results are not
//! stored. Either way, the waiters ask again.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use crate::link::{Link, Origin};
use crate::partition::context::Context;
use crate::protocol::call::op::LOAD_LEASE;
use crate::protocol::call::reply::Reply;
use crate::protocol::call::step::Ticket;
use crate::protocol::change::{Change, in_chunks};
use crate::protocol::database::covers;
use crate::protocol::message::{Answer, Header, TryId};
use crate::time::Instant;

/// The most keys with a load or a waiter in one partition, and the most waiters for each.
const MAX_KEYS: usize = 4_096;
const MAX_WAITERS: usize = 16_384;

const LONGEST_WAIT: Duration = Duration::from_secs(1);

struct Load {
    ticket: Ticket,
    holder: Origin,
    until: Instant,
}

#[derive(Default)]
struct Watched {
    load: Option<Load>,
    waiters: Vec<(Origin, TryId, Instant)>,
}

impl Watched {
    fn wake(&mut self, cx: &mut Context, due: Instant) {
        for (origin, id, _) in self.waiters.extract_if(.., |waiter| waiter.2 <= due) {
            cx.answer(&origin, id, Answer::Done(Ok(Reply::Again)));
        }
    }
}

#[derive(Default)]
pub(crate) struct Loads {
    keys: BTreeMap<Bytes, Watched>,
}

impl Loads {
    pub(crate) fn has_room(&self, key: &[u8]) -> bool {
        self.keys
            .get(key)
            .map_or(self.keys.len() < MAX_KEYS, |watched| watched.waiters.len() < MAX_WAITERS)
    }

    /// Gives `holder` the right to load `key`, unless another has it.
    pub(crate) fn begin(
        &mut self,
        cx: &mut Context,
        key: &Bytes,
        holder: &Origin,
    ) -> Option<Ticket> {
        let load = &mut self.keys.entry(key.clone()).or_default().load;
        let fresh = || Load {
            ticket: Ticket(cx.rng.u64(..)),
            holder: holder.clone(),
            until: cx.now + LOAD_LEASE,
        };
        load.is_none().then(fresh).map(|fresh| load.insert(fresh).ticket)
    }

    pub(crate) fn stands(&self, key: &[u8], ticket: Ticket) -> bool {
        self.keys
            .get(key)
            .and_then(|watched| watched.load.as_ref())
            .is_some_and(|load| load.ticket == ticket)
    }

    pub(crate) fn hold(&mut self, cx: &mut Context, key: &[u8], ticket: Ticket, keep: bool) {
        match self.keys.get_mut(key).and_then(|watched| watched.load.as_mut()) {
            Some(load) if load.ticket == ticket && keep => load.until = cx.now + LOAD_LEASE,
            Some(load) if load.ticket == ticket => self.release(cx, key),
            _ => {}
        }
    }

    /// Answers the call when `key` changes or its load ends, and in good time if neither happens.
    pub(crate) fn park(&mut self, cx: &Context, key: &Bytes, origin: &Origin, header: &Header) {
        let until = cx.now + LONGEST_WAIT.min(header.timeout() / 2);
        self.keys.entry(key.clone()).or_default().waiters.push((origin.clone(), header.id, until));
    }

    /// Voids the loads that `change` overtakes, and wakes their waiters.
    pub(crate) fn changed(&mut self, cx: &mut Context, change: &Change) {
        match change {
            _ if self.keys.is_empty() => {}
            Change::Clear { prefix } | Change::Void { prefix } => self.release_under(cx, prefix),
            _ => change.key().into_iter().for_each(|key| self.release(cx, key)),
        }
    }

    pub(crate) fn is_loading(&self, key: &[u8]) -> bool {
        self.keys.get(key).is_some_and(|watched| watched.load.is_some())
    }

    fn release(&mut self, cx: &mut Context, key: &[u8]) {
        if let Some(mut watched) = self.keys.remove(key) {
            watched.wake(cx, Instant::NEVER);
        }
    }

    fn release_under(&mut self, cx: &mut Context, prefix: &[u8]) {
        for (_, mut watched) in self.keys.extract_if(.., |key, _| covers(prefix, key)) {
            watched.wake(cx, Instant::NEVER);
        }
    }

    pub(crate) fn wake_all(&mut self, cx: &mut Context) {
        self.keys.values_mut().for_each(|watched| watched.wake(cx, Instant::NEVER));
    }

    /// As many of the running loads as one message should carry.
    pub(crate) fn running(&self) -> Vec<(Bytes, Ticket)> {
        let all = self
            .keys
            .iter()
            .filter_map(|(key, watched)| Some((key.clone(), watched.load.as_ref()?.ticket)));
        in_chunks(all, |(key, _)| key.len()).next().unwrap_or_default()
    }

    /// Takes over the former owner's loads. Nothing may have been written since it stopped.
    pub(crate) fn inherit(&mut self, cx: &Context, loads: Vec<(Bytes, Ticket)>) {
        for (key, ticket) in loads {
            let load = Load { ticket, holder: Origin::Local, until: cx.now + LOAD_LEASE };
            self.keys.entry(key).or_default().load = Some(load);
        }
    }

    pub(crate) fn link_closed(&mut self, link: &Arc<Link>) {
        let loads = self.keys.values_mut().filter_map(|watched| watched.load.as_mut());
        loads.filter(|load| load.holder.is(link)).for_each(|load| load.until = Instant::ZERO);
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.keys.is_empty()
    }

    pub(crate) fn tick(&mut self, cx: &mut Context) {
        self.keys.retain(|_, watched| {
            let lapsed = watched.load.take_if(|load| load.until <= cx.now).is_some();
            watched.wake(cx, if lapsed { Instant::NEVER } else { cx.now });
            watched.load.is_some() || !watched.waiters.is_empty()
        });
    }
}
