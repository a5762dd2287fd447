//! Clients that call every gateway faster than they may, and the check of their rate limit.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use covey_tests::processes::until;

use crate::deployment::{Deployment, accounts, send};

const CALLS_A_MINUTE: u32 = 600;
const BURST: u32 = 5;
/// Enough that each gateway probably owns the count of one.
const CLIENTS: usize = 6;
/// Three gateways are called at this pace, which is six times the rate.
const PACE: Duration = Duration::from_millis(50);

/// A call that was allowed, at some moment between these two.
struct Allowed {
    client: usize,
    sent: Instant,
    answered: Instant,
}

#[derive(Default)]
struct Progress {
    allowed: AtomicUsize,
    limited: AtomicUsize,
    is_over: AtomicBool,
}

pub(crate) struct Load {
    progress: Arc<Progress>,
    callers: Vec<JoinHandle<Vec<Allowed>>>,
}

impl Load {
    /// Gateways with the rate that is checked here.
    pub(crate) fn deployment() -> Deployment {
        let rate = [format!("--calls-a-minute={CALLS_A_MINUTE}"), format!("--burst={BURST}")];
        Deployment::start(&rate.each_ref().map(String::as_str))
    }

    pub(crate) fn start(deployment: &Deployment) -> Self {
        let progress = Arc::<Progress>::default();
        let caller = |index| {
            let (gateway, progress) = (deployment.http(index % 3), progress.clone());
            thread::spawn(move || call(gateway, index / 3, &progress))
        };
        Self { callers: (0..3 * CLIENTS).map(caller).collect(), progress }
    }

    /// Waits until more calls have been allowed, and more refused.
    pub(crate) fn goes_on(&self) {
        for count in [&self.progress.allowed, &self.progress.limited] {
            let goal = count.load(SeqCst) + 50;
            until("calls are allowed and refused", || (count.load(SeqCst) >= goal).then_some(()));
        }
    }

    /// Ends the load, and checks every stretch of time for every client.
    pub(crate) fn assert_within_rate(mut self) {
        self.progress.is_over.store(true, SeqCst);
        let mut all = Vec::from_iter(self.callers.drain(..).flat_map(|it| it.join().unwrap()));
        all.sort_by_key(|call| (call.client, call.answered));
        for calls in all.chunk_by(|a, b| a.client == b.client) {
            for first in calls {
                for (count, last) in (1..).zip(calls.iter().filter(|it| it.sent >= first.sent)) {
                    let stretch = last.answered - first.sent;
                    let most = BURST + (stretch * CALLS_A_MINUTE / 60).as_secs() as u32;
                    assert!(count <= most, "{count} calls were allowed in {stretch:?}");
                }
            }
        }
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.progress.is_over.store(true, SeqCst);
    }
}

fn call(gateway: SocketAddr, client: usize, progress: &Progress) -> Vec<Allowed> {
    let (request, mut allowed) = (accounts(&format!("client-{client}.alice")), Vec::new());
    while !progress.is_over.load(SeqCst) {
        let sent = Instant::now();
        match send(gateway, &request).map(|response| response.status().as_u16()) {
            Some(200) => {
                allowed.push(Allowed { client, sent, answered: Instant::now() });
                progress.allowed.fetch_add(1, SeqCst);
            }
            Some(429) => _ = progress.limited.fetch_add(1, SeqCst),
            code => assert!(matches!(code, None | Some(503)), "{code:?}"),
        }
        thread::sleep(PACE);
    }
    allowed
}

#[test]
fn the_rate_holds_through_a_crash() {
    let mut deployment = Load::deployment();
    let load = Load::start(&deployment);
    load.goes_on();
    deployment.kill(0);
    load.goes_on();
    load.goes_on();
    load.assert_within_rate();
}
