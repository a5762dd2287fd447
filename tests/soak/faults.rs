//! Random faults and operations, one at a time. The cluster recovers from each before the next, so that one
//! backup is enough and nothing may be lost.

use std::sync::atomic::Ordering::SeqCst;
use std::thread::{self, sleep};
use std::time::Duration;

use covey_tests::processes::{Network, Processes, until};
use fastrand::Rng;

use crate::session::{is_node, name};
use crate::{
    ENDURING_NODE, HOSTS, MEMBERS, RESTARTED_CLIENTS, RESTARTED_NODES, SERVICE, SPARE_NODE,
    STEADY_CLIENT, Soak, WITNESS, client, operations, registers,
};

#[derive(Clone, Copy, Debug)]
enum Fault {
    Kill,
    Leave,
    Freeze,
    /// Cuts a host off from the nodes. Clients still reach a node that is cut off.
    Split,
    BrokenLink,
    OneWayLink,
    RollingRestart,
    Scaling,
    Rotation,
    Override,
}

impl Fault {
    /// Whether it can end a link between two nodes without a farewell.
    fn may_lose_messages(self, hit: &[usize]) -> bool {
        let is_orderly =
            matches!(self, Self::Leave | Self::RollingRestart | Self::Scaling | Self::Override);
        !is_orderly && hit.iter().all(|&host| is_node(host))
    }
}

const DISTURBED_NODES: &[usize] = &[ENDURING_NODE, 2, 3, 4, WITNESS];

/// A fault lasts from less than a lease to more than a call's deadline.
const LONGEST_HOLD: Duration = Duration::from_secs(10);

/// Each fault, and the hosts that it may hit. All are dealt before any comes again.
const DECK: [(Fault, &[usize]); 14] = [
    (Fault::Kill, &RESTARTED_NODES),
    (Fault::Leave, &RESTARTED_NODES),
    (Fault::Freeze, DISTURBED_NODES),
    (Fault::Split, DISTURBED_NODES),
    (Fault::BrokenLink, DISTURBED_NODES),
    (Fault::OneWayLink, DISTURBED_NODES),
    (Fault::Kill, &RESTARTED_CLIENTS),
    (Fault::Freeze, &RESTARTED_CLIENTS),
    (Fault::Split, &RESTARTED_CLIENTS),
    (Fault::Kill, &[WITNESS]),
    (Fault::RollingRestart, &RESTARTED_NODES),
    (Fault::Scaling, &[SPARE_NODE]),
    (Fault::Rotation, &[]),
    (Fault::Override, &[]),
];

/// Returns once the soak has lasted for `length`.
pub(crate) fn inflict(
    soak: &Soak,
    cluster: &mut Processes,
    network: &Network,
    seed: u64,
    length: Duration,
    every: Duration,
) {
    let (mut rng, mut deck) = (Rng::with_seed(seed), Vec::new());
    let sleep_until = |time: Duration| sleep(time.saturating_sub(soak.record.now()));
    let mut due = every / 2;
    while due.max(soak.record.now()) + every / 2 <= length {
        sleep_until(due);
        due += every;
        if deck.is_empty() {
            deck.extend(DECK);
        }
        let (fault, candidates) = deck.swap_remove(rng.usize(..deck.len()));
        let mut hit = candidates.to_vec();
        rng.shuffle(&mut hit);
        hit.truncate(match fault {
            Fault::RollingRestart => RESTARTED_NODES.len(),
            Fault::BrokenLink | Fault::OneWayLink => 2,
            _ => 1,
        });
        let hold = LONGEST_HOLD.mul_f64(rng.f64());

        let names = Vec::from_iter(hit.iter().map(|&host| name(host))).join(" and ");
        soak.record.say(format_args!("{fault:?}: {names}, for {hold:.1?}"));
        let kind = if hit.iter().all(|&host| is_node(host)) { "" } else { " of a client" };
        soak.record.faults.add(&format!("{fault:?}{kind}"), 1);
        let plights = || hit.iter().map(|&host| soak.hosts[host].plight.lock().unwrap());
        plights().for_each(|mut plight| (plight.hits, plight.is_hit) = (plight.hits + 1, true));
        let may_lose_messages = u32::from(fault.may_lose_messages(&hit));
        soak.gaps.fetch_add(may_lose_messages, SeqCst);
        match fault {
            Fault::RollingRestart => operations::restart_in_turn(cluster, &hit),
            Fault::Scaling => operations::scale(cluster, hold),
            Fault::Rotation => operations::rotate(cluster),
            Fault::Override => operations::override_settings(soak, hold),
            _ => strike(soak, cluster, network, fault, &hit, hold),
        }
        await_recovery(cluster);
        plights().for_each(|mut plight| plight.is_hit = false);
        soak.gaps.fetch_add(may_lose_messages, SeqCst);
    }
    sleep_until(length);
}

/// Does the damage, and undoes it after `hold`.
fn strike(
    soak: &Soak,
    cluster: &mut Processes,
    network: &Network,
    fault: Fault,
    hit: &[usize],
    hold: Duration,
) {
    let (host, began) = (hit[0], soak.record.now());
    match fault {
        Fault::Kill => cluster.kill(host),
        Fault::Leave => cluster.stop([host]),
        Fault::Freeze => cluster.pause(host),
        Fault::Split => {
            let others = MEMBERS.into_iter().filter(|&node| node != host);
            others.for_each(|node| network.cut(host, node, &["drop"]));
        }
        Fault::BrokenLink => network.cut(host, hit[1], &["drop"]),
        Fault::OneWayLink => network.filter(host, hit[1], "drop"),
        _ => unreachable!("{fault:?} does no damage"),
    }
    sleep(hold);
    match fault {
        Fault::Kill | Fault::Leave => launch(cluster, host),
        Fault::Freeze => thread::scope(|scope| {
            if host < HOSTS {
                registers::probe(soak, scope, host, began);
            }
            sleep(Duration::from_millis(100));
            soak.hosts[host].plight.lock().unwrap().thawed = soak.record.now();
            cluster.resume(host);
        }),
        _ => network.heal(),
    }
}

pub(crate) fn launch(cluster: &mut Processes, host: usize) {
    let config = cluster.config(host);
    let mut command = match is_node(host) {
        true => cluster.command(host, &["serve"]),
        false => client::command(cluster.site(host), &config),
    };
    command
        .env("COVEY_NODE__DATA_DIR", config.with_extension("data"))
        .env("COVEY_CLUSTER__DISCOVERY", "dns")
        .env("COVEY_CLUSTER__SEEDS", format!("{SERVICE}:7700"))
        .env("COVEY_CLUSTER__EXPECTED_MEMBERS", MEMBERS.len().to_string());
    cluster.launch_as(host, &mut command);
}

/// Waits until the nodes are settled and each client reaches them all. A short fault can end just
/// before the view that it caused, so they must be settled twice under the same one.
pub(crate) fn await_recovery(cluster: &mut Processes) {
    until("the cluster stays settled", || {
        let epoch = cluster.settle_as(&MEMBERS)["epoch"].clone();
        sleep(Duration::from_secs(1));
        (cluster.settle_as(&MEMBERS)["epoch"] == epoch).then_some(())
    });
    for client in STEADY_CLIENT..HOSTS {
        let mut caller = cluster.caller(client);
        until("each client reaches every node", || caller.ask("reach").ok());
    }
}
