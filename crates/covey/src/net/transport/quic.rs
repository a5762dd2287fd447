//! Sockets and QUIC, tuned for a data centre rather than for the internet.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, UdpSocket};
use std::sync::Arc;
use std::time::Duration;

use covey_core::Lane;
use quinn::congestion::CubicConfig;
use quinn::{
    AckFrequencyConfig, ClientConfig, ConnectionId, Endpoint, EndpointConfig, Incoming,
    MtuDiscoveryConfig, Runtime, ServerConfig, TokioRuntime, TransportConfig,
};
use quinn_proto::HashedConnectionIdGenerator;
use ring::hmac;
use socket2::{Domain, SockRef, Socket, Type};

use super::trust::Trust;
use crate::config::Config;
use crate::security::secret::random;

const NODE_ID_PREFIX: &[u8] = b"node";

/// Quinn hands the kernel ten datagrams at a time, and together they must stay under 64 KiB.
pub(super) const MAX_DATAGRAM: u16 = 6_500;
/// What the kernel is asked for. It may grant less, which costs only speed.
const UDP_BUFFER: usize = 4 << 20;
/// The bytes that one lane may have on their way. A small call can wait behind as many of each
/// other lane's, in the receiver's socket.
const LANE_WINDOW: u32 = 512 << 10;
/// The same from a client, once a node has many. A lane that waits for room fills its window.
const NARROW_LANE_WINDOW: u32 = 64 << 10;

/// The transport settings of every connection. A silent one is closed after twice `suspicion`.
fn transport(suspicion: Duration, lane_window: u32) -> Arc<TransportConfig> {
    let idle = (suspicion * 2).max(Duration::from_secs(3));
    let mut mtu = MtuDiscoveryConfig::default();
    mtu.upper_bound(MAX_DATAGRAM);
    // Acknowledgements mostly ride on replies, so few need a packet of their own.
    let mut acks = AckFrequencyConfig::default();
    acks.ack_eliciting_threshold(8u8.into()).max_ack_delay(Some(Duration::from_millis(5)));
    let mut congestion = CubicConfig::default();
    congestion.initial_window(128 << 10);

    let mut transport = TransportConfig::default();
    transport
        .initial_rtt(Duration::from_millis(10))
        .max_idle_timeout(idle.try_into().ok())
        .keep_alive_interval(Some(idle / 3))
        .max_concurrent_uni_streams((Lane::ALL.len() as u32).into())
        .max_concurrent_bidi_streams(2u8.into())
        .stream_receive_window(lane_window.into())
        // More than all lanes can use, so that a full lane never blocks an urgent one.
        .send_window(u64::from(LANE_WINDOW) * (Lane::ALL.len() as u64 + 1))
        .datagram_receive_buffer_size(None)
        .mtu_discovery_config(Some(mtu))
        .ack_frequency_config(Some(acks))
        .congestion_controller_factory(Arc::new(congestion));
    Arc::new(transport)
}

/// A UDP socket with large buffers. At `[::]` it takes IPv4 too.
pub(crate) fn udp_socket(address: SocketAddr) -> io::Result<UdpSocket> {
    let socket = socket(address, Type::DGRAM)?;
    let _ = socket.set_recv_buffer_size(UDP_BUFFER);
    let _ = socket.set_send_buffer_size(UDP_BUFFER);
    socket.bind(&address.into())?;
    Ok(socket.into())
}

/// With less than it asked for, bursts overflow the socket, and their datagrams must be sent again.
pub(crate) fn warn_of_small_buffer(socket: &UdpSocket) {
    // Linux tells twice what it has granted.
    if let Some(bytes) = SockRef::from(socket).recv_buffer_size().ok().filter(|&it| it < UDP_BUFFER)
    {
        tracing::warn!(
            bytes,
            "the kernel caps UDP buffers, so large calls will lose packets and be slow; raise the cap with \
             `sysctl -w net.core.rmem_max={UDP_BUFFER} net.core.wmem_max={UDP_BUFFER}`"
        );
    }
}

/// The settings of an endpoint. With the same `key` after a restart, it can tell its former peers
/// at once that their connections are gone.
fn endpoint_config(key: [u8; 32]) -> EndpointConfig {
    let mut config = EndpointConfig::new(Arc::new(hmac::Key::new(hmac::HMAC_SHA256, &key)));
    let ids = crate::security::secret::derive(&key, b"connection ids");
    let ids = u64::from_le_bytes(ids.as_chunks().0[0]);
    config.cid_generator(move || Box::new(HashedConnectionIdGenerator::from_key(ids)));
    config.max_udp_payload_size(MAX_DATAGRAM).expect("QUIC allows datagrams of this size");
    config
}

