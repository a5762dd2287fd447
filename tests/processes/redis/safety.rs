//! Passwords, TLS and the bounds on what a client can make a node hold.

use std::fs;
use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::sync::Arc;

use covey_tests::processes::{Processes, Redis, Site, until};
use tempfile::TempDir;

use super::talk::Talk;
use crate::COVEY;
use crate::run::{Run, covey};

/// Writes each text to a file, and returns settings of `[redis]` that name them.
fn with_files(files: &[(&str, &str)]) -> (TempDir, String) {
    let folder = TempDir::new().unwrap();
    let setting = |(name, text): &(&str, &str)| {
        let path = folder.path().join(name);
        fs::write(&path, text).unwrap();
        format!("redis.{name} = {path:?}\n")
    };
    let settings = files.iter().map(setting).collect();
    (folder, settings)
}

#[track_caller]
fn assert_closed(redis: &mut Redis) {
    let kind = redis.receive().unwrap_err().kind();
    assert!(matches!(kind, ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset), "{kind}");
}

#[test]
fn a_port_beyond_loopback_needs_a_password() {
    let cluster = Processes::plan(COVEY, vec![Site::on_loopback()], 1, "");
    let mut check = covey(&["check-config"]);
    check.arg(cluster.config(0)).env("COVEY_REDIS__LISTEN", "0.0.0.0:6379");
    check.fails_with(&["`redis.password_file` must be set"]);
}

#[test]
fn before_auth_commands_are_refused_and_must_be_tiny() {
    let (_folder, settings) = with_files(&[("password_file", "sesame\n")]);
    let cluster = Processes::start_with(COVEY, 1, &settings);
    cluster.redis(0).expect(&[
        ("SET a 1", "NOAUTH..."),
        ("HELLO 3", "NOAUTH..."),
        ("AUTH sesam", "WRONGPASS..."),
        ("AUTH admin sesame", "WRONGPASS..."),
        ("AUTH sesame", "OK"),
        (&format!("SET b {}", "v".repeat(20_000)), "OK"),
        ("GET a", "nil"),
        ("RESET", "RESET"),
        ("GET a", "NOAUTH..."),
        ("HELLO 2 AUTH default sesame", "[server..."),
        ("GET a", "nil"),
    ]);
    for start in ["*11", "*2\r\n$4\r\nAUTH\r\n$20000"] {
        let mut stranger = cluster.redis(0);
        stranger.expect(&[(start, "ERR Protocol error: the request has...")]);
        assert_closed(&mut stranger);
    }
    assert!(!cluster.log(0).contains("sesam"));
}

#[test]
fn the_port_speaks_tls_when_it_has_a_certificate() {
    let identity = rcgen::generate_simple_self_signed(["localhost".into()]).unwrap();
    let (certificate, key) = (identity.cert.pem(), identity.signing_key.serialize_pem());
    let (_folder, settings) = with_files(&[("cert_file", &certificate), ("key_file", &key)]);
    let cluster = Processes::start_with(COVEY, 1, &settings);

    let mut roots = rustls::RootCertStore::empty();
    roots.add(identity.cert.der().clone()).unwrap();
    #[allow(deprecated, reason = "ring is the one provider in the build")]
    let config =
        rustls::ClientConfig::builder().with_root_certificates(roots).with_no_client_auth();
    let tls = rustls::ClientConnection::new(Arc::new(config), "localhost".try_into().unwrap());
    let tcp = TcpStream::connect(cluster.site(0).redis).unwrap();
    let (mut stream, mut replies) = (rustls::StreamOwned::new(tls.unwrap(), tcp), String::new());
    stream.write_all(b"PING\r\nQUIT\r\n").unwrap();
    stream.read_to_string(&mut replies).unwrap();
    assert_eq!(replies, "+PONG\r\n+OK\r\n");
    assert!(cluster.redis(0).call(&["PING"]).is_err());
}

