//! `LCS`: the longest common subsequence of two values.

use bytes::Bytes;
use covey::raw::Effects;

use super::strings::fetch;
use crate::redis::error::{CommandError, Outcome, SYNTAX};
use crate::redis::execute::plan::{Plan, Scope};
use crate::redis::resp::argument::{integer, lower};
use crate::redis::resp::value::Value;

/// The most that the two lengths may multiply to. Other clients wait while the table is filled.
const MAX_CELLS: usize = 4 << 20;

pub(crate) fn lcs(_: Scope, args: &[Bytes]) -> Outcome<Plan> {
    Plan::all(args[..2].iter().map(fetch), compare)
}

fn compare(args: &[Bytes], values: Effects) -> Outcome {
    let value = |at: usize| match values.get(at).filter(|it| it.skipped.is_none()) {
        Some(effect) => Ok(effect.previous.clone().unwrap_or_default()),
        None => Err(CommandError::err("The specified keys must contain string values")),
    };
    let (a, b) = (value(0)?, value(1)?);

    let (mut len, mut idx, mut with_len, mut shortest) = (false, false, false, 0);
    let mut options = args[2..].iter();
    while let Some(option) = options.next() {
        match &*lower(option) {
            b"len" => len = true,
            b"idx" => idx = true,
            b"withmatchlen" => with_len = true,
            b"minmatchlen" => shortest = integer(options.next().ok_or(SYNTAX)?)?,
            _ => return Err(SYNTAX),
        }
    }
    if len && idx {
        return Err(CommandError::err(
            "If you want both the length and indexes, please just use IDX.",
        ));
    }
    if a.len().saturating_mul(b.len()) > MAX_CELLS {
        return Err(CommandError::err(format_args!(
            "the lengths may multiply to {MAX_CELLS} at most"
        )));
    }

    let common = common(&a, &b);
    if len {
        return Ok(common.len().into());
    }
    if !idx {
        return Ok(common.iter().rev().map(|&(i, _)| a[i]).collect::<Bytes>().into());
    }
    let runs = common.chunk_by(|later, earlier| *later == (earlier.0 + 1, earlier.1 + 1));
    let matches = runs.filter(|run| run.len() as i64 >= shortest).map(|run| {
        let (end, start) = (run[0], run[run.len() - 1]);
        let ranges = [Value::array([start.0, end.0]), Value::array([start.1, end.1])];
        Value::array(ranges.into_iter().chain(with_len.then(|| run.len().into())))
    });
    Ok(Value::map([("matches", Value::array(matches)), ("len", common.len().into())]))
}

/// Where each byte of the subsequence is in `a` and in `b`, from the last to the first.
fn common(a: &[u8], b: &[u8]) -> Vec<(usize, usize)> {
    let at = |i: usize, j: usize| i * (b.len() + 1) + j;
    let mut lengths = vec![0u16; at(a.len(), b.len()) + 1];
    for (i, x) in a.iter().enumerate() {
        for (j, y) in b.iter().enumerate() {
            lengths[at(i + 1, j + 1)] = if x == y {
                lengths[at(i, j)] + 1
            } else {
                lengths[at(i, j + 1)].max(lengths[at(i + 1, j)])
            };
        }
    }
    let (mut i, mut j, mut common) = (a.len(), b.len(), Vec::new());
    while i > 0 && j > 0 {
        if a[i - 1] == b[j - 1] {
            (i, j) = (i - 1, j - 1);
            common.push((i, j));
        } else if lengths[at(i - 1, j)] > lengths[at(i, j - 1)] {
            i -= 1;
        } else {
            j -= 1;
        }
    }
    common
}
