//! What a client's credential allows.

use serde::{Deserialize, Serialize};

/// What the other end of a link may ask for. The default allows everything.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Access {
    /// Whether writes are refused.
    pub read_only: bool,
    /// The only caches that it may use.
    pub caches: Option<Vec<String>>,
}

impl Access {
    /// Whether nothing is refused. Only such a client may declare settings.
    pub fn is_full(&self) -> bool {
        *self == Self::default()
    }
}
