//! One link, from its adoption to its end.

pub(crate) mod lanes;
pub(crate) mod lifeline;

use std::sync::Arc;
use std::time::Duration;

use covey_core::{Lane, Link, Message, Upcoming, Wire};
use quinn::{Connection, RecvStream};
use tokio::task::JoinSet;
use tokio::time::timeout;

use self::lanes::Lanes;
use super::connect::failure::{DONE, Failure};
use super::connect::hello::Hello;
use super::mesh::Mesh;
use crate::process::Process;
use crate::process::busy_poll;
use crate::process::clock;

/// How long a closed link may take to deliver what it was given.
const FLUSH: Duration = Duration::from_millis(500);

pub(crate) struct Running {
    pub(crate) mesh: Arc<Mesh>,
    pub(crate) connection: Connection,
    pub(crate) lanes: Lanes,
    pub(crate) link: Arc<Link>,
    pub(crate) theirs: Hello,
}

impl Running {
    pub(crate) async fn run(self: Arc<Self>) {
        let Self { mesh, connection, lanes, theirs, .. } = &*self;
        let write = |lane| lanes.clone().write(lane, connection.clone());
        let mut writers = JoinSet::from_iter(Lane::ALL.map(write));
        let mut lifelines = JoinSet::new();
        if let (Some(member), Some(address)) = (&mesh.member, theirs.address) {
            let confirm = member.lifelines.clone().confirm(connection.clone());
            lifelines.spawn(async { drop(confirm.await) });
            lifelines.spawn(member.lifelines.clone().keep(connection.clone(), theirs.id, address));
        }
        tokio::select! {
            () = self.read_lanes() => lanes.close(),
            () = lanes.closed() => {}
        }
        mesh.process.peer.disconnected(clock::now(), &self.link);
        let _ = timeout(FLUSH, async { while writers.join_next().await.is_some() {} }).await;
        connection.close(DONE, b"");
        mesh.forget(theirs.id, connection);
        mesh.process.without_lifeline.lock().remove(&theirs.id);
    }

    /// Ends when the other end has ended its lanes or the connection, and all that arrived is read;
    /// or when a reader fails.
    ///
    /// An end that closes waits to hear that its lanes have arrived. To end ours at once tells it
    /// so, where a bare acknowledgement would be delayed.
    async fn read_lanes(self: &Arc<Self>) {
        let mut readers = JoinSet::new();
        loop {
            tokio::select! {
                biased;
                stream = self.connection.accept_uni() => match stream {
                    Ok(stream) => drop(readers.spawn(self.clone().read_lane(stream))),
                    Err(error) => break self.report(&error.into()),
                },
                Some(ended) = readers.join_next() => if ended.is_err() || readers.is_empty() { return },
            }
        }
        while readers.join_next().await.is_some() {}
    }

    async fn read_lane(self: Arc<Self>, stream: RecvStream) {
        let Self { mesh, link, theirs, .. } = &*self;
        let receive = |now, message| match message {
            Message::Gossip(message) => {
                // Only a member's certificate lets a hello carry an address.
                if let (Some(member), Some(from)) = (&mesh.member, theirs.address) {
                    let _ = member.gossip.try_send((from, message));
                }
            }
            message => mesh.process.peer.receive(now, link, message),
        };
        let deliver = |now, batch: &mut Vec<Message>| {
            mesh.process.peer.prefetch(batch.iter().map(Upcoming::Message));
            batch.drain(..).for_each(|message| receive(now, message));
            mesh.heed_notices();
            busy_poll::note_work();
        };
        if let Err(fault) = lanes::read(stream, &mesh.process.peer.largest_value(), deliver).await {
            let failure = Failure::Refused(fault.to_string());
            self.report(&failure);
            failure.close(&self.connection);
        }
    }

    fn report(&self, failure: &Failure) {
        let Process { config, obstacles, .. } = &*self.mesh.process;
        match (failure.reason(config), self.theirs.address) {
            (Some(reason), Some(address)) => obstacles.cannot_reach(address, &reason),
            (Some(reason), None) => {
                obstacles.turned_away(self.connection.remote_address().ip(), &reason)
            }
            (None, _) => {}
        }
    }
}
