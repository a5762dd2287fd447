//! What the layers' services have in common.

use std::mem;
use std::pin::Pin;
use std::sync::Arc;

use http::Response;
use http::request::Parts;
use http_body::Body;

use crate::ResponseBody;

/// A user's closure that reads something from a request's head.
pub(crate) type Extractor<T> = Arc<dyn Fn(&Parts) -> T + Send + Sync>;

pub(crate) type Answer<B, E> = Result<Response<ResponseBody<B>>, E>;

pub(crate) type Answering<B, E> = Pin<Box<dyn Future<Output = Answer<B, E>> + Send>>;

/// Takes the service that `poll_ready` has made ready, since a clone of it may not be.
pub(crate) fn take_ready<S: Clone>(service: &mut S) -> S {
    let clone = service.clone();
    mem::replace(service, clone)
}

pub(crate) fn pass_on<B: Body>(response: Response<B>) -> Response<ResponseBody<B>> {
    response.map(ResponseBody::unread)
}
