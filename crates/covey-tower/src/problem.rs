//! The layers' own answers, as problem details (RFC 9457).

use http::header::{CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderValue, Response, StatusCode};
use http_body::Body;

use crate::ResponseBody;

/// A status, a code for programs and a sentence for people. No text needs escaping in JSON.
#[derive(Clone, Copy)]
pub(crate) struct Problem(pub(crate) StatusCode, pub(crate) &'static str, pub(crate) &'static str);

impl Problem {
    /// The cause can name the cluster's addresses, so it goes to the log and not to the caller.
    pub(crate) fn unavailable(cause: &covey::Error) -> Self {
        tracing::debug!(%cause, "a request was refused");
        Self(StatusCode::SERVICE_UNAVAILABLE, "unavailable", "The request did not run. Try again.")
    }

    pub(crate) fn response<B: Body>(self) -> Response<ResponseBody<B>> {
        let Self(status, code, detail) = self;
        let (number, title) = (status.as_u16(), status.canonical_reason().unwrap_or_default());
        let json = format!(
            r#"{{"status":{number},"title":"{title}","code":"{code}","detail":"{detail}"}}"#
        );
        let mut response = Response::new(ResponseBody::full(json));
        *response.status_mut() = status;
        let headers = response.headers_mut();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/problem+json"));
        if matches!(status, StatusCode::CONFLICT | StatusCode::SERVICE_UNAVAILABLE) {
            headers.insert(RETRY_AFTER, 1.into());
        }
        response
    }
}
