//! `CONFIG`: what clients and tools ask about a server before they use it, and the one thing that they
//! may set.

use bytes::Bytes;
use covey::raw::{DATABASES, Glob};

use crate::redis::error::{CommandError, Outcome};
use crate::redis::execute::plan::max_value;
use crate::redis::push::keyspace::{SETTING, read_setting, write_setting};
use crate::redis::resp::argument::lower;
use crate::redis::resp::value::Value;
use crate::redis::state::Server;

/// The one of Redis's policies that is nearest to Covey's.
pub(super) const EVICTION_POLICY: &str = "allkeys-lfu";

pub(crate) async fn config(server: &Server, args: &[Bytes]) -> Outcome {
    match (&*lower(&args[0]), &args[1..]) {
        (b"get", patterns @ [_, ..]) => get(server, patterns).await,
        (b"set", [name, value]) if name.eq_ignore_ascii_case(SETTING.as_bytes()) => {
            write_setting(&server.raw, value).await?;
            server.hub.keyspace.refresh(&server.raw).await;
            Ok(Value::OK)
        }
        (b"set" | b"rewrite", _) => Err(CommandError::err(format_args!(
            "changing settings other than {SETTING} is not supported by Covey; edit its config"
        ))),
        _ => Err(CommandError::subcommand(&args[0])),
    }
}

async fn get(server: &Server, patterns: &[Bytes]) -> Outcome {
    let mut unasked: Vec<(_, Value)> = vec![
        ("appendonly", "no".into()),
        ("cluster-enabled", "no".into()),
        ("databases", DATABASES.to_string().into()),
        ("maxclients", server.max_clients.to_string().into()),
        ("maxmemory", server.raw.status().memory.limit.to_string().into()),
        ("maxmemory-policy", EVICTION_POLICY.into()),
        (SETTING, Value::Nil),
        ("proto-max-bulk-len", max_value(&server.raw).to_string().into()),
        ("save", "".into()),
        ("timeout", "0".into()),
    ];
    let mut asked = Vec::new();
    // One at a time, since a compiled pattern takes kilobytes however short it is.
    for pattern in patterns {
        let glob = Glob::new(&pattern.to_ascii_lowercase());
        asked.extend(unasked.extract_if(.., |(name, _)| glob.matches(name.as_bytes())));
    }
    if let Some((_, letters)) = asked.iter_mut().find(|(name, _)| *name == SETTING) {
        *letters = read_setting(&server.raw).await?.into();
    }
    Ok(Value::map(asked))
}
