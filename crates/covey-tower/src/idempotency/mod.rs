//! Runs a request once for each `Idempotency-Key`, and replays its response.

mod fingerprint;
mod key;
mod problems;
mod quota;
pub(crate) mod record;

use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};
use std::{fmt, panic};

use bytes::Bytes;
use covey::{Cache, Once, Outcome};
use http::header::RETRY_AFTER;
use http::request::Parts;
use http::{Request, Response};
use http_body::Body;
use tower_layer::Layer;
use tower_service::Service;
use tracing::Instrument;

use self::problems::{
    CANNOT_TELL, IN_DOUBT, NO_AGE, NO_CALLER, NO_KEY, OVER_QUOTA, REUSED, RUNNING, TOO_LARGE,
    UNREADABLE,
};
use self::quota::Quota;
use self::record::StoredResponse;
use crate::ResponseBody;
use crate::problem::Problem;
use crate::service::{Answer, Answering, Extractor, pass_on, take_ready};

type Records = Cache<(String, String), Once<StoredResponse>>;

/// Runs a request once for each caller and `Idempotency-Key`, anywhere in the cluster, and answers
/// its repeats with the stored response.
///
/// Whatever the inner service answers is stored, errors too. So put authentication and rate limits
/// outside this layer. It must run on Tokio.
///
/// A response is buffered up to [`max_body`](Self::max_body) before its head is sent. A timeout outside
/// this layer does not cancel the handler, so put one inside it.
#[derive(Clone)]
pub struct IdempotencyLayer {
    records: Records,
    caller: Extractor<Option<String>>,
    age: Option<Extractor<Option<Duration>>>,
    remember: Duration,
    max_body: usize,
    quota: Option<u64>,
    is_optional: bool,
}

/// A request that may run.
struct Admitted {
    /// The caller, and the key that it chose.
    key: (String, String),
    age: Option<Duration>,
    head: Parts,
    body: Bytes,
}

impl IdempotencyLayer {
    /// `caller` gives the authenticated name of whoever sent a request. Each caller has keys of its
    /// own, and so never gets another's response. A request for which it gives `None` gets 403.
    pub fn new(
        records: Cache<(String, String), Once<StoredResponse>>,
        caller: impl Fn(&Parts) -> Option<String> + Send + Sync + 'static,
    ) -> Self {
        let records =
            records.with_fallback(&StoredResponse::NOTHING).expect("a unit variant encodes");
        Self {
            records: records.with_patience(Duration::ZERO),
            caller: Arc::new(caller),
            age: None,
            remember: Duration::from_secs(24 * 60 * 60),
            max_body: 64 << 10,
            quota: None,
            is_optional: false,
        }
    }

    /// How long a key and its response are kept. The default is a day.
    #[must_use]
    pub fn remember(self, remember: Duration) -> Self {
        Self { remember, ..self }
    }

    /// The most bytes in the body of a request, and of a response that is stored. The default is
    /// 64 KiB. Keep it below the cluster's `max_value`.
    #[must_use]
    pub fn max_body(self, max_body: usize) -> Self {
        Self { max_body, ..self }
    }

    /// The bytes that each caller may store at once, and again in each [`remember`](Self::remember).
    /// Past that, its new keys get 429. The default is a 16th of the cache's [capacity](Cache::capacity).
    #[must_use]
    pub fn quota(self, bytes: u64) -> Self {
        Self { quota: Some(bytes), ..self }
    }

    /// How long a repeat waits for a request that is still running, before it gets 409. By default
    /// it does not wait.
    #[must_use]
    pub fn patience(self, patience: Duration) -> Self {
        Self { records: self.records.with_patience(patience), ..self }
    }

    /// Lets a `POST` or `PATCH` without a key through, where it would get 400.
    #[must_use]
    pub fn optional(self) -> Self {
        Self { is_optional: true, ..self }
    }

    /// Refuses with 412 a request whose record may have been lost or have expired, where it would
    /// run again. `age` tells how long ago the key was first sent, and `None` gives 400.
    #[must_use]
    pub fn age(self, age: impl Fn(&Parts) -> Option<Duration> + Send + Sync + 'static) -> Self {
        Self { age: Some(Arc::new(age)), ..self }
    }

    fn applies_to<B>(&self, request: &Request<B>) -> bool {
        let needs_key = !self.is_optional && !request.method().is_idempotent();
        !request.method().is_safe() && (needs_key || request.headers().contains_key(key::HEADER))
    }

