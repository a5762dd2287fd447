//! The protocol's tests: stories with a known end, runs made up from seeds, and a model check.

mod cast;
mod disk;
mod founding;
mod leaving;
mod membership;
mod memory;
mod model;
mod near;
mod seeds;
mod writes;
