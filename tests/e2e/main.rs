//! End-to-end tests of real nodes and clients in this process.

mod admission;
mod cache;
mod clusters;
mod credentials;
mod discovery;
mod isolated;
mod manual;
mod migrating;
mod rotation;
mod settings;
mod strain;
mod traffic;
