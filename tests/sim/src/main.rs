//! Runs many seeds of the simulator, or replays one.

use std::panic::catch_unwind;
use std::process::ExitCode;

use covey_sim::{Summary, explore};

const USAGE: &str = "usage: covey-sim FIRST_SEED [COUNT]
Set TRACE=1 to print faults, views and calls, or TRACE=messages to print every message too.";

fn main() -> ExitCode {
    let numbers: Result<Vec<u64>, _> =
        std::env::args().skip(1).map(|argument| argument.parse()).collect();
    let seeds = match numbers.as_deref() {
        Ok(&[seed]) => seed..seed + 1,
        Ok(&[first, count]) => first..first + count,
        _ => {
            eprintln!("{USAGE}");
            return ExitCode::from(2);
        }
    };
    let (mut total, mut failed) = (Summary::default(), Vec::new());
    for seed in seeds {
        match catch_unwind(|| explore(seed)) {
            Ok(summary) => total += summary,
            Err(_) => {
                eprintln!("seed {seed} failed; replay it with TRACE=1 covey-sim {seed}");
                failed.push(seed);
            }
        }
        if failed.len() == 10 {
            break;
        }
    }
    println!("{total:?}\nfailed seeds: {failed:?}");
    ExitCode::from(u8::from(!failed.is_empty()))
}
