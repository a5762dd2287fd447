//! The commands that an operator types.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::process::Stdio;

use covey::{Cache, Client, Config};
use covey_tests::processes::{Processes, Site, until};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::COVEY;
use crate::run::{Run, assert_has, covey};

#[test]
fn what_is_put_through_one_node_is_read_and_removed_through_the_others() {
    let cluster = Processes::start_with(COVEY, 3, "cluster.name = 'gateways'");
    let through = |node: usize, args: &[&str]| {
        let mut command = covey(args);
        command.args(["--node", &cluster.site(node).cluster.to_string()]);
        command
    };
    through(0, &["put", "tokens", "abc", "-12", "--ttl", "1h"]).exits(0);
    assert_eq!(through(1, &["get", "tokens", "abc"]).prints(), "-12");
    assert_eq!(cluster.redis(2).call(&["GET", "tokens:abc"]).unwrap(), "-12".into());
    assert_eq!(cluster.redis(2).call(&["PERSIST", "tokens:abc"]).unwrap(), "1".into());

    through(2, &["remove", "tokens", "abc"]).exits(0);
    assert_eq!(through(0, &["get", "tokens", "abc"]).exits(1).stdout, b"");
}

#[test]
fn caches_are_listed_scanned_and_cleared_one_at_a_time() {
    let cluster = Processes::start_with(COVEY, 2, "caches.fruit.ttl = '15m'");
    let run = |args: &[&str]| cluster.command(0, args).prints();
    let scan = |args: &[&str]| {
        let mut lines: Vec<_> = run(args).lines().map(String::from).collect();
        lines.sort();
        lines
    };
    for key in ["fruit:pear", "fruit:plum", "fruit:\x1b[2J", "other:pear"] {
        cluster.redis(1).call(&["SET", key, "two\nlines"]).unwrap();
    }
    run(&["cache", "set", "(odd)", "near=false"]);
    assert_has(&run(&["caches"]), &["(odd) near", "fruit ttl 15m (file) 3", "(undeclared) 1"]);
    assert_eq!(scan(&["scan", "fruit"]), [r"\u{1b}[2J", "pear", "plum"]);
    assert_eq!(scan(&["scan", "fruit", "pe*", "--values"]), ["pear\ttwo\\nlines"]);

    run(&["clear", "fruit"]);
    assert_eq!(run(&["scan", "fruit"]), "");
    assert_eq!(run(&["scan", "other"]), "pear\n");
}

#[test]
fn a_scan_of_values_goes_on_past_a_hash() {
    let cluster = Processes::start(COVEY, 1);
    cluster.redis(0).call(&["HSET", "a:hash", "field", "1"]).unwrap();
    cluster.redis(0).call(&["SET", "a:plain", "2"]).unwrap();
    let listed = cluster.command(0, &["scan", "a", "--values"]).prints();
    assert_has(&listed, &["hash (it is a hash)", "plain 2"]);
}

#[test]
fn where_names_the_members_that_store_a_key() {
    let cluster = Processes::start_with(COVEY, 3, "caches.tokens = {}");
    cluster.command(0, &["put", "tokens", "abc", "1"]).exits(0);
    let said = cluster.command(0, &["where", "tokens", "abc"]).prints();
    assert_has(&said, &["owner node-", "backup node-"]);
    for node in 0..3 {
        let is_stored = cluster.status(node).unwrap()["caches"][1]["entries"] == 1;
        assert_eq!(said.contains(&format!("node-{node}")), is_stored, "{said}");
    }
}

#[test]
fn standard_input_is_stored_byte_for_byte_up_to_the_limit() {
    let cluster = Processes::start_with(COVEY, 1, "cluster.max_value = '1MiB'");
    let file = cluster.config(0).with_extension("input");
    let bytes: Vec<u8> = (0..=255).cycle().take(1 << 20).collect();
    fs::write(&file, &bytes).unwrap();
    cluster.command(0, &["put", "files", "a"]).stdin(File::open(file).unwrap()).exits(0);
    assert!(cluster.command(0, &["get", "files", "a"]).exits(0).stdout == bytes);

    let endless = File::open("/dev/zero").unwrap();
    let mut put = cluster.command(0, &["put", "files", "a", "-"]);
    put.stdin(endless).fails_with(&["1048576", "max_value"]);
}

#[tokio::test]
async fn a_services_struct_is_shown_as_json() {
    #[derive(serde::Serialize, serde::Deserialize)]
    struct Consent {
        user: String,
        limits: BTreeMap<u32, f64>,
    }
    let cluster = Processes::start(COVEY, 1);
    let client = Client::connect(Config::load(cluster.config(0)).unwrap()).await.unwrap();
    let consents: Cache<(String, u32), Consent> = client.cache("consents").open().await.unwrap();
    let consent = Consent { user: "ada".into(), limits: [(7, 2.5)].into() };
    consents.put(&("bank".to_string(), 12), &consent).await.unwrap();

    let shown = cluster.command(0, &["get", "consents", "bank:12", "--json"]).prints();
    assert_eq!(shown, "{\"user\":\"ada\",\"limits\":{\"7\":2.5}}\n");
}

#[test]
fn status_is_a_table_or_what_the_http_port_serves() {
    let cluster = Processes::start_with(COVEY, 2, "cluster.name = 'gateways'");
    let table = cluster.command(1, &["status"]).prints();
    let row = format!("node-0 {} up", cluster.site(0).cluster);
    assert_has(&table, &["Cluster gateways", "as node-1 sees it: settled", &row, "0 moving"]);

    let printed = cluster.command(1, &["status", "--json"]).prints();
    let (printed, served): (Value, _) =
        (serde_json::from_str(&printed).unwrap(), cluster.status(1).unwrap());
    for field in ["cluster", "node", "epoch", "settled", "members", "partitions"] {
        assert_eq!(printed[field], served[field]);
    }
    assert_eq!((&printed["node"], &printed["settled"]), (&json!("node-1"), &json!(true)));
}

