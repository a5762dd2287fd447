//! `CLIENT`: naming, listing and closing this node's connections.

use std::sync::Arc;

use bytes::Bytes;

use super::connection::label;
use super::tracking;
use crate::redis::error::{CommandError, Outcome, SYNTAX, quote};
use crate::redis::push::mailbox::Closure;
use crate::redis::resp::argument::{integer, lower};
use crate::redis::resp::value::Value;
use crate::redis::state::{Client, Details, Session};

pub(crate) fn client(session: &mut Session, args: &[Bytes]) -> Outcome {
    session.show("client");
    let client = session.client.clone();
    match (&*lower(&args[0]), &args[1..]) {
        (b"id", []) => return Ok(client.id.into()),
        (b"getname", []) => {
            return Ok(Some(client.details.lock().name.clone()).filter(|it| !it.is_empty()).into());
        }
        (b"info", []) => return Ok(Value::Text(summary(&client))),
        (b"list", filters) => {
            return Ok(Value::Text(
                matching(session, filters, false)?.iter().map(|it| summary(it)).collect(),
            ));
        }
        (b"kill", [address]) => {
            let killed = kill(matching(session, &["addr".into(), address.clone()], false)?);
            (killed > 0).then_some(()).ok_or(CommandError::refused("ERR No such client"))?
        }
        (b"kill", filters @ [_, ..]) => return Ok(kill(matching(session, filters, true)?).into()),
        (b"setname", [name]) => client.details.lock().name = label(name, "Client names")?,
        (b"setinfo", [what, value]) => match &*lower(what) {
            b"lib-name" => client.details.lock().library = label(value, "lib-name")?,
            b"lib-ver" => client.details.lock().library_version = label(value, "lib-ver")?,
            _ => {
                return Err(CommandError::err(format_args!(
                    "Unrecognized option '{}'",
                    quote(what)
                )));
            }
        },
        (b"capa", [_, ..]) => {}
        (b"tracking", [switch, options @ ..]) => return tracking::switch(session, switch, options),
        (b"caching", [answer]) => return tracking::caching(session, answer),
        (b"getredir", []) => return Ok(tracking::redirect(session)),
        (b"trackinginfo", []) => return Ok(tracking::describe(session)),
        _ => return Err(CommandError::subcommand(&args[0])),
    }
    Ok(Value::OK)
}

/// The clients that pass every filter, oldest first.
fn matching(session: &Session, filters: &[Bytes], mut skips_me: bool) -> Outcome<Vec<Arc<Client>>> {
    let mut all = Vec::from_iter(session.server.clients.lock().values().cloned());
    let mut rest = filters;
    while let [name, value, more @ ..] = rest {
        rest = more;
        match (&*lower(name), &*lower(value)) {
            (b"id", _) => {
                let count = more.iter().take_while(|word| integer(word).is_ok()).count();
                let ids = [value].into_iter().chain(&more[..count]).map(|id| integer(id));
                let ids = ids.collect::<Outcome<ahash::AHashSet<_>>>()?;
                all.retain(|client| ids.contains(&(client.id as i64)));
                rest = &more[count..];
            }
            (b"addr", _) => all.retain(|client| client.remote.to_string() == *value),
            (b"type", kind @ (b"normal" | b"pubsub")) => {
                all.retain(|client| (client.details.lock().topics == [0; 3]) == (kind == b"normal"))
            }
            (b"type", b"master" | b"primary" | b"replica" | b"slave") => all.clear(),
            (b"skipme", answer @ (b"yes" | b"no")) => skips_me = answer == b"yes",
            _ => return Err(SYNTAX),
        }
    }
    all.retain(|client| !(skips_me && client.id == session.client.id));
    if rest.is_empty() { Ok(all) } else { Err(SYNTAX) }
}

fn kill(clients: Vec<Arc<Client>>) -> usize {
    clients.iter().for_each(|client| client.mailbox.close(Closure::Asked));
    clients.len()
}

fn summary(Client { id, remote, local, since, details, .. }: &Client) -> String {
    let Details {
        name,
        library,
        library_version,
        database,
        protocol,
        topics,
        is_tracking,
        command,
        active,
    } = &*details.lock();
    let (age, idle) = (since.elapsed().as_secs(), active.unwrap_or(*since).elapsed().as_secs());
    let flags = match (*topics != [0; 3], is_tracking) {
        (false, false) => "N",
        (false, true) => "t",
        (true, false) => "P",
        (true, true) => "Pt",
    };
    let ([sub, ssub, psub], database, resp) = (topics, database.number(), *protocol as u8);
    let command = command.unwrap_or("NULL");
    format!(
        "id={id} addr={remote} laddr={local} name={name} age={age} idle={idle} flags={flags} \
         db={database} sub={sub} psub={psub} ssub={ssub} cmd={command} user=default resp={resp} \
         lib-name={library} lib-ver={library_version}\n"
    )
}
