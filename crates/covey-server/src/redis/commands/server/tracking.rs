//! `CLIENT TRACKING` and its kin.

use std::sync::Arc;

use bytes::Bytes;

use crate::redis::error::{CommandError, Outcome, SYNTAX, quote};
use crate::redis::push::tracking::Tracker;
use crate::redis::resp::argument::{integer, lower};
use crate::redis::resp::value::Value;
use crate::redis::state::Session;

/// The most bytes of one client's prefixes, each of which counts as at least a 64th of this.
const MAX_PREFIX_BYTES: usize = 16 * 1024;

/// How one client tracks.
pub(crate) struct Tracking {
    pub(crate) tracker: Arc<Tracker>,
    /// With `OPTIN` or `OPTOUT`, whether a read is tracked if `CLIENT CACHING` has not come before it.
    usual: Option<bool>,
    /// Whether that has come before the next command.
    pub(crate) is_exception: bool,
    /// Whether every owner knows of it.
    pub(crate) is_settled: bool,
}

impl Tracking {
    /// Whether its client may keep the reply to its next command.
    pub(crate) fn keeps_next(&self) -> bool {
        self.usual.is_none_or(|usual| usual != self.is_exception)
    }
}

pub(super) fn switch(session: &mut Session, switch: &[u8], options: &[Bytes]) -> Outcome {
    let (mut target, mut broadcasts, mut opts, mut prefixes) =
        (None, false, Vec::new(), Vec::new());
    let mut words = options.iter();
    while let Some(word) = words.next() {
        match &*lower(word) {
            b"redirect" => {
                let id = integer(words.next().ok_or(SYNTAX)?)? as u64;
                let client = session.server.clients.lock().get(&id).cloned();
                let unknown = "ERR The client ID you want redirect to does not exist";
                target = Some(client.ok_or(CommandError::refused(unknown))?.mailbox.clone());
            }
            b"prefix" => prefixes.push(Bytes::copy_from_slice(words.next().ok_or(SYNTAX)?)),
            b"bcast" => broadcasts = true,
            opt @ (b"optin" | b"optout") => opts.push(opt == b"optout"),
            // An owner does not say who wrote, and one invalidation more is always safe.
            b"noloop" => {}
            _ => return Err(SYNTAX),
        }
    }
    match &*lower(switch) {
        b"on" => {}
        b"off" => {
            session.stop_tracking();
            return Ok(Value::OK);
        }
        _ => return Err(SYNTAX),
    }
    let (old, usual) = (session.tracking.as_ref(), opts.first().copied());
    let refusal = if !broadcasts && !prefixes.is_empty() {
        "PREFIX option requires BCAST mode to be enabled"
    } else if old.is_some_and(|old| old.tracker.prefixes.is_some() != broadcasts) {
        "You can't switch BCAST mode on/off before disabling tracking for this client, and then \
         re-enabling it with a different mode."
    } else if broadcasts && usual.is_some() {
        "OPTIN and OPTOUT are not compatible with BCAST"
    } else if opts.iter().any(|&opt| Some(opt) != usual) {
        "You can't use both OPTIN and OPTOUT"
    } else if old.and_then(|old| old.usual).zip(usual).is_some_and(|(old, new)| old != new) {
        "You can't switch OPTIN/OPTOUT mode before disabling tracking for this client, and then \
         re-enabling it with a different mode."
    } else {
        ""
    };
    if !refusal.is_empty() {
        return Err(CommandError::err(refusal));
    }
    let kept = old.and_then(|old| old.tracker.prefixes.clone()).unwrap_or_default();
    let prefixes = broadcasts.then(|| joined(kept, prefixes)).transpose()?;
    let own = &session.client.mailbox;
    let tracker = session.server.hub.tracking.start(own, target.unwrap_or(own.clone()), prefixes);
    session.tracking = Some(Tracking { tracker, usual, is_exception: false, is_settled: false });
    Ok(Value::OK)
}

fn joined(mut all: Vec<Bytes>, new: Vec<Bytes>) -> Outcome<Vec<Bytes>> {
    let size = |prefix: &Bytes| prefix.len().max(MAX_PREFIX_BYTES / 64);
    if all.iter().chain(&new).map(size).sum::<usize>() > MAX_PREFIX_BYTES {
        return Err(CommandError::err("a client may track at most 64 prefixes, of 16 KiB in all"));
    }
    for prefix in new {
        if let Some(other) = all.iter().find(|it| it.starts_with(&prefix) || prefix.starts_with(it))
        {
            return Err(CommandError::err(format_args!(
                "Prefix '{}' overlaps with another prefix '{}'. Prefixes for a single client must \
                 not overlap.",
                quote(&prefix),
                quote(other)
            )));
        }
        all.push(prefix);
    }
    Ok(if all.is_empty() { vec![Bytes::new()] } else { all })
}

pub(super) fn caching(session: &mut Session, answer: &[u8]) -> Outcome {
    let tracking = session.tracking.as_mut().ok_or(CommandError::refused(
        "ERR CLIENT CACHING can be called only when the client is in tracking mode with OPTIN or \
         OPTOUT mode enabled",
    ))?;
    let (usual, word, mode) = match &*lower(answer) {
        b"yes" => (false, "YES", "OPTIN"),
        b"no" => (true, "NO", "OPTOUT"),
        _ => return Err(SYNTAX),
    };
    if tracking.usual != Some(usual) {
        return Err(CommandError::err(format_args!(
            "CLIENT CACHING {word} is only valid when tracking is enabled in {mode} mode."
        )));
    }
    tracking.is_exception = true;
    Ok(Value::OK)
}

/// The client to which its invalidations go: 0 for itself, and -1 if it does not track.
pub(super) fn redirect(session: &Session) -> Value {
    let target = session.tracking.as_ref().map(|tracking| tracking.tracker.target.client);
    target.map_or(Value::Integer(-1), |id| if id == session.client.id { 0 } else { id }.into())
}

pub(super) fn describe(session: &Session) -> Value {
    let tracking = session.tracking.as_ref();
    let prefixes = tracking.and_then(|tracking| tracking.tracker.prefixes.clone());
    let modes = tracking.and_then(|it| Some((it.usual?, it.is_exception))).map(|mode| match mode {
        (false, is_next) => [Some("optin"), is_next.then_some("caching-yes")],
        (true, is_next) => [Some("optout"), is_next.then_some("caching-no")],
    });
    let flags = [Some(tracking.map_or("off", |_| "on")), prefixes.as_ref().map(|_| "bcast")];
    let flags = flags.into_iter().chain(modes.into_iter().flatten()).flatten().map(Value::from);
    Value::map([
        ("flags", Value::Set(flags.collect())),
        ("redirect", redirect(session)),
        ("prefixes", Value::array(prefixes.unwrap_or_default())),
    ])
}
