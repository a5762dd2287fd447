//! A real node against a peer that the test plays by hand, to send what Covey itself never would.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

use chitchat::{ChitchatMessage, Deserializable};
use covey_core::{Access, Inbound, Message, NodeId, PROTOCOL};
use quinn::{Connection, RecvStream, SendStream};
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;

use super::transport::failure::Failure;
use super::transport::hello;
use super::transport::hello::{Hello, MAX_MESSAGE, Opening, PROTOCOLS};
use super::transport::quic;
use super::transport::trust::Trust;
use crate::security::rights::MEMBER_NAME;
use crate::testing::{Cluster, FreePort, eventually};
use crate::{Config, Secret};

struct Puppet {
    connection: Connection,
    send: SendStream,
    receive: RecvStream,
}

impl Puppet {
    async fn dial(config: &Config, node: SocketAddr) -> Self {
        Self::dial_from(Ipv4Addr::LOCALHOST, config, node).await
    }

    async fn dial_from(ip: Ipv4Addr, config: &Config, node: SocketAddr) -> Self {
        let trust = Trust::load(config).unwrap();
        let socket = quic::udp_socket((ip, 0).into()).unwrap();
        let endpoint = quic::endpoint(socket, &trust, node).unwrap();
        let connecting = endpoint.connect_with(quic::dialling(config, &trust), node, MEMBER_NAME);
        let connection = connecting.unwrap().await.unwrap();
        let (send, receive) = connection.open_bi().await.unwrap();
        Self { connection, send, receive }
    }

    /// Says hello as a client or, given an address, as a node.
    async fn link(&mut self, address: Option<SocketAddr>) -> Result<(), Failure> {
        let id = if address.is_some() { NodeId::member(2) } else { NodeId::client(2) };
        let hello = Hello { cluster: None, id, address, protocols: PROTOCOLS };
        hello::write(&mut self.send, &Opening::Link(hello)).await?;
        hello::read::<Hello>(&mut self.receive, MAX_MESSAGE).await?;
        self.send.finish().map_err(|_| Failure::Gone)
    }

    async fn refusal(&self) -> String {
        match self.connection.closed().await.into() {
            Failure::Refused(reason) => reason,
            other => panic!("not refused but {other:?}"),
        }
    }
}

async fn assert_serves(cluster: &Cluster) {
    let client = cluster.client().await;
    let cache = client.cache("a").open::<String, String>().await.unwrap();
    cache.put("key", "value").await.unwrap();
    assert_eq!(cache.get("key").await.unwrap().as_deref(), Some("value"));
}

async fn told(cluster: &Cluster, reason: &str) {
    let obstacles = || cluster.node(0).status().obstacles;
    eventually("the node says why", async || {
        obstacles().iter().any(|o| o.reason.starts_with(reason))
    })
    .await;
}

/// Says hello as a node of another release, which may have other fields.
async fn hello_as(cluster: &Cluster, oldest: u16, fields: impl serde::Serialize) -> Puppet {
    let mut puppet = Puppet::dial(&cluster.client_config(), cluster.node(0).address()).await;
    let body = rmp_serde::to_vec_named(&BTreeMap::from([("Link", fields)])).unwrap();
    let message = [&oldest.to_be_bytes()[..], &(body.len() as u32).to_be_bytes(), &body].concat();
    puppet.send.write_all(&message).await.unwrap();
    puppet
}

#[derive(serde::Serialize)]
struct OtherHello {
    cluster: Option<String>,
    id: NodeId,
    address: Option<SocketAddr>,
    #[serde(skip_serializing_if = "Option::is_none")]
    protocols: Option<RangeInclusive<u16>>,
    max_value: u64,
}

fn other_hello(address: SocketAddr, protocols: Option<RangeInclusive<u16>>) -> OtherHello {
    let (id, address) = (NodeId::member(2), Some(address));
    OtherHello { cluster: None, id, address, protocols, max_value: 0 }
}

#[tokio::test]
async fn a_later_release_links_if_it_still_speaks_this_protocol_and_is_told_if_not() {
    let (cluster, port) = (Cluster::start(1).await, FreePort::claim());
    let speaking = |oldest| other_hello(port.address(), Some(oldest..=PROTOCOL + 1));
    let mut both = hello_as(&cluster, PROTOCOL, speaking(PROTOCOL)).await;
    let answer: Hello = hello::read(&mut both.receive, MAX_MESSAGE).await.unwrap();
    assert_eq!(answer.protocols, PROTOCOLS);

    let reason = format!("wrong version: protocol {PROTOCOL} met protocol {}", PROTOCOL + 1);
    assert_eq!(
        hello_as(&cluster, PROTOCOL + 1, speaking(PROTOCOL + 1)).await.refusal().await,
        reason
    );
    assert_eq!(hello_as(&cluster, PROTOCOL + 1, "unreadable").await.refusal().await, reason);
    told(&cluster, &reason).await;
}

