//! Discovery by mDNS. What it hears is only a hint of where to dial: TLS decides who gets in.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::Duration;

use covey_core::Error;
use mdns_sd::{IfKind, ServiceDaemon, ServiceEvent, ServiceInfo};
use tokio::time::{Instant, timeout_at};

use super::MAX_ADDRESSES;
use crate::process::Process;

const SERVICE: &str = "_covey._udp.local.";
/// How long running nodes get to answer, before a new one may take itself to be among the first.
const LISTEN_FIRST: Duration = Duration::from_millis(1500);

/// The mDNS daemon, whose thread stops along with the node.
pub(crate) struct Daemon(ServiceDaemon);

impl Daemon {
    /// Fails unless this host has an address on each of the `chosen` interfaces, and shares the mDNS port.
    pub(crate) fn open(chosen: &[String]) -> Result<Self, Error> {
        for name in chosen {
            if !if_addrs::get_if_addrs().map_err(failed)?.iter().any(|own| own.name == *name) {
                let cause = format!("`cluster.interfaces`: this host has no address on {name:?}");
                return Err(Error::Config(cause));
            }
        }
        let daemon = Self(ServiceDaemon::new().map_err(failed)?);
        daemon.0.disable_interface(IfKind::All).map_err(failed)?;
        let chosen = Vec::from_iter(chosen.iter().cloned().map(IfKind::Name));
        daemon.0.enable_interface(chosen).map_err(failed)?;
        Ok(daemon)
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = self.0.shutdown();
    }
}

fn failed(error: impl std::fmt::Display) -> Error {
    Error::Start(format!("LAN discovery: {error}"))
}

/// Announces this process if it is a node. The future keeps telling which nodes are on the LAN.
pub(crate) fn start<F: Fn(Option<Vec<SocketAddr>>)>(
    daemon: Daemon,
    process: &Process,
    tell: F,
) -> Result<impl Future<Output = ()> + use<F>, Error> {
    let events =
        announce(process, &daemon.0).and_then(|()| daemon.0.browse(SERVICE)).map_err(failed)?;
    let (cluster, own) = (process.cluster.get().cloned(), process.address);

    Ok(async move {
        let _daemon = daemon;
        let mut nodes = BTreeMap::new();
        // A client founds nothing, so it need not wait.
        let mut quiet_until = own.map(|_| Instant::now() + LISTEN_FIRST);
        loop {
            let event = match quiet_until {
                Some(deadline) => timeout_at(deadline, events.recv_async()).await.ok(),
                None => Some(events.recv_async().await),
            };
            match event {
                None => quiet_until = None,
                Some(Ok(ServiceEvent::ServiceResolved(node))) => {
                    let ours = cluster.is_none()
                        || node.get_property_val_str("cluster") == cluster.as_deref();
                    if ours
                        && nodes.len() < MAX_ADDRESSES
                        && let Some(address) = node.get_property_val_str("address")
                        && let Ok(address) = address.parse::<SocketAddr>()
                    {
                        // A restarted node takes the place of its former life.
                        nodes.insert(address, node.fullname);
                    }
                }
                Some(Ok(ServiceEvent::ServiceRemoved(_, gone))) => {
                    nodes.retain(|_, name| *name != gone)
                }
                Some(Ok(_)) => continue,
                Some(Err(_)) => return,
            }
            if quiet_until.is_none() {
                tell(Some(nodes.keys().copied().chain(own).collect()));
            }
        }
    })
}

fn announce(process: &Process, daemon: &ServiceDaemon) -> mdns_sd::Result<()> {
    let (Some(address), Some(cluster)) = (process.address, process.cluster.get()) else {
        return Ok(());
    };
    let name = format!("covey-{}", process.id());
    let properties = [("cluster", cluster.clone()), ("address", address.to_string())];
    let host = format!("{name}.local.");
    let mut service = ServiceInfo::new(SERVICE, &name, &host, (), address.port(), &properties[..])?
        .enable_addr_auto();
    // The name is random, so nobody else has it.
    service.set_requires_probe(false);
    daemon.register(service)
}
