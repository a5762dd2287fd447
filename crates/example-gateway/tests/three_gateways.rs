//! Three real gateway processes in front of one bank, while one of them is killed.

use std::fs;
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread;
use std::time::UNIX_EPOCH;

use covey::testing::FreePort;
use covey_tests::processes::{Daemon, until, web_client};
use ring::hmac;
use tempfile::TempDir;
use ureq::http::Request;

const BINARY: &str = env!("CARGO_BIN_EXE_example-gateway");

struct Deployment {
    gateways: Vec<Option<Daemon>>,
    _bank: Daemon,
    http: [FreePort; 3],
    _ports: ([FreePort; 3], FreePort),
    logs: TempDir,
}

impl Deployment {
    fn start() -> Self {
        let logs = TempDir::new().unwrap();
        let [http, cluster] = [(); 2].map(|()| [(); 3].map(|()| FreePort::claim()));
        let bank = FreePort::claim();
        let address = |port: &FreePort| port.address().to_string();
        let spawn = |command: &mut Command| Daemon::spawn(command, &logs.path().join("log"));
        let gateway = |index: usize| {
            Some(spawn(
                Command::new(BINARY)
                    .args(["gateway", &address(&http[index]), &address(&bank)])
                    .env("COVEY_NODE__LISTEN", address(&cluster[index]))
                    .env("COVEY_CLUSTER__SEEDS", cluster.each_ref().map(address).join(",")),
            ))
        };
        let deployment = Self {
            _bank: spawn(Command::new(BINARY).args(["bank", &address(&bank)])),
            gateways: (0..3).map(gateway).collect(),
            http,
            _ports: (cluster, bank),
            logs,
        };
        for gateway in 0..3 {
            until("the gateways are one settled cluster", || {
                let (_, status) = deployment.send(gateway, &request("GET", "/status", ""))?;
                let status: covey::Status = serde_json::from_str(&status).unwrap();
                (status.settled && status.members.len() == 3).then_some(())
            });
        }
        deployment
    }

    fn kill(&mut self, gateway: usize) {
        self.gateways[gateway] = None;
    }

    /// The code and the body of the answer, if there is one.
    fn send(&self, gateway: usize, request: &Request<String>) -> Option<(u16, String)> {
        let mut request = request.clone();
        let url = format!("http://{}{}", self.http[gateway].address(), request.uri());
        *request.uri_mut() = url.parse().unwrap();
        let mut response = web_client().run(request).ok()?;
        Some((response.status().as_u16(), response.body_mut().read_to_string().ok()?))
    }

    fn code(&self, gateway: usize, request: &Request<String>) -> u16 {
        self.send(gateway, request).expect("the gateway answers").0
    }

    /// A new cluster refuses requests that may have been signed before it was founded.
    fn first_accepted_payment(&self, gateway: usize) -> Request<String> {
        let mut attempt = 0;
        until("the cluster is older than a new request", || {
            attempt += 1;
            let payment = payment(&format!("early-{attempt}.t"), "first", "first", "1 to bob");
            (self.code(gateway, &payment) == 200).then_some(payment)
        })
    }

    fn bank_calls(&self, service: &str) -> usize {
        let log = fs::read_to_string(self.logs.path().join("log")).unwrap();
        log.matches(&format!("bank: {service}\n")).count()
    }
}

fn request(method: &str, path: &str, token: &str) -> Request<String> {
    let request = Request::builder().method(method).uri(path);
    request.header("authorization", format!("Bearer {token}")).body(String::new()).unwrap()
}

fn payment(token: &str, id: &str, idempotency_key: &str, order: &str) -> Request<String> {
    let issued = UNIX_EPOCH.elapsed().unwrap().as_secs().to_string();
    let key = format!("key-of-{}", token.split_once('.').unwrap().0);
    let key = hmac::Key::new(hmac::HMAC_SHA256, key.as_bytes());
    let signed = format!("{id}\n{issued}\n{idempotency_key}\n{order}");
    let signature = hex::encode(hmac::sign(&key, signed.as_bytes()));
    let mut payment = request("POST", "/payments", token).map(|_| order.into());
    for (name, value) in [
        ("request-id", id),
        ("issued-at", &issued),
        ("idempotency-key", idempotency_key),
        ("signature", &signature),
    ] {
        payment.headers_mut().insert(name, value.parse().unwrap());
    }
    payment
}