#[test]
fn watching_shows_a_member_leave_and_ends_when_nobody_reads() {
    let mut cluster = Processes::start(COVEY, 2);
    let mut watch = cluster.command(0, &["status", "--watch", "--json"]);
    let mut watch = watch.stdout(Stdio::piped()).spawn().unwrap();
    let mut members = BufReader::new(watch.stdout.take().unwrap()).lines().map(|line| {
        serde_json::from_str::<Value>(&line.unwrap()).unwrap()["members"].as_array().unwrap().len()
    });
    assert_eq!(members.next(), Some(2));
    cluster.stop([1]);
    until("one member is shown", || (members.next().unwrap() == 1).then_some(()));
    drop(members);
    assert!(watch.wait().unwrap().success());
}

#[test]
fn bad_input_exits_2_and_names_the_cause() {
    let cluster = Processes::start(COVEY, 1);
    cluster.command(0, &["get", "a:b", "key"]).fails_with(&["a:b"]);
    cluster.command(0, &["get", "a", &"k".repeat(70_000)]).fails_with(&["65536"]);
    cluster.command(0, &["put", "a", "k", "v", "--ttl", "60"]).fails_with(&["unit"]);
    cluster.command(0, &["put", "a", "k", "v", "--ttl", "15M"]).fails_with(&["months"]);
    cluster.command(0, &["put", "a", "k", "v", "--ttl", "0s"]).fails_with(&["over 0"]);
    cluster.command(0, &["start-over"]).fails_with(&["quorum"]);
    covey(&["get", "a", "k", "--config", "no-such.toml"]).fails_with(&["no-such.toml"]);

    let nobody = Site::on_loopback();
    let address = nobody.cluster.to_string();
    for args in [&["status"][..], &["get", "a", "k"]] {
        covey(args).args(["--node", &address]).fails_with(&[&address]);
    }
}

/// The path of a new file with what `covey keygen ARGS` prints.
fn keygen(folder: &TempDir, name: &str, args: &[&str]) -> String {
    let file = folder.path().join(name).display().to_string();
    fs::write(&file, covey(&["keygen"]).args(args).prints()).unwrap();
    file
}

#[test]
fn keygen_makes_a_secret_and_credentials_that_the_node_enforces() {
    let folder = TempDir::new().unwrap();
    let (secret, other) = (keygen(&folder, "secret", &[]), keygen(&folder, "other", &[]));
    let reader =
        keygen(&folder, "reader", &["--client", &secret, "--read-only", "--caches", "a,b"]);
    let cluster = Processes::start_with(COVEY, 1, &format!("cluster.secret_file = '{secret}'"));
    let with =
        |file: &str, args: &[&str]| cluster.command(0, &[args, &["--secret-file", file]].concat());

    with(&secret, &["put", "a", "k", "v"]).exits(0);
    assert_eq!(with(&reader, &["get", "a", "k"]).prints(), "v");
    with(&reader, &["put", "a", "k", "w"]).fails_with(&["not allowed"]);
    with(&reader, &["get", "c", "k"]).fails_with(&["not allowed"]);
    with(&reader, &["start-over"]).fails_with(&["not allowed"]);
    with(&other, &["get", "a", "k"]).fails_with(&["wrong secret"]);
    covey(&["keygen", "--client", &secret, "--caches", "a:b"]).fails_with(&["a cache's name"]);
}

#[test]
fn a_secret_in_a_flag_beats_certificates_in_the_settings() {
    let folder = TempDir::new().unwrap();
    let secret = keygen(&folder, "secret", &[]);
    let cluster = Processes::start_with(COVEY, 1, &format!("cluster.secret_file = '{secret}'"));
    let mut status = cluster.command(0, &["status", "--secret-file", &secret]);
    status.env("COVEY_TLS__CA_FILE", "unused.pem").exits(0);
}

#[test]
fn a_client_s_settings_for_the_lan_are_not_taken_for_those_of_a_local_node() {
    let folder = TempDir::new().unwrap();
    let secret = keygen(&folder, "secret", &[]);
    let on_lan = |args: &[&str]| {
        let mut command = covey(&[args, &["--secret-file", &secret]].concat());
        command.env("COVEY_CLUSTER__DISCOVERY", "lan").env("COVEY_CLUSTER__INTERFACES", "none0");
        command
    };
    on_lan(&["get", "a", "k"]).fails_with(&["no address on \"none0\""]);
    on_lan(&["status"]).fails_with(&["--node"]);
    on_lan(&["start-over"]).fails_with(&["--node"]);
}

#[test]
fn check_config_gives_every_cause() {
    let folder = TempDir::new().unwrap();
    let check = |settings: &str| {
        let file = folder.path().join("covey.toml");
        fs::write(&file, settings).unwrap();
        covey(&["check-config", file.to_str().unwrap()])
    };
    check("[caches.tokens]\nttl = '15m'").exits(0);
    check("[node]\nlistn = 1\nmemory = 64").fails_with(&["toml:2", "listn", "toml:3", "no unit"]);
    check("node.listen = '0.0.0.0:7700'\nredis.listen = '0.0.0.0:6379'")
        .fails_with(&["secret", "password"]);
}

#[test]
fn bash_completes_the_commands() {
    let script = covey(&["completions", "bash"]).prints();
    let complete =
        "COMP_WORDS=(covey st); COMP_CWORD=1; _covey covey st covey; echo ${COMPREPLY[@]}";
    let offered = std::process::Command::new("bash").args(["-c", &(script + complete)]).prints();
    assert_eq!(offered, "status start-over\n");
}
