//! Reads the numbers, options and times in a command's arguments, as strictly as Valkey does.

use std::time::Duration;

use bytes::Bytes;
use covey::raw::{Glob, Kind};
use smallvec::SmallVec;

use crate::redis::error::{CommandError, NOT_AN_INTEGER, Outcome, SYNTAX};

/// Longer than any command's or option's name.
const MAX_WORD: usize = 24;

/// A name or an option in lower case, to be matched.
pub(crate) fn lower(word: &[u8]) -> SmallVec<[u8; MAX_WORD]> {
    let mut word = SmallVec::from_slice(&word[..word.len().min(MAX_WORD)]);
    word.make_ascii_lowercase();
    word
}

/// A number in its one spelling: no plus, no spaces and no leading zeros.
pub(crate) fn parse_integer(text: &[u8]) -> Option<i64> {
    let (sign, digits) = match text {
        b"0" => return Some(0),
        [b'-', digits @ ..] => (-1, digits),
        digits => (1, digits),
    };
    matches!(digits, [b'1'..=b'9', ..]).then_some(())?;
    digits.iter().try_fold(0i64, |number, &byte| {
        let digit = byte.is_ascii_digit().then(|| i64::from(byte - b'0'))?;
        number.checked_mul(10)?.checked_add(sign * digit)
    })
}

pub(crate) fn integer(text: &[u8]) -> Outcome<i64> {
    parse_integer(text).ok_or(NOT_AN_INTEGER)
}

/// A number of at least `least`. Any other word is refused with `why`.
pub(crate) fn at_least(least: i64, text: &[u8], why: &str) -> Outcome<u64> {
    let number = parse_integer(text).filter(|&number| number >= least);
    number.map(|number| number as u64).ok_or_else(|| CommandError::err(why))
}

/// A decimal number that a double can hold, or an infinity.
pub(crate) fn double(text: &[u8]) -> Option<f64> {
    let number: f64 = str::from_utf8(text).ok()?.parse().ok()?;
    (number.is_finite() || (number.is_infinite() && !text.iter().any(u8::is_ascii_digit)))
        .then_some(number)
}

/// A number as a counter stores it.
pub(crate) fn digits(number: i64) -> Bytes {
    Bytes::copy_from_slice(itoa::Buffer::new().format(number).as_bytes())
}

/// How a command counts time.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Clock {
    /// In milliseconds.
    pub(crate) unit: i64,
    /// Whether it counts from 1970 rather than from now.
    pub(crate) absolute: bool,
}

impl Clock {
    pub(crate) const EX: Self = Self { unit: 1000, absolute: false };
    pub(crate) const PX: Self = Self { unit: 1, absolute: false };
    pub(crate) const EXAT: Self = Self { unit: 1000, absolute: true };
    pub(crate) const PXAT: Self = Self { unit: 1, absolute: true };

    pub(crate) fn named(option: &[u8]) -> Option<Self> {
        match option {
            b"ex" => Some(Self::EX),
            b"px" => Some(Self::PX),
            b"exat" => Some(Self::EXAT),
            b"pxat" => Some(Self::PXAT),
            _ => None,
        }
    }

    /// How long it is until `time`, or `None` if that has passed.
    pub(crate) fn until(
        self,
        now: Duration,
        time: i64,
        command: &str,
    ) -> Outcome<Option<Duration>> {
        let now = now.as_millis() as i64;
        let end = time
            .checked_mul(self.unit)
            .and_then(|millis| millis.checked_add(if self.absolute { 0 } else { now }))
            .ok_or_else(|| invalid_time(command))?;
        Ok((end > now).then(|| Duration::from_millis(end.abs_diff(now))))
    }

    /// Like [`Self::until`], for the commands that take only times above 0.
    pub(crate) fn until_positive(
        self,
        now: Duration,
        time: &[u8],
        command: &str,
    ) -> Outcome<Option<Duration>> {
        match integer(time)? {
            time @ 1.. => self.until(now, time, command),
            _ => Err(invalid_time(command)),
        }
    }
}

fn invalid_time(command: &str) -> CommandError {
    CommandError::err(format_args!("invalid expire time in '{command}' command"))
}

pub(crate) fn scan_cursor(text: &[u8]) -> Outcome<u64> {
    let cursor = str::from_utf8(text).ok().and_then(|text| text.parse().ok());
    cursor.ok_or(CommandError::refused("ERR invalid cursor"))
}

/// The cursor and options of `SCAN`, or of a scan of one collection.
pub(crate) struct ScanOptions {
    pub(crate) cursor: u64,
    pub(crate) count: u32,
    pub(crate) pattern: Glob,
    /// `TYPE`, which only `SCAN` has.
    pub(crate) kind: Option<Bytes>,
    /// Whether it lists values or scores.
    pub(crate) values: bool,
}

impl ScanOptions {
    pub(crate) fn parse(cursor: u64, args: &[Bytes], of: Option<Kind>) -> Outcome<Self> {
        let values = matches!(of, Some(Kind::Hash | Kind::SortedSet));
        let mut options = Self { cursor, count: 10, pattern: Glob::new(b"*"), kind: None, values };
        let mut rest = args.iter();
        while let Some(option) = rest.next() {
            let mut value = || rest.next().ok_or(SYNTAX);
            match &*lower(option) {
                b"match" => options.pattern = Glob::new(value()?),
                b"count" => match integer(value()?)? {
                    count @ 1.. => options.count = count.min(100_000) as u32,
                    _ => return Err(SYNTAX),
                },
                b"type" if of.is_none() => options.kind = Some(value()?.clone()),
                b"novalues" if of == Some(Kind::Hash) => options.values = false,
                b"noscores" if of == Some(Kind::SortedSet) => options.values = false,
                b"noscores" => {
                    return Err(CommandError::err("NOSCORES option can only be used in ZSCAN"));
                }
                b"novalues" => {
                    return Err(CommandError::err("NOVALUES option can only be used in HSCAN"));
                }
                _ => return Err(SYNTAX),
            }
        }
        Ok(options)
    }
}