#[test]
fn a_token_revoked_at_one_gateway_is_refused_by_the_others_on_the_very_next_request() {
    let mut deployment = Deployment::start();
    let tokens = ["a.t", "b.t", "c.t", "d.t", "e.t", "f.t"];
    for token in tokens {
        for gateway in [0, 1, 2].repeat(4) {
            assert_eq!(deployment.code(gateway, &request("GET", "/accounts", token)), 200);
        }
    }
    assert_eq!(deployment.bank_calls("grant"), tokens.len());

    let mut running = vec![0, 1, 2];
    for token in tokens {
        assert_eq!(deployment.code(running[0], &request("DELETE", "/token", token)), 204);
        if token == "b.t" {
            deployment.kill(running.remove(0));
        }
        for &gateway in running.iter().rev() {
            assert_eq!(deployment.code(gateway, &request("GET", "/accounts", token)), 401);
        }
    }
}

#[test]
fn a_replayed_request_is_refused_everywhere() {
    let mut deployment = Deployment::start();
    let accepted = deployment.first_accepted_payment(0);
    let replay = Some((403, "the request is a replay\n".into()));
    for gateway in 0..3 {
        assert_eq!(deployment.send(gateway, &accepted), replay);
    }
    deployment.kill(0);
    for gateway in 1..3 {
        assert_eq!(deployment.send(gateway, &accepted), replay);
    }
}

#[test]
fn a_payment_sent_to_all_three_runs_once() {
    let mut deployment = Deployment::start();
    deployment.first_accepted_payment(0);
    let pay_at = |deployment: &Deployment, gateways: &[usize], round: &str, key: &str| {
        let pay = |gateway| {
            let id = format!("{round}-{gateway}");
            deployment.send(gateway, &payment("acme.t", &id, key, "10 to bob")).unwrap()
        };
        thread::scope(|scope| {
            let calls: Vec<_> = gateways.iter().map(|&at| scope.spawn(move || pay(at))).collect();
            calls.into_iter().map(|call| call.join().unwrap()).collect::<Vec<_>>()
        })
    };
    let receipt = |number| (200, format!(r#"{{"number":{number}}}"#));

    assert_eq!(pay_at(&deployment, &[0, 1, 2], "sent", "rent"), vec![receipt(2); 3]);
    deployment.kill(0);
    assert_eq!(pay_at(&deployment, &[1, 2], "new", "gas"), vec![receipt(3); 2]);
    assert_eq!(pay_at(&deployment, &[1, 2], "resent", "rent"), vec![receipt(2); 2]);
    assert_eq!(deployment.code(1, &payment("acme.t", "other", "rent", "99 to eve")), 422);
    assert_eq!(deployment.bank_calls("pay"), 3);
}

#[test]
fn the_rate_limit_is_shared_exactly() {
    let mut deployment = Deployment::start();
    let victim = deployment.gateways[0].take();
    let allowed = AtomicUsize::new(0);
    let call = |gateway, times| {
        for _ in 0..times {
            match deployment.code(gateway, &request("GET", "/accounts", "acme.t")) {
                200 => _ = allowed.fetch_add(1, SeqCst),
                code => assert_eq!(code, 429),
            }
        }
    };
    call(0, 20);
    thread::scope(|scope| {
        for gateway in [1, 1, 2, 2] {
            scope.spawn(move || call(gateway, 40));
        }
        while allowed.load(SeqCst) < 30 {
            call(0, 1);
        }
        drop(victim);
    });
    assert_eq!(allowed.into_inner(), 100);
}
