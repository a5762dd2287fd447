//! From names and wildcards to the addresses that are dialled and advertised.

use std::net::{IpAddr, Ipv4Addr, SocketAddr, ToSocketAddrs, UdpSocket};

use crate::config::Config;

/// An IPv4 address in one form, whichever kind of socket saw it.
pub(crate) fn canonical(mut address: SocketAddr) -> SocketAddr {
    address.set_ip(address.ip().to_canonical());
    address
}

/// Whether a socket bound at `local` can send to `to`.
fn reaches(local: SocketAddr, to: SocketAddr) -> bool {
    local.is_ipv4() == to.is_ipv4() || local.is_ipv6() && local.ip().is_unspecified()
}

/// The built-in key is no protection, so it is never used beyond this host.
pub(crate) fn allowed(config: &Config, address: SocketAddr) -> Result<(), String> {
    if config.is_secured() || address.ip().is_loopback() {
        return Ok(());
    }
    Err(format!(
        "{} is not loopback, so it needs a secret; set `cluster.secret_file`",
        address.ip()
    ))
}

/// The addresses of `host:port` that a socket bound at `local` can use, IPv4 first. There is at
/// least one. It blocks.
pub(crate) fn resolve(name: &str, local: SocketAddr) -> Result<Vec<SocketAddr>, String> {
    let all = name.to_socket_addrs().map_err(|error| format!("it does not resolve: {error}"))?;
    let mut usable: Vec<_> = all.map(canonical).filter(|&to| reaches(local, to)).collect();
    usable.sort();
    usable.dedup();
    if usable.is_empty() {
        return Err(format!("it has no address of the same IP version as {}", local.ip()));
    }
    Ok(usable)
}

/// The address at which others reach a node that is bound at `bound`. It blocks.
pub(crate) fn advertised(config: &Config, bound: SocketAddr) -> Result<SocketAddr, String> {
    if let Some(name) = &config.node.advertise {
        let all = resolve(name, bound).map_err(|cause| format!("{name}: {cause}"))?;
        // Debian and Ubuntu map a host's own name to 127.0.1.1.
        let is_remote = |address: &SocketAddr| !address.ip().is_loopback();
        let is_inward = is_remote(&bound) && name.parse::<SocketAddr>().is_err();
        let address = all.iter().copied().find(|one| is_inward && is_remote(one)).unwrap_or(all[0]);
        if is_inward
            && !is_remote(&address)
            && let Some(seed) = seeds(config, bound).find(is_remote)
        {
            return Err(format!(
                "{name} is {address} on this host, which the seed at {seed} cannot reach; give \
                 the host's own address"
            ));
        }
        return allowed(config, address).map(|()| address);
    }
    let ip = if bound.ip().is_unspecified() { outward_ip(config, bound)? } else { bound.ip() };
    Ok(SocketAddr::new(ip.to_canonical(), bound.port()))
}

fn seeds(config: &Config, bound: SocketAddr) -> impl Iterator<Item = SocketAddr> {
    config.cluster.seeds.iter().flat_map(move |seed| resolve(seed, bound)).flatten()
}

/// This host's address on the way to the seeds, or else its only one.
fn outward_ip(config: &Config, bound: SocketAddr) -> Result<IpAddr, String> {
    let source_towards = |seed: SocketAddr| {
        // Connecting a UDP socket chooses a route and sends nothing.
        let socket = UdpSocket::bind((bound.ip(), 0)).ok()?;
        socket.connect(seed).ok()?;
        Some(socket.local_addr().ok()?.ip().to_canonical()).filter(|ip| !ip.is_loopback())
    };
    if let Some(ip) = seeds(config, bound).find_map(source_towards) {
        return Ok(ip);
    }
    let chosen = &config.cluster.interfaces;
    let mut own: Vec<IpAddr> = if_addrs::get_if_addrs()
        .map_err(|error| format!("cannot list this host's addresses: {error}"))?
        .iter()
        .filter(|own| chosen.is_empty() || chosen.contains(&own.name))
        .filter(|own| !own.is_loopback() && !own.is_link_local())
        .map(if_addrs::Interface::ip)
        .filter(|&ip| reaches(bound, (ip, 0).into()))
        .collect();
    if own.iter().any(IpAddr::is_ipv4) {
        own.retain(IpAddr::is_ipv4);
    }
    match own[..] {
        [] => Ok(Ipv4Addr::LOCALHOST.into()),
        [only] => Ok(only),
        _ => Err(format!("this host has several addresses, {own:?}; say which one others reach")),
    }
}
