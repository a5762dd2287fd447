//! Bearer tokens: their cache, their expiry and their revocation.

use std::thread;
use std::time::{Duration, UNIX_EPOCH};

use covey::{Cache, Client};
use covey_tests::processes::until;
use ring::digest::{SHA256, digest};

use crate::deployment::{Deployment, accounts, request, send};

#[test]
fn a_token_revoked_at_one_gateway_is_refused_by_the_others_on_the_very_next_request() {
    let mut deployment = Deployment::start(&[]);
    let tokens = ["a.t", "b.t", "c.t", "d.t", "e.t", "f.t"];
    for token in tokens {
        for gateway in [0, 1, 2].repeat(4) {
            assert_eq!(deployment.code(gateway, &accounts(token)), 200);
        }
    }
    assert_eq!(deployment.bank_calls("introspect"), tokens.len());

    let mut running = vec![0, 1, 2];
    for token in tokens {
        assert_eq!(deployment.code(running[0], &request("DELETE", "/token", token)), 204);
        if token == "b.t" {
            deployment.kill(running.remove(0));
        }
        for &gateway in running.iter().rev() {
            assert_eq!(deployment.code(gateway, &accounts(token)), 401);
        }
    }
}

#[test]
fn revoking_a_user_ends_all_of_that_users_tokens_even_one_that_is_being_looked_up() {
    let deployment = Deployment::start(&[]);
    let codes = |token| [0, 1, 2].map(|gateway| deployment.code(gateway, &accounts(token)));
    for token in ["a.alice", "b.alice", "a.bob"] {
        assert_eq!(codes(token), [200; 3]);
    }
    thread::scope(|scope| {
        scope.spawn(|| deployment.code(1, &accounts("c.alice")));
        until("the bank is asked", || (deployment.bank_calls("introspect") == 4).then_some(()));
        assert_eq!(deployment.code(0, &request("DELETE", "/tokens", "a.alice")), 204);
    });
    for token in ["a.alice", "b.alice", "c.alice"] {
        assert_eq!(codes(token), [401; 3]);
    }
    let asked = deployment.bank_calls("introspect");
    assert_eq!(codes("a.bob"), [200; 3]);
    assert_eq!(deployment.bank_calls("introspect"), asked);
}

#[tokio::test]
async fn a_token_is_cached_under_its_hash_and_no_longer_than_its_exp() {
    let deployment = Deployment::start(&[]);
    let client = Client::connect(deployment.client_config()).await.unwrap();
    let cache: Cache<String, ()> = client.cache("tokens").attach().unwrap();
    let (now, life) = (|| UNIX_EPOCH.elapsed().unwrap(), Duration::from_secs(6));
    let exp = (now() + life).as_secs();
    let token = format!("acme.alice.{exp}");
    assert_eq!(deployment.code(0, &accounts(&token)), 200);

    let hash = hex::encode(digest(&SHA256, token.as_bytes()));
    assert!(cache.lifetime(&hash).await.unwrap().unwrap().ttl.unwrap() <= life);
    assert_eq!(cache.len().await.unwrap(), 1);
    until("it expires", || (now().as_secs() >= exp).then_some(()));
    for gateway in 0..3 {
        assert_eq!(deployment.code(gateway, &accounts(&token)), 401);
    }
}

#[test]
fn challenges_follow_rfc_6750() {
    let deployment = Deployment::start(&[]);
    let bare = r#"Bearer realm="gateway""#;
    let error = |code| Some(format!(r#"{bare}, error="{code}""#));
    for (authorization, code, challenge) in [
        (&["bEaReR  acme.alice=="][..], 200, None),
        (&[], 401, Some(bare.into())),
        (&["Basic YTpi"], 401, Some(bare.into())),
        (&["Bearer unknown"], 401, error("invalid_token")),
        (&["Bearer"], 400, error("invalid_request")),
        (&["Bearer acme.alice more"], 400, error("invalid_request")),
        (&["Bearer acme.alice", "Bearer acme.bob"], 400, error("invalid_request")),
    ] {
        let mut request = accounts("");
        request.headers_mut().clear();
        for value in authorization {
            request.headers_mut().append("authorization", value.parse().unwrap());
        }
        let response = send(deployment.http(0), &request).unwrap();
        let given = response.headers().get("www-authenticate").map(|it| it.to_str().unwrap());
        let answer = (response.status().as_u16(), given);
        assert_eq!(answer, (code, challenge.as_deref()), "{authorization:?}");
    }
}