fn socket(address: SocketAddr, kind: Type) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), kind, None)?;
    if address.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    socket.set_nonblocking(true)?;
    Ok(socket)
}

fn tcp_listener(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = socket(address, Type::STREAM)?;
    socket.set_reuse_address(true)?;
    socket.bind(&address.into())?;
    socket.listen(1024)?;
    Ok(socket.into())
}

/// Binds one port for both UDP and TCP.
pub(crate) fn bind_port(address: SocketAddr) -> io::Result<(UdpSocket, TcpListener)> {
    let bind = || {
        let udp = udp_socket(address)?;
        let tcp = tcp_listener(udp.local_addr()?)?;
        Ok((udp, tcp))
    };
    // A port that the system picks for UDP may be taken for TCP.
    let retries = if address.port() == 0 { 16 } else { 0 };
    (0..retries).fold(bind(), |bound: io::Result<_>, _| bound.or_else(|_| bind()))
}

/// A socket to dial from: for both IP versions, unless the host has no IPv6.
pub(crate) fn bind_any() -> io::Result<UdpSocket> {
    udp_socket((Ipv6Addr::UNSPECIFIED, 0).into())
        .or_else(|_| udp_socket((Ipv4Addr::UNSPECIFIED, 0).into()))
}

/// It accepts nothing until it is given [`accepting`] settings.
pub(crate) fn endpoint(socket: UdpSocket, trust: &Trust, at: SocketAddr) -> io::Result<Endpoint> {
    let config = endpoint_config(trust.stable_key(&format!("endpoint at {at}")));
    let socket = super::socket::Socket(TokioRuntime.wrap_udp_socket(socket)?);
    Endpoint::new_with_abstract_socket(config, None, Arc::new(socket), Arc::new(TokioRuntime))
}

pub(crate) fn dialling(config: &Config, trust: &Trust) -> ClientConfig {
    let mut dialling = ClientConfig::new(trust.dialling.clone());
    dialling.transport_config(transport(config.cluster.suspicion, LANE_WINDOW));
    dialling
}

/// The accepting end must choose its receive window before the handshake shows who dials. So a node
/// marks its first connection id, to get the wide one.
pub(crate) fn dialling_as_node(config: &Config, trust: &Trust) -> ClientConfig {
    let mut dialling = dialling(config, trust);
    dialling.initial_dst_cid_provider(Arc::new(|| {
        ConnectionId::new(&[NODE_ID_PREFIX, &random()[..16]].concat())
    }));
    dialling
}

pub(crate) fn claims_to_be_a_node(incoming: &Incoming) -> bool {
    incoming.orig_dst_cid().starts_with(NODE_ID_PREFIX)
}

/// Like [`accepting`], for one client of many.
pub(crate) fn accepting_narrowly(config: &Config, trust: &Trust) -> ServerConfig {
    let mut accepting = accepting(config, trust);
    accepting.transport_config(transport(config.cluster.suspicion, NARROW_LANE_WINDOW));
    accepting
}

pub(crate) fn accepting(config: &Config, trust: &Trust) -> ServerConfig {
    let mut accepting = ServerConfig::with_crypto(trust.accepting.clone());
    accepting
        .transport_config(transport(config.cluster.suspicion, LANE_WINDOW))
        .migration(false)
        .max_incoming(1024)
        .incoming_buffer_size(16 << 10)
        .incoming_buffer_size_total(1 << 20);
    accepting
}

/// An endpoint with a node's socket, transport and TLS but none of its protocol, and the server
/// name with which to dial another. The benchmarks' baseline runs on it.
#[cfg(feature = "internal")]
pub fn bare_endpoint(address: SocketAddr) -> anyhow::Result<(Endpoint, &'static str)> {
    let config = Config::default();
    let trust = Trust::load(&config)?;
    let mut endpoint = endpoint(udp_socket(address)?, &trust, address)?;
    endpoint.set_server_config(Some(accepting(&config, &trust)));
    endpoint.set_default_client_config(dialling(&config, &trust));
    Ok((endpoint, crate::security::rights::MEMBER_NAME))
}
