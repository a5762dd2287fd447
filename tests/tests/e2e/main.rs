//! End-to-end tests of real nodes and clients in this process.

mod cache;
