//! Finds the addresses at which to look for the cluster, again and again.

pub(crate) mod gossip;
pub(crate) mod lan;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use covey_core::{Error, Observation};
use tokio::sync::watch;
use tokio::task::spawn_blocking;
use tokio::time::sleep;

use super::context::NetContext;
use super::transport::address;
use crate::config::{DEFAULT_ADDRESS, Discovery};

/// How often a name is looked up again, and how often while a node that it stands for is absent.
/// Such a node may return at a new address, and must be reached before it founds a cluster.
const RESOLVE: Duration = Duration::from_secs(3);
const RESOLVE_ABSENT: Duration = Duration::from_millis(250);
/// How soon the core learns that an alias has ended with its link.
const REVISIT: Duration = Duration::from_millis(500);
/// The most addresses taken from one name or from the LAN.
const MAX_ADDRESSES: usize = 256;

/// What each seed, and then the LAN, gives now. `None` is no answer, or none yet.
type Found = Vec<Option<Vec<SocketAddr>>>;

pub(crate) fn start(
    net: &Arc<NetContext>,
    local: SocketAddr,
    mdns: Option<lan::Daemon>,
) -> Result<(), Error> {
    let cluster = &net.process.config.cluster;
    let on_lan = mdns.is_some();
    let mut seeds = cluster.seeds.clone();
    if seeds.is_empty() && !on_lan && net.process.address.is_none() {
        seeds.push(DEFAULT_ADDRESS.to_string());
    }
    let found = watch::Sender::new(vec![None; seeds.len() + usize::from(on_lan)]);
    let tell = |index: usize| {
        let found = found.clone();
        move |mut addresses: Option<Vec<SocketAddr>>| {
            if let Some(addresses) = &mut addresses {
                addresses.truncate(MAX_ADDRESSES);
            }
            found.send_modify(|found: &mut Found| found[index] = addresses);
        }
    };
    if let Some(daemon) = mdns {
        tokio::spawn(lan::start(daemon, &net.process, tell(seeds.len()))?);
    }
    for (index, seed) in seeds.into_iter().enumerate() {
        tokio::spawn(follow(net.clone(), seed, local, tell(index)));
    }
    tokio::spawn(report(net.clone(), found));
    Ok(())
}

/// Each seed has its own task, so that a slow name holds up no other.
async fn follow(
    net: Arc<NetContext>,
    seed: String,
    local: SocketAddr,
    tell: impl Fn(Option<Vec<SocketAddr>>),
) {
    let process = &net.process;
    if let Ok(literal) = seed.parse() {
        return tell(Some(vec![address::canonical(literal)]));
    }
    // Where seeds are counted towards a majority, each may stand for one node only.
    let one_node =
        process.address.is_some() && process.config.cluster.discovery == Discovery::Seeds;
    loop {
        let name = seed.clone();
        let Ok(resolved) = spawn_blocking(move || address::resolve(&name, local)).await else {
            return;
        };
        let addresses = match resolved {
            Ok(mut addresses) => {
                process.obstacles.reached(&seed);
                addresses.truncate(if one_node { 1 } else { MAX_ADDRESSES });
                Some(addresses)
            }
            Err(reason) => {
                process.obstacles.cannot_reach(&seed, &reason);
                None
            }
        };
        tell(addresses.clone());
        for _ in 0..RESOLVE.div_duration_f32(RESOLVE_ABSENT) as u32 {
            sleep(RESOLVE_ABSENT).await;
            if addresses.as_ref().is_none_or(|addresses| misses_a_node(&net, addresses)) {
                break;
            }
        }
    }
}

/// Whether a name may soon lead to a node that it does not lead to now.
fn misses_a_node(net: &NetContext, addresses: &[SocketAddr]) -> bool {
    let process = &net.process;
    let cluster = &process.config.cluster;
    let too_few = cluster.discovery == Discovery::Dns
        && cluster.expected_members.is_some_and(|expected| net.linked().len() + 1 < expected);
    match process.address {
        _ if process.shards.view().is_none() => true,
        Some(_) => too_few || addresses.iter().any(|&address| net.known_as(address).is_none()),
        None => process.is_unlinked(),
    }
}

/// Tells the core. A seed that is known to be an alias is given as the address that its node
/// advertises, by which the core knows it.
async fn report(net: Arc<NetContext>, found: watch::Sender<Found>) {
    let mut changes = found.subscribe();
    let mut told = Vec::new();
    loop {
        let found = changes.borrow_and_update().clone();
        let mut addresses = Vec::new();
        for &seed in found.iter().flatten().flatten() {
            let address = net.known_as(seed).unwrap_or(seed);
            if !addresses.contains(&address) {
                addresses.push(address);
            }
        }
        let complete = found.iter().all(Option::is_some);
        if addresses != told {
            told.clone_from(&addresses);
            net.hasten_tick();
        }
        net.engine.observe(Observation::Seeds { addresses, complete });
        tokio::select! {
            _ = changes.changed() => {}
            () = net.alias_found.notified() => {}
            () = sleep(REVISIT) => {}
        }
    }
}
