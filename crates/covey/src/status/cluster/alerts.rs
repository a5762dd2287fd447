//! What needs an operator now, each with what to do.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use covey_core::{Cause, Departure, Happening, Role, View};

use super::summary::{Episode, Episodes, MemberSummary};
use super::{Alert, ClusterEvent, Level, Told, events};
use crate::status::Status;

/// For how many seconds each of these stays an alert. It stays an event for longer.
const LOSS: u64 = 3600;
const MISSING_MEMBER: u64 = 3600;
const CRASH_LOOP: u64 = 600;
const STATE_EVICTED: u64 = 600;
const WRITES_REFUSED: u64 = 60;

pub(super) fn all(status: &Status, view: Option<&View>, told: &[Told], now: u64) -> Vec<Alert> {
    let mut all = Vec::from_iter(trouble(status));
    if let Some(view) = view {
        all.extend(losses(view, now));
        all.extend(missing_members(view, told, now));
        all.extend(crash_loops(view, now));
        all.extend(missing_copies(status, view));
    }
    all.extend(silent_members(status));
    all.extend(lack_of_room(told, now));
    all.extend(mixed_versions(told));
    all.extend(status.warnings.iter().map(|warning| of_warning(warning)));
    // The alert about a lost quorum names the silent members.
    let is_joining = !status.is_ready() && status.members.iter().all(|member| !member.silent);
    all.extend(status.obstacles.iter().filter(|_| is_joining).map(|obstacle| {
        let text = format!("No connection with {}: {}.", obstacle.address, obstacle.reason);
        amber(text, "Check that a node runs there, with the same secret and an open cluster port.")
    }));
    all.sort_by_key(|alert| Reverse(alert.level));
    all
}

fn amber(text: String, advice: &str) -> Alert {
    Alert { level: Level::Amber, at: None, text, advice: advice.into() }
}

/// A warning is what is wrong, a semicolon, and what to do.
fn of_warning(warning: &str) -> Alert {
    let sentence = |part: &str| {
        let (first, rest) = part.split_at_checked(1).unwrap_or(("", part));
        format!("{}{rest}.", first.to_ascii_uppercase())
    };
    let (text, advice) = warning.rsplit_once("; ").unwrap_or((warning, "see the log"));
    amber(sentence(text), &sentence(advice))
}

fn after(event: ClusterEvent, advice: &str) -> Alert {
    Alert { level: event.level, at: Some(event.at), ..amber(event.text, advice) }
}

fn trouble(status: &Status) -> Option<Alert> {
    let text = format!("{} cannot serve: {}.", status.node, status.trouble.as_ref()?);
    let advice = if status.members.iter().any(|member| member.silent) {
        "If the silent members are only cut off or frozen, mend that, and no entry is lost. If they have \
         crashed, the cluster must begin again empty: start them, or run `covey start-over` if they will \
         never return."
    } else {
        "If this lasts, start the other nodes, and check that their seeds, secret and cluster port agree."
    };
    Some(Alert { level: Level::Red, ..amber(text, advice) })
}

fn losses(view: &View, now: u64) -> impl Iterator<Item = Alert> {
    view.losses.iter().rev().filter(move |loss| now < loss.at.as_secs() + LOSS).map(|loss| {
        let prevention = match loss.cause {
            Cause::MembersGone(_) => "To survive this, raise `cluster.backups` or set each `node.zone`.",
            Cause::Merge => "Give every node the same seeds, so that none founds a cluster alone.",
            Cause::StartOver | Cause::Refounded => "With more members, more can fail at once.",
        };
        let advice = "Expect misses and ended sessions while the caches refill. If you have an export, \
                      `covey import` brings its entries back, even those that were removed since.";
        after(events::loss(loss), &format!("{advice} {prevention}"))
    })
}

