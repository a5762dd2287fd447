//! An operator's requests to one node. They work whether or not that node is in a cluster.
#![allow(unused)]
use crate::{Config, Error, Status};

/// Asks the node at `host:port` for its status. Only the secret and the timeout of `config` count.
pub async fn status(config: &Config, node: &str) -> Result<Status, Error> {
    todo!()
}

/// Tells the node at `host:port` to [start over](crate::Node::start_over).
pub async fn start_over(config: &Config, node: &str) -> Result<(), Error> {
    todo!()
}
