//! `PUBSUB`, which tells of the subscribers of all nodes.

use ahash::AHashSet;
use bytes::Bytes;
use covey::raw::Glob;

use crate::redis::error::{CommandError, Outcome};
use crate::redis::push::topics::{Scheme, Topic};
use crate::redis::resp::argument::lower;
use crate::redis::resp::value::Value;
use crate::redis::state::Session;

pub(crate) fn pubsub(session: &mut Session, args: &[Bytes]) -> Outcome {
    let (hub, subcommand) = (&session.server.hub, lower(&args[0]));
    let (scheme, subcommand) = match subcommand.strip_prefix(b"shard") {
        Some(rest) => (Scheme::Shard, rest),
        None => (Scheme::Channel, &subcommand[..]),
    };
    let names = |scheme, pattern: &[u8]| {
        let glob = Glob::new(pattern);
        AHashSet::from_iter(hub.list(scheme, |name| glob.matches(name)))
    };
    match (subcommand, &args[1..]) {
        (b"channels", []) => Ok(Value::array(names(scheme, b"*"))),
        (b"channels", [pattern]) => Ok(Value::array(names(scheme, pattern))),
        (b"numsub", names) => Ok(Value::array(names.iter().flat_map(|name| {
            let count = hub.subscribers(&Topic { scheme, name: name.clone() });
            [Value::Bulk(name.clone()), count.into()]
        }))),
        (b"numpat", []) if scheme == Scheme::Channel => {
            Ok(names(Scheme::Pattern, b"*").len().into())
        }
        _ => Err(CommandError::subcommand(&args[0])),
    }
}
