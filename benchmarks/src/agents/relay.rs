//! A slow network: UDP ports that pass each datagram on after a delay. It needs no privileges.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::net::{SocketAddr, UdpSocket};
use std::sync::Arc;
use std::sync::mpsc::{self, SyncSender};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;

/// Each way, so a round trip takes a millisecond more.
const DELAY: Duration = Duration::from_micros(500);
const MAX_HELD: usize = 4096;

struct Held {
    due: Instant,
    bytes: Vec<u8>,
    socket: Arc<UdpSocket>,
    to: SocketAddr,
}

/// Relays from each of the `fronts` to the node behind it, until standard input closes.
///
/// It uses threads, because the runtime's timers round to a millisecond.
pub(super) fn run(fronts: &[SocketAddr], nodes: &[SocketAddr]) -> Result<()> {
    let (queue, held) = mpsc::sync_channel::<Held>(MAX_HELD);
    for (front, &node) in fronts.iter().zip(nodes) {
        let (front, queue) = (Arc::new(UdpSocket::bind(front)?), queue.clone());
        thread::spawn(move || inward(&front, node, &queue));
    }
    thread::spawn(move || {
        for Held { due, bytes, socket, to } in held {
            thread::sleep(due.saturating_duration_since(Instant::now()));
            // A network may lose a datagram.
            let _ = socket.send_to(&bytes, to);
        }
    });
    std::io::copy(&mut std::io::stdin(), &mut std::io::sink())?;
    Ok(())
}

/// Each sender gets a socket of its own towards the node, by which the replies find their way.
fn inward(front: &Arc<UdpSocket>, node: SocketAddr, queue: &SyncSender<Held>) -> Result<()> {
    let mut backs = HashMap::new();
    delay(front, queue, |sender| {
        let back = match backs.entry(sender) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => {
                let back = Arc::new(UdpSocket::bind((node.ip(), 0))?);
                let (replies, front, queue) = (back.clone(), front.clone(), queue.clone());
                thread::spawn(move || delay(&replies, &queue, |_| Ok((front.clone(), sender))));
                new.insert(back)
            }
        };
        Ok((back.clone(), node))
    })
}

/// Queues all that `from` receives. `route` gives the way out for a sender's datagrams.
fn delay(
    from: &UdpSocket,
    queue: &SyncSender<Held>,
    mut route: impl FnMut(SocketAddr) -> Result<(Arc<UdpSocket>, SocketAddr)>,
) -> Result<()> {
    let mut buffer = vec![0; 1 << 16];
    loop {
        let (size, sender) = from.recv_from(&mut buffer)?;
        let (socket, to) = route(sender)?;
        let bytes = buffer[..size].to_vec();
        queue.send(Held { due: Instant::now() + DELAY, bytes, socket, to })?;
    }
}
