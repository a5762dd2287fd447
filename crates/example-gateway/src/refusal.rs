//! Why the gateway refuses a request, and how it says so.

use std::fmt::Display;

use axum::http::StatusCode;
use axum::http::header::{RETRY_AFTER, WWW_AUTHENTICATE};
use axum::response::{IntoResponse, Response};

pub(crate) enum Refusal {
    NoToken,
    MalformedToken,
    InvalidToken,
    InsufficientScope,
    Unavailable,
    Other(StatusCode, &'static str),
}

/// The cause can name hosts and ports, so it goes to the log and not to the caller.
pub(crate) fn unavailable(cause: impl Display) -> Refusal {
    eprintln!("gateway: {cause}");
    Refusal::Unavailable
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        // RFC 6750, section 3: a request that has no token is told of no error.
        let (status, error) = match self {
            Self::NoToken => (StatusCode::UNAUTHORIZED, ""),
            Self::MalformedToken => (StatusCode::BAD_REQUEST, r#", error="invalid_request""#),
            Self::InvalidToken => (StatusCode::UNAUTHORIZED, r#", error="invalid_token""#),
            Self::InsufficientScope => (StatusCode::FORBIDDEN, r#", error="insufficient_scope""#),
            Self::Unavailable => {
                return (StatusCode::SERVICE_UNAVAILABLE, [(RETRY_AFTER, "1")]).into_response();
            }
            Self::Other(status, reason) => return (status, format!("{reason}\n")).into_response(),
        };
        (status, [(WWW_AUTHENTICATE, format!(r#"Bearer realm="gateway"{error}"#))]).into_response()
    }
}
