use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::routing::any;
use covey::testing::{Cluster, eventually};
use covey_tower::IdempotencyLayer;
use futures_util::future::join_all;
use futures_util::stream;
use http::{Request, Response, StatusCode};
use tokio::sync::Notify;

use crate::{caller, request, send};

/// Two instances of a service whose handler does what the body says.
struct Shop {
    cluster: Cluster,
    apps: Vec<Router>,
    runs: Arc<AtomicUsize>,
    go_on: Arc<Notify>,
}

impl Shop {
    async fn open(tweak: impl Fn(IdempotencyLayer) -> IdempotencyLayer) -> Self {
        let cluster = Cluster::start(2).await;
        let (runs, go_on) = (Arc::<AtomicUsize>::default(), Arc::<Notify>::default());
        let mut apps = Vec::new();
        for node in cluster.nodes() {
            let (runs, go_on) = (runs.clone(), go_on.clone());
            let handler = async move |order: String| {
                let number = runs.fetch_add(1, SeqCst) + 1;
                let body = match order.as_str() {
                    "wait" => {
                        go_on.notified().await;
                        "waited".into()
                    }
                    "panic" => panic!("as ordered"),
                    "large" => "x".repeat(20_000).into(),
                    "stream" => chunks(10),
                    _ => format!("order {number}").into(),
                };
                (StatusCode::CREATED, [("location", format!("/{number}"))], body)
            };
            let records = node.cache("keys").max_size(1 << 20).open().await.unwrap();
            eventually("it is declared", async || records.capacity() == Some(1 << 20)).await;
            let layer = IdempotencyLayer::new(records, caller);
            apps.push(Router::new().fallback(any(handler)).layer(tweak(layer)));
        }
        Self { cluster, apps, runs, go_on }
    }

    async fn post(&self, at: usize, key: &str, body: impl Into<Body>) -> Response<String> {
        send(&self.apps[at], order("acme", key, body)).await
    }

    fn runs(&self) -> usize {
        self.runs.load(SeqCst)
    }
}

fn order(caller: &str, key: &str, body: impl Into<Body>) -> Request<Body> {
    request("POST", &[("caller", caller), ("idempotency-key", key)], body)
}

/// Ten bytes at a time, with no length.
fn chunks(count: usize) -> Body {
    Body::from_stream(stream::iter(vec![Ok::<_, Infallible>("0123456789"); count]))
}

#[track_caller]
fn assert_problem(response: Response<String>, status: u16, code: &str) {
    let problem: serde_json::Value = serde_json::from_str(response.body()).unwrap();
    assert_eq!((response.status().as_u16(), problem["code"].as_str()), (status, Some(code)));
}

#[tokio::test]
async fn a_repeat_gets_the_stored_response_and_another_request_is_refused() {
    let mut shop = Shop::open(|layer| layer).await;
    let first = shop.post(0, "k", "tea").await;
    let mut repeat = shop.post(1, "\"k\"", "tea").await;
    assert_eq!(repeat.headers_mut().remove("idempotent-replayed").unwrap(), "true");
    assert_eq!((repeat.status(), repeat.body()), (StatusCode::CREATED, first.body()));
    assert_eq!(repeat.headers(), first.headers());

    assert_problem(shop.post(1, "k", "coffee").await, 422, "key_reused");
    let mut elsewhere = order("acme", "k", "tea");
    *elsewhere.uri_mut() = "/?gift".parse().unwrap();
    assert_problem(send(&shop.apps[1], elsewhere).await, 422, "key_reused");

    shop.cluster.stop(0).await;
    assert_problem(shop.post(0, "new", "tea").await, 503, "unavailable");
    assert_eq!(shop.post(1, "k", "tea").await.body(), first.body());
    assert_eq!(shop.runs(), 1);
}

#[tokio::test]
async fn a_caller_never_gets_the_response_of_another() {
    let shop = Shop::open(|layer| layer).await;
    for (index, (caller, key)) in
        [("a", "k"), ("b", "k"), ("a:b", "c"), ("a", "b:c")].iter().enumerate()
    {
        let response = send(&shop.apps[0], order(caller, key, "tea")).await;
        assert_eq!(*response.body(), format!("order {}", index + 1));
    }
    let anonymous = request("POST", &[("idempotency-key", "k")], "tea");
    assert_problem(send(&shop.apps[0], anonymous).await, 403, "unknown_caller");
}

#[tokio::test]
async fn a_post_needs_one_well_formed_key_unless_that_is_optional() {
    let shop = Shop::open(|layer| layer).await;
    for key in ["", "\"\"", "\"k", &"k".repeat(256)] {
        assert_problem(shop.post(0, key, "tea").await, 400, "bad_key");
    }
    let mut two = order("acme", "k", "tea");
    two.headers_mut().append("idempotency-key", 7.into());
    assert_problem(send(&shop.apps[0], two).await, 400, "bad_key");

    let keyless = |method| request(method, &[("caller", "acme")], "");
    assert_problem(send(&shop.apps[0], keyless("POST")).await, 400, "bad_key");
    for method in ["GET", "PUT"] {
        assert_eq!(send(&shop.apps[0], keyless(method)).await.status(), 201);
    }
    let lenient = Shop::open(IdempotencyLayer::optional).await;
    assert_eq!(send(&lenient.apps[0], keyless("POST")).await.status(), 201);
}

#[tokio::test]
async fn a_request_runs_on_when_its_caller_hangs_up_and_repeats_get_409_until_it_ends() {
    let shop = Shop::open(|layer| layer).await;
    tokio::select! {
        _ = shop.post(0, "k", "wait") => panic!("it did not wait"),
        () = eventually("it runs", async || shop.runs() == 1) => {}
    }
    assert_problem(shop.post(1, "k", "wait").await, 409, "running");
    shop.go_on.notify_one();
    eventually("it has ended", async || shop.post(1, "k", "wait").await.body() == "waited").await;
    assert_eq!(shop.runs(), 1);
}

