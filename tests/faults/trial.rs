//! One cluster's life in a test: its start, the events that it is put through, and the verdict.

use std::thread::sleep;
use std::time::{Duration, Instant};

use covey::{Blocking, Cache, Client, Config};
use covey_sim::history;
use covey_tests::processes::{Network, Processes, until};
use futures_util::{StreamExt, stream};

use crate::HOLD;
use crate::bank::{self, Finding, JOBS};
use crate::load::{Attempt, Load};

/// Entries that nothing touches during a trial, so that every partition has some to move.
const RESTING: usize = 6_000;
const LIFETIME: Duration = Duration::from_secs(3600);
/// How long the load runs undisturbed before the first event and after each.
const CALM: Duration = Duration::from_secs(1);

pub(crate) struct Trial {
    pub(crate) load: Load,
    /// The settings of the clients that write and read the resting entries.
    pub(crate) client: Config,
    pub(crate) cluster: Processes,
    pub(crate) network: Network,
    /// When the resting entries were written, at the earliest and at the latest.
    written: [Instant; 2],
}

impl Trial {
    pub(crate) fn start(nodes: usize) -> Self {
        let mut trial = Self::plan(nodes, nodes, "");
        trial.begin(nodes, 1);
        trial
    }

    /// Makes the hosts.
    pub(crate) fn plan(hosts: usize, seeds: usize, settings: &str) -> Self {
        println!();
        let network = Network::new(hosts);
        let cluster = Processes::plan_on(&network, seeds, settings);
        let client = Config::load(cluster.config(0)).unwrap();
        Self { load: Load::default(), client, cluster, network, written: [Instant::now(); 2] }
    }

    /// Starts the first `nodes`, and a load through each that is `slower` times below the usual.
    pub(crate) fn begin(&mut self, nodes: usize, slower: u32) {
        (0..nodes).for_each(|node| self.cluster.launch(node));
        self.cluster.settle();
        self.write_resting();
        bank::open(&mut self.cluster.caller(0));
        (0..nodes).for_each(|node| self.load.add(node, &self.cluster.caller(node), slower));
        sleep(CALM);
    }

    pub(crate) fn write_resting(&mut self) {
        let start = Instant::now();
        self.for_each_resting(async |cache, key, is_removed| {
            cache.put_with_ttl(&key, &key, LIFETIME).await.unwrap();
            assert!(!is_removed || cache.remove(&key).await.unwrap());
        });
        self.written = [start, Instant::now()];
    }

    /// Visits each resting key, and tells whether it is one that is removed once written.
    fn for_each_resting(&self, visit: impl AsyncFn(&Cache<String, String>, String, bool)) {
        let client = Client::visit(self.client.clone()).wait().unwrap();
        let cache = client.cache("resting").attach().unwrap();
        let visit = |n: usize| visit(&cache, n.to_string(), n.is_multiple_of(6));
        stream::iter(0..RESTING).for_each_concurrent(256, visit).wait();
        client.shutdown().wait().unwrap();
    }

    pub(crate) fn heal(&mut self) {
        self.network.heal();
        self.cluster.settle();
    }

    /// The ids in a node's view. A member that was dropped returns with a new one.
    pub(crate) fn members(&self, node: usize) -> Vec<String> {
        let status = self.cluster.status(node).unwrap();
        status["members"]
            .as_array()
            .unwrap()
            .iter()
            .map(|member| member["id"].to_string())
            .collect()
    }

    /// Runs `event`, prints what the callers `through` these nodes saw, and returns their failures.
    pub(crate) fn observe(
        &mut self,
        name: &str,
        through: &[usize],
        event: impl FnOnce(&mut Self),
    ) -> Vec<Attempt> {
        let start = Instant::now();
        event(self);
        let took = start.elapsed();
        sleep(CALM);
        let calls = self.load.calls_since(start, through);
        assert!(!calls.is_empty());
        let longest = calls.iter().map(|call| call.ended - call.began).max().unwrap();
        let (count, failed) =
            (calls.len(), Vec::from_iter(calls.into_iter().filter(|call| call.error.is_some())));
        println!(
            "  {name:<12} over in {took:>8.2?}; through {through:?}: {count:>6} calls, {} failed, longest {} ms",
            failed.len(),
            longest.as_millis()
        );
        failed
    }

