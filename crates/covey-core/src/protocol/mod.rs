//! What processes say to each other and agree on: ids, calls, changes, views, settings and messages.

pub(crate) mod attachment;
pub(crate) mod call;
pub(crate) mod change;
pub(crate) mod class;
pub(crate) mod collection;
pub(crate) mod database;
pub(crate) mod id;
pub(crate) mod limits;
pub(crate) mod message;
pub(crate) mod settings;
pub(crate) mod slot;
pub(crate) mod view;
