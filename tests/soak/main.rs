//! Five members, a witness and three clients, with every feature in use, while one fault follows another.
//!
//! `scripts/soak.sh` runs this.
//!
//! | What must hold | Is checked by |
//! |---|---|
//! | No stale read | the history of [`registers`]; the replies in [`stories`] and to the [`flood`] |
//! | No missed invalidation, and no message missed in silence | [`pushes`] |
//! | No lock's token falls | [`locks`] |
//! | No lost write | that history, whose protected keys are all read again at the end |
//! | A write takes effect at most once | that history's counters, replay ids and `once` keys |
//! | A failover fails no call, and no call hangs | the [`session`] that makes each call |
//! | Memory, tasks and descriptors level off | [`gauges`] |

mod client;
mod faults;
mod flood;
mod gauges;
mod locks;
mod operations;
mod pushes;
mod record;
mod registers;
mod session;
mod stories;

use std::path::Path;
use std::sync::atomic::AtomicU32;
use std::sync::{Condvar, Mutex};
use std::thread::{self, Scope};
use std::time::Duration;
use std::{env, fs};

use covey_tests::NameServer;
use covey_tests::processes::{Network, Processes};
use fastrand::Rng;

use crate::record::Record;
use crate::session::Host;

/// Hosts are numbered: first the nodes, then the clients, and then two that get no calls.
const NODES: [usize; 5] = [0, 1, 2, 3, 4];
const HOSTS: usize = 8;
const WITNESS: usize = 8;
/// It runs only while the cluster is scaled up.
const SPARE_NODE: usize = 9;
const MEMBERS: [usize; 6] = [0, 1, 2, 3, 4, WITNESS];
/// No fault touches these two, so whatever they leak adds up.
const STEADY_NODE: usize = 0;
const STEADY_CLIENT: usize = 5;
/// This node is frozen and cut off but never restarted, so what it leaks on rejoining adds up.
const ENDURING_NODE: usize = 1;
const RESTARTED_NODES: [usize; 3] = [2, 3, 4];
const RESTARTED_CLIENTS: [usize; 2] = [6, 7];

/// The name by which all find the members.
const SERVICE: &str = "covey.test";

/// Each node's budget.
const MEMORY: u64 = 16 << 20;
/// Eviction may take any entry but those of a cache that rejects, so only those prove a loss.
const CACHES: &str = "
    caches.kept = { when_full = 'reject' }
    caches.shelf = { when_full = 'reject', near = false }
    caches.scratch = { when_full = 'reject', ttl = '1m' }
    caches.crate = { when_full = 'reject' }
    caches.full = { when_full = 'reject', ttl = '30s', max_size = '64KiB' }
    caches.brief = { ttl = '2s', idle = '1s', refresh = true }
    caches.pages = { disk = true, max_size = '2MiB' }
";

/// What all threads share.
struct Soak {
    hosts: Vec<Host>,
    record: Record,
    /// It rises as each fault that may lose a message begins and ends, so it is odd during one.
    gaps: AtomicU32,
    /// Seeds each job.
    rng: Mutex<Rng>,
    is_over: Mutex<bool>,
    ending: Condvar,
}

impl Soak {
    /// Runs `job` on a thread of its own until the end, after a pause of about `pause` each time.
    fn repeat<'a>(
        &'a self,
        scope: &'a Scope<'a, '_>,
        pause: Duration,
        mut job: impl FnMut(&mut Rng) + Send + 'a,
    ) {
        let mut rng = self.rng.lock().unwrap().fork();
        scope.spawn(move || {
            while self.goes_on_after(pause.mul_f64(0.5 + rng.f64())) {
                job(&mut rng);
            }
        });
    }

    fn goes_on_after(&self, pause: Duration) -> bool {
        let is_over = self.is_over.lock().unwrap();
        !*self.ending.wait_timeout_while(is_over, pause, |is_over| !*is_over).unwrap().0
    }

    fn end(&self) {
        *self.is_over.lock().unwrap() = true;
        self.ending.notify_all();
    }
}

