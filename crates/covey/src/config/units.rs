//! Durations, sizes and addresses as people write them.

use std::fmt;
use std::net::SocketAddr;
use std::time::Duration;

use bytesize::ByteSize;
use serde::de::{self, Visitor};

/// One way to write a quantity as text.
struct Notation<T> {
    expected: &'static str,
    needs_unit: bool,
    parse: fn(&str) -> Option<T>,
    show: fn(&T) -> String,
}

const DURATION: Notation<Duration> = Notation {
    expected: r#"a duration such as "500ms", "15m" or "1h 30m""#,
    needs_unit: true,
    // A lone `M` would be months, and whoever writes "15M" means minutes.
    parse: |text| humantime::parse_duration(text).ok().filter(|_| !text.contains('M')),
    show: |duration| humantime::format_duration(*duration).to_string(),
};

const LIFETIME: Notation<Duration> = Notation {
    expected: r#"a duration such as "30s", "15m" or "1h 30m", or "never""#,
    needs_unit: true,
    parse: |text| if text == "never" { Some(Duration::MAX) } else { (DURATION.parse)(text) },
    show: |life| if *life == Duration::MAX { "never".into() } else { (DURATION.show)(life) },
};

const SIZE: Notation<u64> = Notation {
    expected: r#"a size such as "64MiB" or "1.5 GB""#,
    needs_unit: true,
    parse: |text| text.parse::<ByteSize>().ok().map(|size| size.as_u64()),
    show: |bytes| format!("{bytes}B"),
};

const ADDRESS: Notation<SocketAddr> = Notation {
    expected: r#"an IP address and a port, such as "127.0.0.1:7700" or "[::]:7700""#,
    needs_unit: false,
    parse: |text| text.parse().ok(),
    show: SocketAddr::to_string,
};

impl<T> Notation<T> {
    fn bare_number<E: de::Error>(&self, number: impl fmt::Display) -> E {
        let fault = if self.needs_unit { "has no unit" } else { "is only a number" };
        E::custom(format_args!("{number} {fault}, expected {}", self.expected))
    }
}

impl<T> Visitor<'_> for Notation<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.expected)
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<T, E> {
        let text = text.trim();
        if text.parse::<f64>().is_ok_and(f64::is_finite) {
            return Err(self.bare_number(text));
        }
        (self.parse)(text).ok_or_else(|| E::invalid_value(de::Unexpected::Str(text), &self))
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<T, E> {
        Err(self.bare_number(number))
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<T, E> {
        Err(self.bare_number(number))
    }

    fn visit_f64<E: de::Error>(self, number: f64) -> Result<T, E> {
        Err(self.bare_number(number))
    }
}

/// Makes a module for `#[serde(with = "...")]` from a notation.
macro_rules! written_as {
    ($module:ident, $notation:ident, Option<$type:ty>) => {
        pub(super) mod $module {
            use super::*;

            #[derive(serde::Deserialize)]
            #[serde(transparent)]
            struct Present(#[serde(deserialize_with = "present")] $type);

            fn present<'de, D: de::Deserializer<'de>>(from: D) -> Result<$type, D::Error> {
                from.deserialize_any($notation)
            }

            pub(crate) fn serialize<S: serde::Serializer>(
                value: &Option<$type>,
                to: S,
            ) -> Result<S::Ok, S::Error> {
                serde::Serialize::serialize(&value.as_ref().map($notation.show), to)
            }

            pub(crate) fn deserialize<'de, D: de::Deserializer<'de>>(
                from: D,
            ) -> Result<Option<$type>, D::Error> {
                let value: Option<Present> = serde::Deserialize::deserialize(from)?;
                Ok(value.map(|present| present.0))
            }
        }
    };
    ($module:ident, $notation:ident, $type:ty) => {
        pub(super) mod $module {
            use super::*;

            pub(crate) fn serialize<S: serde::Serializer>(
                value: &$type,
                to: S,
            ) -> Result<S::Ok, S::Error> {
                to.serialize_str(&($notation.show)(value))
            }

            pub(crate) fn deserialize<'de, D: de::Deserializer<'de>>(
                from: D,
            ) -> Result<$type, D::Error> {
                from.deserialize_any($notation)
            }
        }
    };
}

written_as!(duration, DURATION, Duration);
written_as!(lifetime, LIFETIME, Option<Duration>);
written_as!(size, SIZE, u64);
written_as!(optional_size, SIZE, Option<u64>);
written_as!(address, ADDRESS, SocketAddr);
written_as!(optional_address, ADDRESS, Option<SocketAddr>);