    async fn admit<B: Body<Data = Bytes>>(&self, request: Request<B>) -> Result<Admitted, Problem> {
        let (head, body) = request.into_parts();
        let caller = (self.caller)(&head).ok_or(NO_CALLER)?;
        let key = (caller, key::parse(&head.headers).ok_or(NO_KEY)?.into());
        let body = ResponseBody::read(body, self.max_body).await;
        let body = body.whole().ok_or(if body.is_irregular() { UNREADABLE } else { TOO_LARGE })?;
        // Only now, because a slow body makes the request older.
        let age = self.age.as_ref().map(|age| age(&head).ok_or(NO_AGE)).transpose()?;
        Ok(Admitted { key, age, head, body })
    }

    async fn run_once<S, In, Out>(
        &self,
        quota: &Quota,
        mut inner: S,
        request: Admitted,
    ) -> Answer<Out, S::Error>
    where
        S: Service<Request<In>, Response = Response<Out>>,
        In: From<Bytes>,
        Out: Body<Data = Bytes>,
    {
        let Admitted { key, age, head, body } = request;
        let began = Instant::now();
        match quota.wait(&key, self.max_body).await {
            Ok(None) => {}
            Ok(Some(wait)) => {
                let mut response = OVER_QUOTA.response();
                response.headers_mut().insert(RETRY_AFTER, (wait.as_secs() + 1).into());
                return Ok(response);
            }
            Err(error) => return Ok(Problem::unavailable(&error).response()),
        }
        let age = age.map(|age| age.saturating_add(began.elapsed()));
        let fingerprint = fingerprint::of(&head, &body);
        let mut own = None;
        let work = || async {
            let answer = async {
                let (head, body) =
                    inner.call(Request::from_parts(head, body.into())).await?.into_parts();
                Ok(Response::from_parts(head, ResponseBody::read(body, self.max_body).await))
            };
            let stored = StoredResponse::of(own.insert(answer.await));
            if quota.charge(&key, stored.size()).await { stored } else { StoredResponse::NOTHING }
        };
        let outcome = match age {
            Some(age) => {
                self.records.once_within(&key, fingerprint, age, self.remember, work).await
            }
            None => self.records.once(&key, fingerprint, self.remember, work).await,
        };
        own.unwrap_or_else(|| {
            Ok(match outcome {
                Ok(Outcome::Ran(stored) | Outcome::Shared(stored)) => stored.replay(),
                Ok(Outcome::Conflict) => REUSED.response(),
                Ok(Outcome::Running) => RUNNING.response(),
                Ok(Outcome::InDoubt) => IN_DOUBT.response(),
                Ok(Outcome::CannotTell) => CANNOT_TELL.response(),
                Err(error) => Problem::unavailable(&error).response(),
            })
        })
    }
}

impl<S> Layer<S> for IdempotencyLayer {
    type Service = Idempotency<S>;

    fn layer(&self, inner: S) -> Idempotency<S> {
        let quota = Quota::new(&self.records, self.quota, self.remember);
        Idempotency { inner, layer: Arc::new(self.clone()), quota: Arc::new(quota) }
    }
}

impl fmt::Debug for IdempotencyLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("IdempotencyLayer").field("records", &self.records).finish_non_exhaustive()
    }
}

/// The service that [`IdempotencyLayer`] makes.
#[derive(Clone, Debug)]
pub struct Idempotency<S> {
    inner: S,
    layer: Arc<IdempotencyLayer>,
    quota: Arc<Quota>,
}

impl<S, In, Out> Service<Request<In>> for Idempotency<S>
where
    S: Service<Request<In>, Response = Response<Out>, Future: Send, Error: Send>,
    S: Clone + Send + 'static,
    In: Body<Data = Bytes, Error: Send> + From<Bytes> + Send + 'static,
    Out: Body<Data = Bytes, Error: Send> + Send + 'static,
{
    type Response = Response<ResponseBody<Out>>;
    type Error = S::Error;
    type Future = Answering<Out, S::Error>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, request: Request<In>) -> Self::Future {
        let (mut inner, layer) = (take_ready(&mut self.inner), self.layer.clone());
        let quota = self.quota.clone();
        Box::pin(async move {
            if !layer.applies_to(&request) {
                return inner.call(request).await.map(pass_on);
            }
            let request = match layer.admit(request).await {
                Ok(request) => request,
                Err(problem) => return Ok(problem.response()),
            };
            // In a task of its own, so that a caller who hangs up does not leave the work in doubt.
            let run = async move { layer.run_once(&quota, inner, request).await };
            tokio::spawn(run.in_current_span()).await.unwrap_or_else(|error| {
                error
                    .try_into_panic()
                    .map_or(Ok(IN_DOUBT.response()), |it| panic::resume_unwind(it))
            })
        })
    }
}