#[test]
#[ignore = "needs the network namespaces of scripts/soak.sh"]
fn no_promise_is_broken_and_resources_level_off() {
    client::serve_if_asked();
    let length = Duration::from_secs_f64(60.0 * setting("MINUTES", 30.0));
    let fault_every = Duration::from_secs(setting("FAULT_EVERY", 20));
    let seed = setting("SEED", fastrand::u64(..1_000_000));
    println!("\nseed {seed}: {length:?}, with a fault every {fault_every:?}");

    let network = Network::new(SPARE_NODE + 1);
    let names = NameServer::start(network.hub());
    names.set(SERVICE, MEMBERS.map(|host| network.address(host)));
    let settings = format!("node.memory = '{MEMORY}B'\nnode.disk_size = '{MEMORY}B'{CACHES}");
    let mut cluster = Processes::plan_on(&network, NODES.len(), &settings);
    cluster.add_setting(WITNESS, "node.role = 'witness'");
    (0..=WITNESS).for_each(|host| faults::launch(&mut cluster, host));
    faults::await_recovery(&mut cluster);
    let soak = Soak {
        hosts: (0..=SPARE_NODE).map(|host| Host::new(&cluster, host)).collect(),
        record: Record::new(),
        gaps: AtomicU32::new(0),
        rng: Mutex::new(Rng::with_seed(seed)),
        is_over: Mutex::new(false),
        ending: Condvar::new(),
    };

    let gauges = gauges::of(&mut cluster);
    thread::scope(|scope| {
        registers::start(&soak, scope);
        stories::start(&soak, scope);
        locks::start(&soak, scope);
        pushes::start(&soak, scope);
        flood::start(&soak, scope);
        gauges.iter().for_each(|gauges| gauges.start(&soak, scope));
        let faults = || faults::inflict(&soak, &mut cluster, &network, seed, length, fault_every);
        if thread::scope(|scope| scope.spawn(faults).join()).is_err() {
            soak.record.broken("the cluster recovers from each fault", "see the panic above");
        }
        soak.end();
    });

    registers::check(&soak);
    check_figures(&soak, &cluster);
    keep_logs(&soak, cluster);
    soak.record.print_figures();
    gauges.iter().for_each(|gauges| gauges.judge(&soak, length));
    assert!(soak.record.verdict(), "the soak failed");
}

fn setting<T: std::str::FromStr>(name: &str, default: T) -> T {
    let parse = |text: String| text.parse().unwrap_or_else(|_| panic!("{name} is not a number"));
    env::var(name).map_or(default, parse)
}

/// Checks that no partition was lost, and that the load reached what no reply tells of.
fn check_figures(soak: &Soak, cluster: &Processes) {
    let status = cluster.status(STEADY_NODE).unwrap_or_default();
    if status["partitions"]["lost"] != 0 {
        soak.record.broken("no partition is lost", &status["partitions"]["lost"]);
    }
    let of = |name| status["caches"].as_array()?.iter().find(|cache| cache["name"] == name);
    let figures = [
        ("near hits", of("kept").map(|cache| &cache["near_hits"])),
        ("expirations", of("brief").map(|cache| &cache["expirations"])),
        ("evictions", of("").map(|cache| &cache["evictions"])),
        ("values on disk", Some(&status["memory"]["disk"])),
    ];
    for (name, figure) in figures {
        if figure.and_then(|figure| figure.as_u64()).unwrap_or(0) == 0 {
            soak.record.broken("every feature is in use", format!("there were no {name}"));
        }
    }
}

/// Ends the processes, and saves what they printed.
fn keep_logs(soak: &Soak, cluster: Processes) {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("soak");
    fs::create_dir_all(&folder).unwrap();
    for host in 0..=SPARE_NODE {
        let log = cluster.log(host);
        if let Some(line) = log.lines().find(|line| line.contains("panicked")) {
            soak.record.broken("nothing panics", format!("{}: {line}", session::name(host)));
        }
        fs::write(folder.join(format!("{host}.log")), log).unwrap();
    }
    println!("\nlogs    {}", folder.display());
}
