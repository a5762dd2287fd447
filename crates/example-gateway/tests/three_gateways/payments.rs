//! Signed payments, while a gateway is killed.

use std::thread;
use std::time::UNIX_EPOCH;

use covey_tests::processes::until;
use ring::hmac;
use ureq::http::Request;

use crate::deployment::{Deployment, request};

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

/// A new cluster refuses requests that may have been signed before it was founded.
fn first_accepted_payment(deployment: &Deployment) -> Request<String> {
    let mut attempt = 0;
    until("the cluster is older than a new request", || {
        attempt += 1;
        let payment = payment(&format!("early-{attempt}.t"), "first", "first", "1 to bob");
        (deployment.code(0, &payment) == 200).then_some(payment)
    })
}

#[test]
fn a_replayed_request_is_refused_everywhere() {
    let mut deployment = Deployment::start(&[]);
    let accepted = first_accepted_payment(&deployment);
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
    let mut deployment = Deployment::start(&[]);
    first_accepted_payment(&deployment);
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
    let of_another_user = payment("acme.u", "mine", "rent", "10 to bob");
    assert_eq!(deployment.send(1, &of_another_user), Some(receipt(4)));
}
