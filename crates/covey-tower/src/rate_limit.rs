//! One rate limit for each caller, over all instances of a service.

use std::fmt;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use covey::{Error, Limiter, Rate, Verdict};
use http::header::RETRY_AFTER;
use http::request::Parts;
use http::{HeaderMap, HeaderValue, Request, Response, StatusCode};
use http_body::Body;
use tower_layer::Layer;
use tower_service::Service;

use crate::ResponseBody;
use crate::problem::Problem;
use crate::service::{Answering, Extractor, pass_on, take_ready};

const TOO_MANY: Problem =
    Problem(StatusCode::TOO_MANY_REQUESTS, "rate_limited", "The rate limit is used up.");

/// The largest that a structured header may hold.
const MAX_INTEGER: u128 = 999_999_999_999_999;

/// Counts each request against a [`Limiter`], and answers 429 with `Retry-After` past its rate.
/// Responses get the `RateLimit` and `RateLimit-Policy` headers.
///
/// While the cluster cannot answer, requests get 503, unless it may [fail open](Self::fail_open).
#[derive(Clone)]
pub struct RateLimitLayer {
    limiter: Limiter,
    key: Extractor<String>,
    policy: &'static str,
    fails_open: bool,
}

impl RateLimitLayer {
    /// Requests with the same `key` share a limit. Take it from something that a caller cannot
    /// choose, such as its authenticated name.
    pub fn new(limiter: Limiter, key: impl Fn(&Parts) -> String + Send + Sync + 'static) -> Self {
        Self { limiter, key: Arc::new(key), policy: "default", fails_open: false }
    }

    /// Names the limit in the headers, to tell it from those of other layers.
    ///
    /// # Panics
    ///
    /// If the name has anything but ASCII letters, digits, `-` and `_`.
    #[must_use]
    pub fn policy(self, name: &'static str) -> Self {
        let is_plain = name.bytes().all(|c| c.is_ascii_alphanumeric() || b"-_".contains(&c));
        assert!(is_plain, "the policy name {name:?} may only have letters, digits, - and _");
        Self { policy: name, ..self }
    }

    /// Lets requests through uncounted while the cluster is out of reach. An error that a caller
    /// could provoke, such as a key that is too long or a full cache, still gives 503.
    #[must_use]
    pub fn fail_open(self) -> Self {
        Self { fails_open: true, ..self }
    }
}

/// An overload does not count: a caller could cause one to lift its own limit.
fn is_outage(error: &Error) -> bool {
    *error == Error::Stopped || (error.is_transient() && *error != Error::Overloaded)
}

/// Rounds up, so that a caller who waits this long is not early.
fn seconds(time: Duration) -> u64 {
    time.as_secs().saturating_add((time.subsec_nanos() > 0).into())
}

fn describe(headers: &mut HeaderMap, policy: &str, rate: Rate, verdict: Verdict) {
    // A window is whole seconds, so the quota is scaled to it.
    let window = seconds(rate.period());
    let quota = Duration::from_secs(window).as_nanos() * u128::from(rate.count());
    let quota = (quota / rate.period().as_nanos()).min(MAX_INTEGER);
    let wait = seconds(if verdict.allowed { verdict.reset_after } else { verdict.retry_after });
    if !verdict.allowed {
        headers.insert(RETRY_AFTER, wait.into());
    }
    // Each header is a list, to which every layer adds its own limit. A name may be in it only once,
    // so if two limits have the same name, the one with fewer calls left is shown.
    let start = format!("\"{policy}\";");
    let remaining_of = |item: &HeaderValue| {
        let parameters = item.to_str().ok()?.strip_prefix(&start)?;
        parameters.strip_prefix("r=")?.split(';').next()?.parse::<u32>().ok()
    };
    if headers
        .get_all("ratelimit")
        .iter()
        .filter_map(remaining_of)
        .any(|it| it <= verdict.remaining)
    {
        return;
    }
    for (name, parameters) in [
        ("ratelimit-policy", format!("q={quota};w={window}")),
        ("ratelimit", format!("r={};t={wait}", verdict.remaining)),
    ] {
        let is_other = |item: &&HeaderValue| !item.as_bytes().starts_with(start.as_bytes());
        let mut items = Vec::from_iter(headers.get_all(name).iter().filter(is_other).cloned());
        items.extend(HeaderValue::try_from(format!("{start}{parameters}")));
        headers.remove(name);
        items.into_iter().for_each(|item| _ = headers.append(name, item));
    }
}

impl<S> Layer<S> for RateLimitLayer {
    type Service = RateLimit<S>;

    fn layer(&self, inner: S) -> RateLimit<S> {
        RateLimit { inner, layer: Arc::new(self.clone()) }
    }
}

impl fmt::Debug for RateLimitLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RateLimitLayer").field("limiter", &self.limiter).finish_non_exhaustive()
    }
}

/// The service that [`RateLimitLayer`] makes.
#[derive(Clone, Debug)]
pub struct RateLimit<S> {
    inner: S,
    layer: Arc<RateLimitLayer>,
}

impl<S, In, Out> Service<Request<In>> for RateLimit<S>
where
    S: Service<Request<In>, Response = Response<Out>, Future: Send> + Clone + Send + 'static,
    In: Send + 'static,
    Out: Body<Data = Bytes>,
{
    type Response = Response<ResponseBody<Out>>;
    type Error = S::Error;
    type Future = Answering<Out, S::Error>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, request: Request<In>) -> Self::Future {
        let (mut inner, layer) = (take_ready(&mut self.inner), self.layer.clone());
        let (head, body) = request.into_parts();
        let (key, request) = ((layer.key)(&head), Request::from_parts(head, body));
        Box::pin(async move {
            let verdict = match layer.limiter.check(&key).await {
                Ok(verdict) => verdict,
                Err(error) if layer.fails_open && is_outage(&error) => {
                    return inner.call(request).await.map(pass_on);
                }
                Err(error) => return Ok(Problem::unavailable(&error).response()),
            };
            let mut response = match verdict.allowed {
                true => pass_on(inner.call(request).await?),
                false => TOO_MANY.response(),
            };
            describe(response.headers_mut(), layer.policy, layer.limiter.rate(), verdict);
            Ok(response)
        })
    }
}
