//! Outgoing connections, from the first packet until they are links.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use covey_core::{Access, Dial, Observation};
use quinn::Connection;
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};

use super::context::NetContext;
use super::link;
use super::link::Greeted;
use super::transport::failure::{DONE, Failure};
use super::transport::hello;
use super::transport::hello::{Hello, MAX_MESSAGE, Opening};
use super::transport::probe::Probe;
use super::transport::{address, quic};
use crate::process::Process;
use crate::security::rights::MEMBER_NAME;

/// The pauses before an address is dialled again, and before one that refused is.
const REDIAL: Duration = Duration::from_millis(50);
const REDIAL_REFUSED: Duration = Duration::from_secs(1);
/// A dial that is answered sooner than this needs no probe on TCP.
const PROBE_AFTER: Duration = Duration::from_millis(10);
/// The core believes a refusal only for a few seconds, and a dial may last longer.
const PROBE_EVERY: Duration = Duration::from_secs(2);

/// Starts each dial that the core asks for.
pub(crate) async fn run(net: Arc<NetContext>, mut dials: mpsc::UnboundedReceiver<Dial>) {
    while let Some(dial) = dials.recv().await {
        let net = net.clone();
        tokio::spawn(async move {
            dial_once(&net, dial).await;
            net.registry.lock().end_dial(dial.address);
        });
    }
}

/// Ends when `address` may be dialled again.
async fn dial_once(net: &Arc<NetContext>, Dial { address, eager, expected }: Dial) {
    let Process { config, obstacles, .. } = &*net.process;
    let limit = config.cluster.suspicion.max(Duration::from_secs(1));
    let mut probe = Probe::Unanswered;
    let probing = async {
        sleep(PROBE_AFTER).await;
        loop {
            probe = Probe::at(address, limit).await;
            if probe == Probe::Refused {
                net.engine.observe(Observation::Refused(address));
            }
            sleep(PROBE_EVERY).await;
        }
    };
    let outcome = tokio::select! {
        outcome = timeout(limit, greet(net, address, eager)) => outcome,
        never = probing => never,
    };
    let mut pause = REDIAL;
    match outcome.unwrap_or(Err(Failure::Silent)) {
        Ok(()) => obstacles.reached(address),
        // It has dialled in meanwhile.
        Err(Failure::Silent) if net.known_as(address).is_some() => {}
        Err(Failure::Silent) if !expected => {}
        Err(Failure::Silent) => obstacles.cannot_reach(address, probe.why_silent()),
        Err(failure) => {
            if let Some(reason) = failure.reason(config) {
                obstacles.cannot_reach(address, &reason);
                pause = REDIAL_REFUSED;
            }
            failure.observation(config, address).into_iter().for_each(|it| net.engine.observe(it));
        }
    }
    sleep(pause).await;
}

async fn connect(net: &NetContext, address: SocketAddr) -> Result<Connection, Failure> {
    let config = &net.process.config;
    address::allowed(config, address).map_err(Failure::Undialable)?;
    let dialling = if net.member.is_some() { quic::dialling_as_node } else { quic::dialling };
    let dialling = dialling(config, &net.trust());
    let connecting = net.endpoint.connect_with(dialling, address, MEMBER_NAME);
    Ok(connecting.map_err(|error| Failure::Undialable(error.to_string()))?.await?)
}

/// QUIC resends a first packet ever more seldom, so these tries begin afresh. They are too short
/// for a slow network, where only the patient one beside them succeeds.
async fn connect_eagerly(net: &NetContext, address: SocketAddr) -> Result<Connection, Failure> {
    sleep(Dial::EAGER).await;
    loop {
        if let Ok(outcome) = timeout(Dial::EAGER, connect(net, address)).await {
            return outcome;
        }
    }
}

async fn greet(net: &Arc<NetContext>, address: SocketAddr, eager: bool) -> Result<(), Failure> {
    let connection = tokio::select! {
        connection = connect(net, address) => connection?,
        connection = connect_eagerly(net, address), if eager => connection?,
    };
    let (mut send, mut receive) = connection.open_bi().await?;
    let ours = net.hello();
    hello::write(&mut send, &Opening::Link(ours.clone())).await?;
    let theirs: Hello = hello::read(&mut receive, MAX_MESSAGE).await?;
    if let Some(name) = &theirs.cluster {
        net.process.cluster.get_or_init(|| name.clone());
    }
    // TLS has checked that the certificate names a member.
    net.hello().admits(&theirs, true)?;
    if theirs.address != Some(address) {
        net.alias_found.notify_one();
    }
    if theirs.id == ours.id {
        net.registry.lock().own_aliases.insert(address);
        connection.close(DONE, b"");
        return Ok(());
    }
    // Dropping `send` ends its stream, which tells the other end to go ahead.
    let access = Access::default();
    link::start(net, Greeted { connection, ours, theirs, access, dialled: Some(address) });
    Ok(())
}
