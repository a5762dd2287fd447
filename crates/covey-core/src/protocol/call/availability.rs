//! Why calls cannot be served, which the control plane gives in place of a lease.

use std::collections::BTreeMap;

use super::error::Error;
use crate::protocol::id::NodeId;

/// Why calls fail, when they do.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct Availability {
    /// Why this process cannot serve.
    pub(crate) trouble: Option<String>,
    /// What calls are refused with, when waiting would be of no use.
    pub(crate) refusal: Option<Error>,
    /// The same, for the calls to single owners.
    pub(crate) cut_off: BTreeMap<NodeId, Error>,
}
