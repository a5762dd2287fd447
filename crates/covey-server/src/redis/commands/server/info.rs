//! `INFO` and `CONFIG GET`: what clients and tools ask about a server before they use it.

use bytes::Bytes;
use covey::raw::{DATABASES, Glob};

use crate::redis::error::{CommandError, Outcome};
use crate::redis::execute::plan::max_value;
use crate::redis::resp::argument::lower;
use crate::redis::resp::value::Value;
use crate::redis::state::{REDIS_VERSION, Session};

pub(crate) fn info(session: &mut Session, args: &[Bytes]) -> Outcome {
    let server = &session.server;
    let clients = server.max_clients - server.room.available_permits();
    let sections = [
        (
            "Server",
            vec![
                format!("redis_version:{REDIS_VERSION}"),
                format!("covey_version:{}", env!("CARGO_PKG_VERSION")),
                "redis_mode:standalone".into(),
                format!("process_id:{}", std::process::id()),
                format!("tcp_port:{}", session.local.port()),
                format!("uptime_in_seconds:{}", server.started.elapsed().as_secs()),
            ],
        ),
        (
            "Clients",
            vec![
                format!("connected_clients:{clients}"),
                format!("maxclients:{}", server.max_clients),
            ],
        ),
        ("Persistence", vec!["loading:0".into(), "aof_enabled:0".into()]),
        ("Replication", vec!["role:master".into(), "connected_slaves:0".into()]),
        ("Cluster", vec!["cluster_enabled:0".into()]),
    ];
    let is_named = |name: &str| args.iter().any(|arg| arg.eq_ignore_ascii_case(name.as_bytes()));
    let all = args.is_empty() || ["default", "all", "everything"].into_iter().any(is_named);
    let wanted = sections.iter().filter(|(title, _)| all || is_named(title));
    let texts = wanted.map(|(title, lines)| format!("# {title}\r\n{}\r\n", lines.join("\r\n")));
    Ok(Value::Text(Vec::from_iter(texts).join("\r\n")))
}

pub(crate) fn config(session: &mut Session, args: &[Bytes]) -> Outcome {
    let patterns = match (&*lower(&args[0]), &args[1..]) {
        (b"get", patterns @ [_, ..]) => patterns,
        (b"set" | b"rewrite", _) => {
            return Err(CommandError::err(
                "changing settings is not supported by Covey; edit its config",
            ));
        }
        _ => return Err(CommandError::subcommand(&args[0])),
    };
    let mut unasked = vec![
        ("appendonly", "no".into()),
        ("cluster-enabled", "no".into()),
        ("databases", DATABASES.to_string()),
        ("maxclients", session.server.max_clients.to_string()),
        ("notify-keyspace-events", String::new()),
        ("proto-max-bulk-len", max_value(&session.server.raw).to_string()),
        ("save", String::new()),
        ("timeout", "0".into()),
    ];
    let mut asked = Vec::new();
    // One at a time, since a compiled pattern takes kilobytes however short it is.
    for pattern in patterns {
        let glob = Glob::new(&pattern.to_ascii_lowercase());
        asked.extend(unasked.extract_if(.., |(name, _)| glob.matches(name.as_bytes())));
    }
    Ok(Value::map(asked))
}
