#![allow(unused, missing_docs)]
use crate::{Config, Error, Status, feeds::Feeds, raw::Wake};
use std::{net::SocketAddr, sync::Arc};
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Part {
    Node,
    Client,
    Visitor,
}
pub(crate) struct Process {
    pub(crate) peer: covey_core::Peer<Wake>,
    pub(crate) feeds: Feeds,
    pub(crate) config: Config,
    pub(crate) declares: bool,
    pub(crate) address: Option<SocketAddr>,
}
impl Process {
    pub(crate) fn status(&self) -> Status {
        todo!()
    }
}
pub(crate) struct Driver {
    pub(crate) process: Arc<Process>,
    pub(crate) runtime: tokio::runtime::Handle,
}
impl Driver {
    pub(crate) async fn start(config: Config, part: Part) -> Result<Self, Error> {
        todo!()
    }
    pub(crate) async fn leave(&self) -> Result<(), Error> {
        todo!()
    }
    pub(crate) async fn kill(&self) {
        todo!()
    }
    pub(crate) async fn start_over(&self) -> Result<(), Error> {
        todo!()
    }
}
impl Config {
    /// Finds all that can be known to be wrong without the network. The error has a line for each cause.
    pub fn check(&self) -> Result<(), Error> {
        todo!()
    }
}