/// The members that crashed or were dropped, and that no later joiner has replaced.
fn missing_members(view: &View, told: &[Told], now: u64) -> impl Iterator<Item = Alert> {
    let evicts = told.iter().flat_map(|(_, it)| &it.caches).any(|(_, it)| it.evictions > 0);
    let mut missing = Vec::new();
    for event in &view.events {
        match &event.what {
            Happening::Gone(member, how) => missing.push((member, *how, event)),
            Happening::Joined(member) if !missing.is_empty() => {
                let same = missing.iter().position(|(gone, ..)| *gone == member);
                missing.remove(same.unwrap_or(missing.len() - 1));
            }
            _ => {}
        }
    }
    missing
        .retain(|(_, how, it)| *how != Departure::Left && now < it.at.as_secs() + MISSING_MEMBER);
    missing.into_iter().rev().map(move |(_, how, event)| {
        let mut told = events::happening(event.at.as_secs(), &event.what);
        if view.losses.iter().all(|loss| loss.epoch < event.epoch) {
            told.text += match evicts {
                true => {
                    " No partition was lost, but the others may evict entries to hold its share."
                }
                false => " No entry was lost.",
            };
        }
        let advice = match how {
            Departure::Crashed => "Read the end of its log and its host's, and start it again.",
            _ => "Check its host and its network. It joins again by itself if it still runs.",
        };
        after(told, advice)
    })
}

/// A member that is restarted at once is missing too briefly to be seen.
fn crash_loops(view: &View, now: u64) -> impl Iterator<Item = Alert> {
    let mut crashes = BTreeMap::<_, usize>::new();
    for event in view.events.iter().filter(|it| now < it.at.as_secs() + CRASH_LOOP) {
        if let Happening::Gone(member, Departure::Crashed | Departure::Dropped) = &event.what {
            *crashes.entry(member).or_default() += 1;
        }
    }
    crashes.into_iter().filter(|(_, count)| *count > 1).map(|(member, count)| {
        let text = format!("{member} has failed {count} times in {} minutes.", CRASH_LOOP / 60);
        amber(text, "Read its log and its host's, and check its memory limit and its network.")
    })
}

fn missing_copies(status: &Status, view: &View) -> Option<Alert> {
    let holders = status.members.iter().filter(|member| member.role == Role::Member);
    let had_company = view.events.iter().any(|event| matches!(event.what, Happening::Gone(..)));
    match (status.partitions.under_copied, &Vec::from_iter(holders)[..]) {
        (_, [last]) if had_company && status.backups > 0 => Some(amber(
            format!("No backup is left: {} holds the only copy of every entry.", last.name),
            "Start another node. Until then, do not restart this one.",
        )),
        (0, _) => None,
        (count, _) => Some(amber(
            format!("{count} partitions are short of a copy, and are being repaired."),
            "Stop no member until that is done.",
        )),
    }
}

fn silent_members(status: &Status) -> impl Iterator<Item = Alert> {
    status.members.iter().filter(|member| member.silent && status.is_ready()).map(|member| {
        let text = format!("{} does not answer {}.", member.name, status.node);
        amber(text, "Check its host and its network. It is dropped unless it answers soon.")
    })
}

/// One alert of each kind, for all members together.
fn lack_of_room(told: &[Told], now: u64) -> impl Iterator<Item = Alert> {
    let sum = |of: fn(&MemberSummary) -> &Episodes, lasts, event: fn(&str, &Episode) -> _| {
        let last = told.iter().filter_map(|(name, it)| Some((name, of(&it.member).all.last()?)));
        let all = Vec::from_iter(last.filter(|(_, it)| now < it.ended + lasts));
        let (member, worst) = all.iter().max_by_key(|(_, it)| it.count)?;
        let who =
            if all.len() == 1 { member.to_string() } else { format!("{} members", all.len()) };
        let began = all.iter().map(|(_, it)| it.began).min()?;
        let count = all.iter().map(|(_, it)| it.count).sum();
        Some(event(&who, &Episode { began, count, ..(*worst).clone() }))
    };
    let refused = sum(|it| &it.refused_writes, WRITES_REFUSED, events::refused).map(|event| {
        after(event, "Raise the cache's `max_size` or shorten its `ttl` with `covey cache set`, or add memory or a node.")
    });
    let evicted = sum(|it| &it.state_evictions, STATE_EVICTED, events::evicted).map(|event| {
        after(event, "Limits and locks may have been forgotten. Give such entries shorter lives, or add memory or a node.")
    });
    refused.into_iter().chain(evicted)
}

fn mixed_versions(told: &[Told]) -> Option<Alert> {
    let versions = BTreeSet::from_iter(told.iter().map(|(_, it)| &it.member.version[..]));
    (versions.len() > 1).then(|| {
        let text =
            format!("The members run different releases: {}.", Vec::from_iter(versions).join(", "));
        amber(text, "Finish the rollout.")
    })
}
