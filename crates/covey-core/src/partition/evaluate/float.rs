//! The arithmetic of `INCRBYFLOAT`.
//!
//! Valkey adds in C's 80-bit `long double` and prints 17 decimals, so 0.1 and 0.2 make 0.3. With
//! `f64` they would not.

use bytes::Bytes;
use rustc_apfloat::ieee::X87DoubleExtended;
use rustc_apfloat::{Float as _, Round, Status};

use crate::protocol::call::reply::Skip;

/// More characters than the largest number has.
const MAX_TEXT: usize = 5 * 1024;

const DECIMALS: u128 = 10u128.pow(17);

/// A number with decimals, which is stored as text.
#[derive(Clone, Copy, Debug)]
pub struct Float(X87DoubleExtended);

impl Float {
    /// Reads one.
    pub fn parse(text: &[u8]) -> Result<Self, Skip> {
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
        parse().map(Self).ok_or(Skip::NotAFloat)
    }

    /// Whether it is no infinity.
    pub fn is_finite(self) -> bool {
        self.0.is_finite()
    }

    /// The sum as it is stored. A missing number counts as 0.
    pub(super) fn add(old: Option<&[u8]>, by: &[u8]) -> Result<Bytes, Skip> {
        let old = old.map_or(Ok(Self(X87DoubleExtended::ZERO)), Self::parse)?;
        let sum = (old.0 + Self::parse(by)?.0).value;
        if !sum.is_finite() {
            return Err(Skip::NotFinite);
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
