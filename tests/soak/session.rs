//! The one way by which calls reach a host. It counts and times each, and judges each failure.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Mutex;
use std::time::Duration;

use covey_tests::processes::{Caller, Failure, Processes, Redis, plain_command, web_client};

use crate::{HOSTS, STEADY_CLIENT, Soak};

/// The default `timeout`, and two seconds for a busy machine to carry the call there and back.
const DEADLINE: Duration = Duration::from_secs(5 + 2);
/// What a host that a fault has hit may answer: the Redis port's codes, and a client's errors.
#[rustfmt::skip]
const SYMPTOMS: &[&str] =
    &["DISCONNECTED", "UNCERTAIN", "CLUSTERDOWN", "TRYAGAIN", "Unavailable", "Timeout"];

pub(crate) fn is_node(host: usize) -> bool {
    !(STEADY_CLIENT..HOSTS).contains(&host)
}

pub(crate) fn name(host: usize) -> String {
    format!("{} {host}", if is_node(host) { "node" } else { "client" })
}

/// How to reach a node or a client, and what is being done to it.
pub(crate) struct Host {
    caller: Caller,
    http: SocketAddr,
    config: PathBuf,
    pub(crate) plight: Mutex<Plight>,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Plight {
    /// How many faults have hit it.
    pub(crate) hits: u32,
    /// Whether the cluster has yet to recover from the last of them.
    pub(crate) is_hit: bool,
    /// When it last woke. No deadline can be kept while frozen.
    pub(crate) thawed: Duration,
}

impl Host {
    pub(crate) fn new(cluster: &Processes, host: usize) -> Self {
        let (http, config) = (cluster.site(host).http, cluster.config(host));
        Self { caller: cluster.caller(host), http, config, plight: Mutex::default() }
    }

    fn plight(&self) -> Plight {
        *self.plight.lock().unwrap()
    }

    fn fetch(&self, path: &str) -> Result<String, Failure> {
        let response = web_client().get(format!("http://{}{path}", self.http)).call();
        match response.and_then(|mut got| Ok((got.status(), got.body_mut().read_to_string()?))) {
            Ok((code, body)) if code == 200 => Ok(body),
            Ok((code, body)) => Err(failure(format!("HTTP {code} {body}"))),
            Err(error) => Err(failure(format!("DISCONNECTED {error}"))),
        }
    }

    fn run(&self, words: &str) -> Result<String, Failure> {
        let mut command = plain_command("timeout");
        command.args(["60", &std::env::var("COVEY").unwrap()]).args(words.split(' '));
        command.current_dir(self.config.parent().unwrap());
        let output = command.arg("--config").arg(&self.config).output().unwrap();
        match output.status.code() {
            Some(0) => Ok(String::from_utf8_lossy(&output.stdout).trim().into()),
            Some(1) => Ok("nil".into()),
            _ => Err(failure(format!("EXIT {}", String::from_utf8_lossy(&output.stderr)))),
        }
    }
}

/// How many deadlines a request may take, because its calls can run one after another.
fn calls_in_turn(request: &str) -> u32 {
    let verb = request.split(' ').next().unwrap();
    let is_several = matches!(
        verb,
        "scan" | "KEYS" | "consent" | "hear" | "visit" | "limit" | "revoke" | "lock"
    );
    let is_pipeline = request.contains('\n') && !request.starts_with("MULTI");
    if is_several || is_pipeline { 4 } else { 1 }
}

fn failure(text: String) -> Failure {
    Failure { text, is_uncertain: true }
}

/// One caller's connection to one host.
pub(crate) struct Session<'a> {
    pub(crate) soak: &'a Soak,
    pub(crate) host: usize,
    caller: Caller,
    /// How many faults the host had recovered from when `caller` was new.
    recoveries: u32,
}

impl<'a> Session<'a> {
    pub(crate) fn new(soak: &'a Soak, host: usize) -> Self {
        Self { soak, host, caller: soak.hosts[host].caller.clone(), recoveries: 0 }
    }

    /// Makes a call: `/PATH` on the HTTP port, `covey WORDS` on the command line, and otherwise
    /// commands for a node's Redis port or for a [client](crate::client).
    pub(crate) fn ask(&mut self, request: &str) -> Result<String, Failure> {
        let (host, record) = (&self.soak.hosts[self.host], &self.soak.record);
        let before = host.plight();
        // A connection from before a restart would fail a call that is no longer excused.
        if !before.is_hit && self.recoveries != before.hits {
            (self.caller, self.recoveries) = (host.caller.clone(), before.hits);
        }
        let began = record.now();
        let (way, reply) = match request.strip_prefix("covey ") {
            Some(words) => ("command line", host.run(words)),
            None if request.starts_with('/') => ("HTTP", host.fetch(request)),
            None if is_node(self.host) => ("Redis", self.caller.ask(request)),
            None => ("Rust", self.caller.ask(request)),
        };
        let (ended, after) = (record.now(), host.plight());

        let call = || format!("{request:.40} through {}", name(self.host)).replace('\n', "; ");
        let was_hit = before.is_hit || after.hits != before.hits;
        let took = ended.saturating_sub(began.max(after.thawed));
        record.calls.add(way, 1);
        record.timed(took, was_hit, call);
        if took > DEADLINE * calls_in_turn(request) {
            record.broken("no call hangs", format!("{} took {took:.1?}", call()));
        }
        if let Err(Failure { text, .. }) = &reply {
            let code = text.split(' ').next().unwrap();
            record.errors.add(code, 1);
            let is_no_room = matches!(code, "OOM" | "Full") && request.contains(" full:");
            if !(is_no_room || was_hit && SYMPTOMS.contains(&code)) {
                let rule = format!("a failover fails no call with {code}");
                record.broken(&rule, format!("{}: {text}", call()));
            }
        }
        reply
    }

    /// Ends the session, and gives its connection to the Redis port.
    pub(crate) fn into_connection(self) -> Option<Redis> {
        self.caller.into_connection()
    }

    /// Tells whether the call succeeded, and fails the soak if its reply is none of `expected`.
    pub(crate) fn expect(&mut self, request: &str, expected: &[&str]) -> bool {
        let Ok(reply) = self.ask(request) else { return false };
        if !expected.iter().any(|&expected| expected == "*" || expected == reply) {
            let (host, expected) = (name(self.host), expected[0]);
            let evidence = format!("{request:.60} through {host}: {reply:.40}, not {expected:.40}");
            self.soak.record.broken("each reply is right", evidence);
        }
        true
    }
}
