//! How the members of one view choose the next: one round of single-decree Paxos for each.

pub(crate) mod election;
pub(crate) mod next_view;
pub(crate) mod paxos;
pub(crate) mod proposal;
pub(crate) mod quorum;
mod trigger;