#[tokio::test]
async fn a_handler_that_panics_leaves_its_key_in_doubt() {
    let shop = Shop::open(|layer| layer.patience(Duration::from_secs(60))).await;
    let app = shop.apps[0].clone();
    let first = tokio::spawn(async move { send(&app, order("acme", "k", "panic")).await });
    assert!(first.await.unwrap_err().is_panic());
    assert_problem(shop.post(1, "k", "panic").await, 502, "in_doubt");
    assert_eq!(shop.runs(), 1);
}

#[tokio::test]
async fn bodies_are_bounded() {
    let shop = Shop::open(|layer| layer.max_body(30)).await;
    assert_problem(shop.post(0, "k", "x".repeat(31)).await, 413, "too_large");
    assert_problem(shop.post(0, "k", chunks(4)).await, 413, "too_large");
    let broken = Body::from_stream(stream::iter([Ok("tea"), Err("reset")]));
    assert_problem(shop.post(0, "k", broken).await, 400, "bad_body");
    assert_eq!(shop.post(0, "k", chunks(3)).await.status(), 201);

    assert_eq!(*shop.post(0, "large", "stream").await.body(), "0123456789".repeat(10));
    assert_problem(shop.post(1, "large", "stream").await, 410, "not_stored");
    assert_eq!(shop.runs(), 2);
}

#[tokio::test]
async fn a_request_that_is_older_than_the_records_does_not_run() {
    let shop = Shop::open(|layer| {
        layer.age(|head| Some(Duration::from_secs(head.uri.query()?.parse().ok()?)))
    })
    .await;
    let aged = async |target: &str| {
        let mut order = order("acme", "k", "tea");
        *order.uri_mut() = target.parse().unwrap();
        send(&shop.apps[0], order).await
    };
    assert_problem(aged("/").await, 400, "bad_age");
    assert_problem(aged("/?3600").await, 412, "cannot_tell");
    assert_eq!(shop.runs(), 0);
    eventually("a new request runs", async || aged("/?0").await.status() == 201).await;
}

#[tokio::test]
async fn another_host_or_prefix_is_another_request() {
    let shop = Shop::open(|layer| layer).await;
    let app = Router::new().nest_service("/accounts/{id}", shop.apps[0].clone());
    let pay = async |host: &str, target: &str| {
        let mut order = order("acme", "k", "tea");
        order.headers_mut().insert("host", host.parse().unwrap());
        *order.uri_mut() = target.parse().unwrap();
        send(&app, order).await
    };
    assert_eq!(pay("a.test", "/accounts/1/pay").await.body(), "order 1");
    assert_eq!(pay("A.test:81", "/accounts/1/pay").await.body(), "order 1");
    assert_eq!(pay("", "http://a.test/accounts/1/pay").await.body(), "order 1");
    assert_problem(pay("a.test", "/accounts/2/pay").await, 422, "key_reused");
    assert_problem(pay("b.test", "/accounts/1/pay").await, 422, "key_reused");
}

#[tokio::test]
async fn a_response_that_a_full_cache_has_no_room_for_is_not_in_doubt() {
    let shop = Shop::open(|layer| layer.quota(u64::MAX)).await;
    for key in (0..60).map(|key| key.to_string()) {
        assert_eq!(shop.post(0, &key, "large").await.status(), 201);
    }
    assert_problem(shop.post(1, "59", "large").await, 410, "not_stored");
}

#[tokio::test]
async fn one_caller_cannot_fill_the_cache() {
    let shop = Shop::open(|layer| layer).await;
    for key in 0..60 {
        shop.post(key % 2, &key.to_string(), "large").await;
    }
    let refused = shop.post(0, "new", "tea").await;
    assert!(refused.headers().contains_key("retry-after"));
    assert_problem(refused, 429, "over_quota");
    assert_eq!(shop.runs(), 2);
    assert_eq!(shop.post(1, "0", "large").await.status(), 201);
    for app in &shop.apps {
        assert_eq!(send(app, order("other", "k", "large")).await.status(), 201);
    }
}

#[tokio::test]
async fn requests_that_come_together_stay_within_the_quota() {
    let shop = Shop::open(|layer| layer.quota(10_000).max_body(100)).await;
    let keys = Vec::from_iter((0..400).map(|key| key.to_string()));
    join_all(keys.iter().map(|key| shop.post(0, key, "tea"))).await;
    assert!((1..=10_000 / 256).contains(&shop.runs()), "{}", shop.runs());
}

#[tokio::test]
async fn requests_that_panic_use_the_quota_up_too() {
    let shop = Shop::open(|layer| layer.quota(800)).await;
    for key in ["a", "b"] {
        let app = shop.apps[0].clone();
        let call = tokio::spawn(async move { send(&app, order("acme", key, "panic")).await });
        assert!(call.await.unwrap_err().is_panic());
    }
    assert_problem(shop.post(0, "c", "tea").await, 429, "over_quota");
}

#[tokio::test]
async fn a_shorter_remember_does_not_put_callers_over_their_quota() {
    let shop = Shop::open(|layer| layer).await;
    shop.post(0, "k", "large").await;
    let records = shop.cluster.node(0).cache("keys").attach().unwrap();
    let brief = IdempotencyLayer::new(records, caller).remember(Duration::from_secs(60));
    let app = Router::new().fallback(any(async || "new")).layer(brief);
    assert_eq!(send(&app, order("acme", "next", "tea")).await.body(), "new");
}
