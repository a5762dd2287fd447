//! Three real gateway processes in front of one bank, while they are killed, frozen and restarted.

mod deployment;
mod leader;
mod load;
mod payments;
mod tokens;
