//! What a build without the `disk` feature has in place of the disk tier. Its configuration
//! check refuses a `data_dir`.

use covey_core::{DiskSetup, Error};

use crate::config::NodeConfig;
use crate::process::EngineHandle;

pub(crate) enum Worker {}

impl Worker {
    pub(crate) fn start(_: &NodeConfig) -> Result<Option<(Self, DiskSetup)>, Error> {
        Ok(None)
    }

    pub(crate) fn deliver_to(&mut self, _: EngineHandle) {}

    pub(crate) fn finish(self) -> Result<(), Error> {
        match self {}
    }
}
