//! The arithmetic of `INCRBYFLOAT`.
//!
//! Valkey adds in C's 80-bit `long double` and prints 17 decimals, so 0.1 and 0.2 make 0.3. With
//! `f64` they would not.

use bytes::Bytes;
use rustc_apfloat::ieee::X87DoubleExtended;
use rustc_apfloat::{Float as _, Round, Status};

use crate::redis::error::{CommandError, Outcome};

/// More characters than the largest number has.
const MAX_TEXT: usize = 5 * 1024;

const DECIMALS: u128 = 10u128.pow(17);

#[derive(Clone, Copy)]
pub(crate) struct Float(X87DoubleExtended);

impl Float {
    pub(crate) const ZERO: Self = Self(X87DoubleExtended::ZERO);

    pub(crate) fn parse(text: &[u8]) -> Outcome<Self> {
        let parse = || {
            let text = str::from_utf8(text).ok().filter(|text| text.len() < MAX_TEXT)?;
            // The standard parser decides what is a number, and knows all spellings of infinity.
            text.parse::<f64>().ok().filter(|rough| !rough.is_nan())?;
            if !text.contains(|char: char| char.is_ascii_digit()) {
                return Some(X87DoubleExtended::INFINITY);
            }
            let read = X87DoubleExtended::from_str_r(text, Round::NearestTiesToEven).ok()?;
            let vanished = read.status.contains(Status::UNDERFLOW) && read.value.is_zero();
            (read.value.is_finite() && !vanished).then_some(read.value)
        };
        parse().map(Self).ok_or(CommandError::refused("ERR value is not a valid float"))
    }

    pub(crate) fn is_finite(self) -> bool {
        self.0.is_finite()
    }

    /// The sum, as it is stored.
    pub(crate) fn add(self, other: Self) -> Outcome<Bytes> {
        let sum = (self.0 + other.0).value;
        if !sum.is_finite() {
            return Err(CommandError::err("increment would produce NaN or Infinity"));
        }
        let digits = print(sum.abs());
        let sign = if sum.is_negative() && digits != "0" { "-" } else { "" };
        Ok(format!("{sign}{digits}").into())
    }
}

/// Rounds to 17 decimals, and leaves out the zeros at the end.
fn print(number: X87DoubleExtended) -> String {
    let bits = number.to_bits();
    // The number is `mantissa / 2^shift`.
    let (mantissa, shift) = (bits & u128::from(u64::MAX), 16_383 + 63 - (bits >> 64) as i32);
    let scaled = match shift {
        ..=0 => return format!("{number:MAX_TEXT$.MAX_TEXT$}"),
        1..128 => {
            let exact = mantissa * DECIMALS;
            let is_odd = (exact >> shift) & 1;
            (exact + (1 << (shift - 1)) - 1 + is_odd) >> shift
        }
        128.. => 0,
    };
    let text = format!("{}.{:017}", scaled / DECIMALS, scaled % DECIMALS);
    text.trim_end_matches('0').trim_end_matches('.').to_owned()
}