    pub(crate) fn without_failure(
        &mut self,
        name: &str,
        through: &[usize],
        event: impl FnOnce(&mut Self),
    ) {
        let failed = self.observe(name, through, event);
        assert!(failed.is_empty(), "{name} failed calls, the first being {:?}", failed[0]);
    }

    /// Checks that `nodes` come to refuse every call, and go on refusing.
    pub(crate) fn assert_refuses(&self, nodes: &[usize]) {
        for &node in nodes {
            until("it is not ready", || {
                (self.cluster.http(node, "/readyz")?.0 == 503).then_some(())
            });
        }
        // Near copies of other nodes' keys stay true, and are served, until their own lease ends.
        sleep(CALM);
        let start = Instant::now();
        sleep(HOLD);
        let calls = self.load.calls_since(start, nodes);
        let calls: Vec<_> = calls.iter().filter(|call| call.began >= start).collect();
        assert!(!calls.is_empty());
        assert!(calls.iter().all(|call| call.error.is_some()), "a node without a quorum served");
        println!("  {nodes:?} refused all of {} calls", calls.len());
    }

    /// Ends the load, and tells whether each key behaved as one register that lost nothing.
    pub(crate) fn check_history(&mut self) -> Result<(), String> {
        let history = self.load.history(self.written[0]);
        let verdict = history::check(&history, |_| false);
        println!(
            "  {} calls: {}linearizable",
            history.len(),
            if verdict.is_ok() { "" } else { "NOT " }
        );
        verdict
    }

    /// Checks that transfers of every kind work now, and that no audit since `time` that found all
    /// the accounts found a wrong sum. Returns the balances of those that did not find them all.
    pub(crate) fn check_bank(&self, time: Instant) -> Vec<Vec<i64>> {
        let now = Instant::now();
        for job in JOBS {
            until(&format!("the bank's {job:?} works"), || {
                let mut findings = self.load.findings_since(now).into_iter();
                findings.find(|found| found.0 == job && found.1 != Finding::Overtaken)
            });
        }
        let (mut transfers, mut balanced, mut losses) = (0, 0, Vec::new());
        for (_, finding) in self.load.findings_since(time) {
            match finding {
                Finding::Transferred => transfers += 1,
                Finding::Overtaken => {}
                Finding::Balanced => balanced += 1,
                Finding::AccountLost(balances) => losses.push(balances),
                Finding::WrongSum(balances) => panic!("an MGET saw a wrong sum: {balances:?}"),
            }
        }
        println!(
            "  {transfers} transfers: {balanced} audits balanced, {} missed an account",
            losses.len()
        );
        losses
    }

    /// Checks the whole history and the bank, and that no resting value, lifetime or removal has
    /// changed.
    pub(crate) fn finish(mut self) {
        let status = self.cluster.settle();
        assert_eq!(self.check_bank(self.written[0]).first(), None, "an account was lost");
        self.check_history().unwrap_or_else(|report| panic!("{report}"));
        assert_eq!(status["partitions"]["lost"], 0);
        let near_hits = &status["caches"][0]["near_hits"];
        assert!(near_hits.as_u64().unwrap() > 0, "the load did not use near copies");

        self.for_each_resting(async |cache, key, is_removed| {
            assert_eq!(cache.get(&key).await.unwrap(), (!is_removed).then(|| key.clone()));
            let least = self.written[1].elapsed();
            if let Some(lifetime) = cache.lifetime(&key).await.unwrap() {
                let (age, most) = (LIFETIME - lifetime.ttl.unwrap(), self.written[0].elapsed());
                // A lifetime crosses the network as what is left of it, so each move can add a little.
                assert!(least < age + CALM && age < most + CALM, "{key} has aged {age:?}");
            }
        });
    }
}