#[tokio::test]
async fn a_node_of_the_first_protocol_that_calls_forbids_founding_until_the_operator_insists() {
    let listens_long = |_, config: &mut Config| config.cluster.suspicion = Duration::from_secs(4);
    let (mut cluster, port) = (Cluster::plan(1, listens_long), FreePort::claim());
    cluster.restart(0).await;
    let calling = Instant::now();
    while calling.elapsed() < Duration::from_secs(5) {
        hello_as(&cluster, 1, other_hello(port.address(), None)).await.refusal().await;
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
    let trouble = cluster.node(0).status().trouble.unwrap();
    for part in [
        &port.address().to_string(),
        &format!("protocol 1 met protocol {PROTOCOL}"),
        &format!("this process speaks {PROTOCOL}"),
        "stop every node",
    ] {
        assert!(trouble.contains(part), "{trouble}");
    }
    cluster.node(0).start_over().await.unwrap();
    let serves = async || {
        hello_as(&cluster, 1, other_hello(port.address(), None)).await.refusal().await;
        cluster.node(0).status().is_ready()
    };
    eventually("the node founds a cluster", serves).await;
}

#[test]
fn a_hello_is_encoded_as_its_sample() {
    let (id, address) = (NodeId::member(2), Some(([127, 0, 0, 1], 7700).into()));
    let hello = Hello { cluster: Some("covey".into()), id, address, protocols: 2..=2 };
    let encoded = hex::encode(rmp_serde::to_vec_named(&Opening::Link(hello)).unwrap());
    assert_eq!(encoded, include_str!("hello.sample").trim());
}

#[tokio::test]
async fn a_malformed_hello_or_frame_ends_only_its_own_connection() {
    let cluster = Cluster::start(1).await;
    let dial = async || Puppet::dial(&cluster.client_config(), cluster.node(0).address()).await;
    for hello in [&[0, 0, 0, 2, 0xc1, 0xc1][..], &[0xff; 4]] {
        let mut puppet = dial().await;
        puppet.send.write_all(&[&PROTOCOL.to_be_bytes(), hello].concat()).await.unwrap();
        assert_eq!(puppet.refusal().await, "malformed hello");
    }
    for frame in [&[3, 0, 0, 0, 0xff, 0xff, 0xff][..], &[0xff, 0xff, 0xff, 0x7f]] {
        let mut puppet = dial().await;
        puppet.link(None).await.unwrap();
        puppet.connection.open_uni().await.unwrap().write_all(frame).await.unwrap();
        let reason = puppet.refusal().await;
        assert!(reason.starts_with("malformed frame"), "{reason}");
        told(&cluster, &reason).await;
    }
    assert_serves(&cluster).await;
}

#[tokio::test]
async fn a_clients_credential_cannot_say_hello_as_a_node() {
    let secret = Secret::generate();
    let credential = secret.credential(&Access::default()).unwrap();
    let cluster =
        Cluster::start_with(1, move |_, to| to.cluster.secret = Some(secret.clone())).await;
    let mut config = cluster.client_config();
    config.cluster.secret = Some(credential);
    let mut puppet = Puppet::dial(&config, cluster.node(0).address()).await;
    puppet.link(Some(FreePort::claim().address())).await.unwrap_err();
    assert_eq!(puppet.refusal().await, "a client's credential cannot join");
}

#[tokio::test]
async fn junk_on_the_cluster_port_is_ignored_and_idle_connections_are_shed() {
    let cluster = Cluster::start(1).await;
    let node = cluster.node(0).address();
    let socket = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    for first in 0..=u8::MAX {
        // Version 1 of QUIC, so that those with a long header are looked at.
        let datagram = [&[first, 0, 0, 0, 1, 8][..], &[first; 1300]].concat();
        socket.send_to(&datagram, node).unwrap();
    }
    let mut idle = Vec::new();
    for _ in 0..150 {
        idle.push(TcpStream::connect(node).await.unwrap());
    }
    assert_serves(&cluster).await;
    for mut stream in idle {
        assert_eq!(stream.read(&mut [0]).await.unwrap(), 0);
    }
}

#[tokio::test]
async fn a_connection_that_never_says_hello_is_closed() {
    let cluster = Cluster::start(1).await;
    let mute = Puppet::dial(&cluster.client_config(), cluster.node(0).address()).await;
    let closed = mute.connection.closed().await;
    assert!(matches!(closed, quinn::ConnectionError::ApplicationClosed(_)), "{closed}");
}

/// Only Linux has a second loopback address without being asked.
#[cfg(target_os = "linux")]
#[tokio::test]
async fn one_host_that_hoards_handshakes_keeps_no_other_out() {
    let mut cluster =
        Cluster::plan(1, |_, config| config.cluster.suspicion = Duration::from_secs(600));
    // With no seeds and a port of the system's choosing, it need not listen for that long first.
    cluster.config(0).cluster.seeds.clear();
    cluster.config(0).node.listen.set_port(0);
    cluster.restart(0).await;
    let node = cluster.node(0).address();
    cluster.config(0).cluster.seeds.push(node.to_string());
    let config = cluster.client_config();
    let dial = || Puppet::dial_from(Ipv4Addr::new(127, 0, 0, 2), &config, node);
    let mut hoard = Vec::new();
    for _ in 0..super::accept::MAX_HANDSHAKES_PER_IP {
        hoard.push(dial().await);
    }
    let mut one_more = Box::pin(dial());
    tokio::select! {
        _ = &mut one_more => panic!("one host got more than its share"),
        () = assert_serves(&cluster) => {}
    }
    hoard.clear();
    one_more.await;
}

#[tokio::test]
async fn a_lifeline_is_confirmed_only_for_the_addresses_that_the_node_sees() {
    let cluster = Cluster::start(1).await;
    let (node, port) = (cluster.node(0).address(), FreePort::claim());
    let mut puppet = Puppet::dial(&cluster.client_config(), node).await;
    puppet.link(Some(port.address())).await.unwrap();
    let confirms = async |from: SocketAddr, to: SocketAddr| {
        let (mut question, mut answer) = puppet.connection.open_bi().await.unwrap();
        hello::write(&mut question, &[from, to].map(|end| (end.ip(), end.port()))).await.unwrap();
        hello::read::<bool>(&mut answer, MAX_MESSAGE).await.unwrap()
    };
    let lifeline = TcpStream::connect(node).await.unwrap();
    let from = lifeline.local_addr().unwrap();
    // What the dialling end would see if a proxy stood between.
    assert!(!confirms(from, port.address()).await);
    assert!(!confirms(port.address(), node).await);
    assert!(confirms(from, node).await);
}

/// The size of the digest with which `node` opens a round of gossip.
async fn gossip_size(config: &Config, node: SocketAddr) -> Option<usize> {
    let port = FreePort::claim();
    let mut puppet = Puppet::dial(config, node).await;
    puppet.link(Some(port.address())).await.ok()?;
    let (heard, mut sizes) = tokio::sync::mpsc::channel(1);
    let listen = |mut lane: RecvStream, heard: tokio::sync::mpsc::Sender<usize>| async move {
        let mut inbound = Inbound::new(1 << 20);
        while let Ok(Some(chunk)) = lane.read_chunk(usize::MAX, true).await {
            let mut rest = &chunk.bytes[..];
            while let Some(message) = inbound.next(&mut rest).unwrap() {
                if let Message::Gossip(bytes) = message {
                    let message = ChitchatMessage::deserialize(&mut &bytes[..]).unwrap();
                    assert!(matches!(message, ChitchatMessage::Syn { .. }));
                    let _ = heard.try_send(bytes.len());
                }
            }
        }
    };
    loop {
        tokio::select! {
            lane = puppet.connection.accept_uni() => drop(tokio::spawn(listen(lane.ok()?, heard.clone()))),
            size = sizes.recv() => return size,
        }
    }
}

#[tokio::test]
async fn gossip_forgets_the_former_lives_of_a_node_that_keeps_restarting() {
    let mut cluster = Cluster::start(3).await;
    let (config, node) = (cluster.client_config(), cluster.node(0).address());
    let mut grown = 0;
    for _ in 0..20 {
        cluster.restart(2).await;
        // Long enough for most lives to be heard of.
        tokio::time::sleep(Duration::from_millis(50)).await;
        grown = grown.max(gossip_size(&config, node).await.unwrap_or(0));
    }
    // A node takes about 60 bytes of a digest.
    assert!(grown > 4 * 60, "no former life was gossiped: {grown}");
    let shrunk = async || gossip_size(&config, node).await.is_some_and(|size| size < 4 * 60);
    eventually("gossip holds three nodes again", shrunk).await;
}
