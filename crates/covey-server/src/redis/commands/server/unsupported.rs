//! The commands of Valkey that Covey knows and does not have.

use crate::redis::error::CommandError;
use crate::redis::resp::argument::lower;

const FAMILIES: &[(&str, &str)] = &[
    ("blocking pops", "blmove blmpop blpop brpop brpoplpush bzmpop bzpopmax bzpopmin"),
    ("geographic indexes", "geoadd geodist geohash geopos georadius geosearch geosearchstore"),
    (
        "streams",
        "xack xadd xautoclaim xclaim xdel xgroup xinfo xlen xpending xrange xread xreadgroup \
         xrevrange xsetid xtrim",
    ),
    (
        "lifetimes for single fields",
        "hexpire hexpireat hexpiretime hgetex hpersist hpexpire hpexpireat hpexpiretime hpttl \
         hsetex httl",
    ),
    ("bitmaps", "bitcount bitfield bitfield_ro bitop bitpos getbit setbit"),
    ("HyperLogLogs", "pfadd pfcount pfmerge"),
    ("functions", "fcall fcall_ro function"),
];

/// The error for `name`, if it is one of them.
pub(crate) fn refusal(name: &[u8]) -> Option<CommandError> {
    let name = lower(name);
    FAMILIES.iter().find_map(|(family, names)| {
        let name = names.split(' ').find(|known| known.as_bytes() == &*name)?;
        Some(CommandError::err(format_args!("'{name}' is not supported: Covey has no {family}")))
    })
}