#[test]
fn a_connection_that_speaks_http_is_closed_before_its_body_runs() {
    let cluster = Processes::start(COVEY, 1);
    for method in ["POST", "PUT", "GET"] {
        let mut browser = cluster.redis(0);
        let request = format!("{method} / HTTP/1.1\r\nHost: localhost\r\n\r\nSET a 1\r\n");
        browser.send(request.as_bytes()).unwrap();
        assert_closed(&mut browser);
    }
    cluster.redis(0).expect(&[("GET a", "nil")]);
}

#[test]
fn what_is_too_large_is_refused_with_its_size_and_the_limit() {
    let cluster = Processes::start_with(COVEY, 1, "cluster.max_value = '1MiB'");
    let (mut redis, big) = (cluster.redis(0), "x".repeat(1_048_577));
    let mut refusal = |words: &[&str]| {
        redis.send(&Redis::encode(words)).unwrap();
        redis.receive().unwrap().to_string()
    };
    assert!(refusal(&["SET", "a", &big]).contains("1048577 bytes, and `max_value` allows 1048576"));
    assert!(refusal(&["GET", &big[..65_537]]).contains("65537 bytes, and the limit is 65536"));
    redis.expect(&[
        ("SETRANGE a 9223372036854775807 x", "ERR the value takes..."),
        ("*1\r\n$999999999", "ERR Protocol error: the request has at least 999999999 bytes..."),
    ]);
    assert_closed(&mut redis);
}

#[test]
fn connections_past_the_limit_are_turned_away_until_one_closes() {
    let cluster = Processes::start_with(COVEY, 1, "redis.max_connections = 1");
    let mut first = cluster.redis(0);
    first.expect(&[("PING", "PONG")]);
    assert_eq!(
        cluster.redis(0).receive().unwrap().to_string(),
        "ERR max number of clients reached"
    );
    drop(first);
    until("there is room", || {
        cluster.redis(0).call(&["PING"]).ok().filter(|a| *a == "PONG".into())
    });
}

#[test]
fn a_client_that_does_not_read_is_held_back_and_delays_nobody() {
    let cluster = Processes::start(COVEY, 1);
    let (mut slow, mut other) = (cluster.redis(0), cluster.redis(0));
    other.call(&["SET", "big", &"x".repeat(1 << 20)]).unwrap();
    slow.send("GET big\r\nINCR served\r\n".repeat(500).as_bytes()).unwrap();
    let mut served = || other.say("GET served").parse().unwrap_or(0);
    until("the slow client's replies reach their bound", || (served() >= 60).then_some(()));
    assert!((0..200).all(|_| served() < 150));
    (0..1_000).for_each(|_| drop(slow.receive().unwrap()));
    assert_eq!(served(), 500);
}

#[test]
fn a_damaged_key_file_is_named_but_not_quoted() {
    let identity = rcgen::generate_simple_self_signed(["localhost".into()]).unwrap();
    let key = identity.signing_key.serialize_pem().replace(['\r', '\n'], " ");
    let (folder, settings) = with_files(&[("cert_file", &identity.cert.pem()), ("key_file", &key)]);
    let file = folder.path().join("covey.toml");
    fs::write(&file, settings).unwrap();
    let complaint = covey(&["check-config", file.to_str().unwrap()]).exits(2).stderr;
    let complaint = String::from_utf8(complaint).unwrap();
    assert!(complaint.contains("redis.key_file"), "{complaint}");
    assert!(complaint.trim_end().ends_with("it is not whole PEM"), "{complaint}");
}

#[test]
fn replies_that_a_transaction_holds_count_against_its_limit() {
    let cluster = Processes::start(COVEY, 1);
    let mut redis = cluster.redis(0);
    redis.expect(&[("MULTI", "OK")]);
    let last = redis.pipeline(&["COMMAND"; 10_000]).pop().unwrap().to_string();
    assert!(last.contains("at most 128 MiB"), "{last}");
}
