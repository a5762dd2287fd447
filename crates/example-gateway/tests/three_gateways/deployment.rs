//! The processes, and requests to them.

use std::fs;
use std::net::SocketAddr;
use std::process::Command;

use covey::testing::FreePort;
use covey_tests::processes::{Daemon, until, web_client};
use rustix::process::Signal;
use tempfile::TempDir;
use ureq::http::{Request, Response};

const BINARY: &str = env!("CARGO_BIN_EXE_example-gateway");

pub(crate) struct Deployment {
    gateways: [Option<Daemon>; 3],
    _bank: Daemon,
    http: [FreePort; 3],
    cluster: [FreePort; 3],
    bank: FreePort,
    options: Vec<String>,
    logs: TempDir,
}

fn address(port: &FreePort) -> String {
    port.address().to_string()
}

impl Deployment {
    pub(crate) fn start(options: &[&str]) -> Self {
        let (logs, bank) = (TempDir::new().unwrap(), FreePort::claim());
        let [http, cluster] = [(); 2].map(|()| [(); 3].map(|()| FreePort::claim()));
        let mut command = Command::new(BINARY);
        let _bank =
            Daemon::spawn(command.args(["bank", &address(&bank)]), &logs.path().join("log"));
        let options = options.iter().map(ToString::to_string).collect();
        let mut deployment =
            Self { gateways: [None, None, None], _bank, http, cluster, bank, options, logs };
        (0..3).for_each(|gateway| deployment.launch(gateway));
        deployment.settle();
        deployment
    }

    fn launch(&mut self, gateway: usize) {
        self.gateways[gateway] = Some(Daemon::spawn(
            Command::new(BINARY)
                .args(["gateway", &address(&self.http[gateway]), &address(&self.bank)])
                .args(&self.options)
                .env("COVEY_NODE__LISTEN", address(&self.cluster[gateway]))
                .env("COVEY_CLUSTER__SEEDS", self.cluster.each_ref().map(address).join(",")),
            &self.logs.path().join("log"),
        ));
    }

    pub(crate) fn settle(&self) {
        let is_settled = |gateway| {
            self.send(gateway, &request("GET", "/status", "")).is_some_and(|(_, status)| {
                let status: covey::Status = serde_json::from_str(&status).unwrap();
                status.settled && status.members.len() == 3
            })
        };
        until("the gateways are one settled cluster", || (0..3).all(is_settled).then_some(()));
    }

    pub(crate) fn kill(&mut self, gateway: usize) {
        self.gateways[gateway] = None;
    }

    pub(crate) fn signal(&mut self, gateway: usize, signal: Signal) {
        self.gateways[gateway].as_mut().unwrap().signal(signal);
    }

    pub(crate) fn restart(&mut self, gateway: usize) {
        self.signal(gateway, Signal::TERM);
        let status = self.gateways[gateway].take().unwrap().wait();
        assert!(status.success(), "{status}\n{}", self.log());
        self.launch(gateway);
        self.settle();
    }

    /// The running gateway that has this process id.
    pub(crate) fn gateway_of(&self, process: u32) -> Option<usize> {
        self.gateways.iter().position(|it| it.as_ref().is_some_and(|it| it.id() == process))
    }

    pub(crate) fn http(&self, gateway: usize) -> SocketAddr {
        self.http[gateway].address()
    }

    /// A client's settings for the gateways' cluster.
    pub(crate) fn client_config(&self) -> covey::Config {
        let mut config = covey::Config::default();
        config.cluster.seeds = self.cluster.each_ref().map(address).into();
        config
    }

    /// The code and the body of the answer, if there is one.
    pub(crate) fn send(&self, gateway: usize, request: &Request<String>) -> Option<(u16, String)> {
        send(self.http(gateway), request).map(|it| (it.status().as_u16(), it.into_body()))
    }

    pub(crate) fn code(&self, gateway: usize, request: &Request<String>) -> u16 {
        self.send(gateway, request).expect("the gateway answers").0
    }

    /// What all the processes have printed.
    pub(crate) fn log(&self) -> String {
        fs::read_to_string(self.logs.path().join("log")).unwrap()
    }

    pub(crate) fn bank_calls(&self, service: &str) -> usize {
        self.log().matches(&format!("bank: {service}\n")).count()
    }
}

pub(crate) fn send(to: SocketAddr, request: &Request<String>) -> Option<Response<String>> {
    let mut request = request.clone();
    *request.uri_mut() = format!("http://{to}{}", request.uri()).parse().unwrap();
    let (head, mut body) = web_client().run(request).ok()?.into_parts();
    Some(Response::from_parts(head, body.read_to_string().ok()?))
}

pub(crate) fn request(method: &str, path: &str, token: &str) -> Request<String> {
    let request = Request::builder().method(method).uri(path);
    request.header("authorization", format!("Bearer {token}")).body(String::new()).unwrap()
}

pub(crate) fn accounts(token: &str) -> Request<String> {
    request("GET", "/accounts", token)
}
