//! The commands of Valkey that Covey knows and does not have.

use crate::redis::error::CommandError;
use crate::redis::resp::argument::lower;

const FAMILIES: &[(&str, &str)] = &[
    (
        "lists",
        "blmove blmpop blpop brpop brpoplpush lindex linsert llen lmove lmpop lpop lpos lpush \
         lpushx lrange lrem lset ltrim rpop rpoplpush rpush rpushx sort sort_ro",
    ),
    (
        "sets",
        "sadd scard sdiff sdiffstore sinter sintercard sinterstore sismember smembers smismember \
         smove spop srandmember srem sscan sunion sunionstore",
    ),
    (
        "sorted sets",
        "bzmpop bzpopmax bzpopmin zadd zcard zcount zdiff zdiffstore zincrby zinter zintercard \
         zinterstore zlexcount zmpop zmscore zpopmax zpopmin zrandmember zrange zrangebylex \
         zrangebyscore zrangestore zrank zrem zremrangebylex zremrangebyrank zremrangebyscore \
         zrevrange zrevrangebylex zrevrangebyscore zrevrank zscan zscore zunion zunionstore",
    ),
    (
        "streams",
        "xack xadd xautoclaim xclaim xdel xgroup xinfo xlen xpending xrange xread xreadgroup \
         xrevrange xsetid xtrim",
    ),
    (
        "pub/sub channels",
        "psubscribe publish pubsub punsubscribe spublish ssubscribe subscribe sunsubscribe \
         unsubscribe",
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
