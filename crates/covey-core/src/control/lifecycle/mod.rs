//! How a node founds, joins, leaves and merges clusters.

pub(crate) mod founding;
pub(crate) mod leaving;
pub(crate) mod non_member;
pub(crate) mod start_over;
pub(crate) mod view_exchange;
