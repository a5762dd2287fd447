//! The whole cluster, as any one member can tell it: its own view, and every member's figures.

mod alerts;
mod events;
pub(crate) mod summary;

use std::collections::BTreeMap;
use std::ops::Add;
use std::time::Duration;

use covey_core::{CacheSettings, Database, Declarations, View};
use serde::{Deserialize, Serialize};

use self::summary::Summary;
use super::latency::Latency;
use super::{MemberStatus, Partitions, Source, Status};

/// What `/cluster` serves. It holds no key or value.
///
/// Other members' figures come by gossip, and are a second or two old.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ClusterStatus {
    /// The cluster's name.
    pub cluster: String,
    /// The node that tells this.
    pub node: String,
    /// The number of its view.
    pub epoch: u64,
    /// As in [`Status::settled`].
    pub settled: bool,
    /// As in [`Status::trouble`].
    pub trouble: Option<String>,
    /// That of the worst alert.
    pub health: Level,
    /// What needs an operator, worst first.
    pub alerts: Vec<Alert>,
    /// What has happened lately, oldest first.
    pub events: Vec<ClusterEvent>,
    /// The members, oldest first.
    pub members: Vec<MemberFigures>,
    /// How many synchronous copies of each partition are in force, beside its owner's.
    pub backups: u8,
    /// Where the partitions are.
    pub partitions: Partitions,
    /// Each declared cache, after one with an empty name for all other keys.
    pub caches: Vec<CacheFigures>,
    /// How long the members' own calls took in the last second.
    pub latency: Latency,
}

/// How bad something is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    /// All is well.
    #[default]
    Green,
    /// Calls are served, and something should be mended.
    Amber,
    /// Calls are refused, or entries were lost.
    Red,
}

/// Something that needs an operator.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Alert {
    /// How bad it is.
    pub level: Level,
    /// When it happened or began, in seconds since 1970, if that is known.
    pub at: Option<u64>,
    /// What is wrong.
    pub text: String,
    /// What to do.
    pub advice: String,
}

/// Something that has happened.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ClusterEvent {
    /// When, in seconds since 1970.
    pub at: u64,
    /// One of `joined`, `left`, `crashed`, `dropped`, `repaired`, `partitions_lost`, `state_evicted`,
    /// `writes_refused` and `setting_changed`.
    pub kind: String,
    /// How bad it was.
    pub level: Level,
    /// The same as a sentence, with whom or what it concerned.
    pub text: String,
}

/// One member, with what it says of itself.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MemberFigures {
    /// What the view says of it.
    #[serde(flatten)]
    pub member: MemberStatus,
    /// The release of Covey that it runs. It is `None` while its figures are missing from all sums.
    pub version: Option<String>,
    /// The bytes that it stores.
    pub memory_used: u64,
    /// How many remote clients are connected to it.
    pub clients: usize,
    /// The calls that were made through it.
    pub rates: Rates,
}

/// One cache, across the cluster.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CacheFigures {
    /// Its name.
    pub name: String,
    /// The settings in force.
    pub settings: CacheSettings,
    /// Where each comes from. One that is set and is not listed comes from `[defaults]`.
    pub sources: BTreeMap<String, Source>,
    /// The part of its reads that found a value, if there were any.
    pub hit_ratio: Option<f64>,
    /// Its counts.
    #[serde(flatten)]
    pub figures: Figures,
}

/// Makes a struct whose fields all add up.
macro_rules! sums {
    ($(#[$doc:meta])* $name:ident { $($(#[$about:meta])* $field:ident: $type:ty,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
        #[serde(default)]
        pub struct $name {
            $($(#[$about])* pub $field: $type,)*
        }

        impl Add for $name {
            type Output = Self;

            fn add(self, other: Self) -> Self {
                Self { $($field: self.$field + other.$field,)* }
            }
        }
    };
}

sums! {
    /// A cache's counts. An entry counts once, and a call once wherever it was made. A member's calls
    /// count from its start, for as long as it is a member.
    Figures {
        /// Its entries.
        entries: u64,
        /// The memory that all their copies take.
        bytes: u64,
        /// Reads that found a value.
        hits: u64,
        /// Reads that found none.
        misses: u64,
        /// Reads that a near copy answered.
        near_hits: u64,
        /// Writes that were applied.
        writes: u64,
        /// Calls that the cluster could not serve, had no room for or did not allow.
        errors: u64,
        /// Entries that gave way to others.
        evictions: u64,
        /// Entries whose lifetime ended.
        expirations: u64,
        /// Writes that were refused for lack of room.
        refused_writes: u64,
        /// Its calls in the last second.
        rates: Rates,
    }
}

sums! {
    /// Calls a second.
    Rates {
        /// Reads that found a value.
        hits: u64,
        /// Reads that found none.
        misses: u64,
        /// Writes that were applied.
        writes: u64,
        /// Calls that failed.
        errors: u64,
    }
}

impl Rates {
    /// All of them.
    pub fn calls(&self) -> u64 {
        self.hits + self.misses + self.writes + self.errors
    }
}

impl CacheFigures {
    fn of(figures: Figures) -> Self {
        let reads = figures.hits + figures.misses;
        let hit_ratio = (reads > 0).then(|| figures.hits as f64 / reads as f64);
        Self { hit_ratio, figures, ..Self::default() }
    }
}

impl Figures {
    fn rates_since(&self, before: &Self, period: Duration) -> Rates {
        let rate = |count: fn(&Self) -> u64| {
            (count(self).saturating_sub(count(before)) as f64 / period.as_secs_f64()).round() as u64
        };
        Rates {
            hits: rate(|it| it.hits),
            misses: rate(|it| it.misses),
            writes: rate(|it| it.writes),
            errors: rate(|it| it.errors),
        }
    }
}

/// A member's name, and what it says of itself.
type Told<'a> = (&'a str, &'a Summary);

impl ClusterStatus {
    /// `summaries` may have some of processes that are not members, and `now` is in seconds since 1970.
    pub(crate) fn of(status: Status, view: Option<&View>, summaries: &[Summary], now: u64) -> Self {
        let summary_of = |member: &MemberStatus| {
            summaries.iter().find(|it| it.member.id.is_some_and(|id| id.to_string() == member.id))
        };
        let members = status.members.iter();
        let told = Vec::from_iter(members.filter_map(|it| Some((&it.name[..], summary_of(it)?))));
        let alerts = alerts::all(&status, view, &told, now);
        let figures = |member: &MemberStatus| {
            let own = summary_of(member).map(|summary| &summary.member);
            MemberFigures {
                member: member.clone(),
                version: own.map(|it| it.version.clone()),
                memory_used: own.map_or(0, |it| it.memory_used),
                clients: own.map_or(0, |it| it.clients),
                rates: own.map(|it| it.rates).unwrap_or_default(),
            }
        };
        Self {
            health: alerts.iter().map(|alert| alert.level).max().unwrap_or_default(),
            alerts,
            events: view.map(|view| events::all(view, &told)).unwrap_or_default(),
            members: status.members.iter().map(figures).collect(),
            caches: view.map(|view| caches(&view.declarations, &told)).unwrap_or_default(),
            latency: told
                .iter()
                .fold(Latency::default(), |sum, (_, it)| sum.plus(&it.member.latency)),
            cluster: status.cluster.clone(),
            node: status.node.clone(),
            epoch: status.epoch,
            settled: status.settled,
            trouble: status.trouble.clone(),
            backups: status.backups,
            partitions: status.partitions.clone(),
        }
    }
}

fn caches(declarations: &Declarations, told: &[Told]) -> Vec<CacheFigures> {
    let mut sums = BTreeMap::from([("", Figures::default())]);
    for (name, figures) in told.iter().flat_map(|(_, summary)| &summary.caches) {
        let sum = sums.entry(name).or_default();
        *sum = *sum + *figures;
    }
    let declared = Vec::from_iter(declarations.caches.iter().map(|cache| CacheFigures {
        name: cache.name.clone(),
        settings: declarations.in_force(cache),
        sources: cache.sources().map(|(setting, source)| (setting.into(), source)).collect(),
        ..CacheFigures::of(sums.remove(&cache.name[..]).unwrap_or_default())
    }));
    let others = sums.into_iter().map(|(name, figures)| CacheFigures {
        name: name.into(),
        settings: if name == Database::INTERNAL.name() {
            CacheSettings::default()
        } else {
            declarations.defaults()
        },
        ..CacheFigures::of(figures)
    });
    others.chain(declared).collect()
}

/// A cache's name in a sentence.
fn spelled(cache: &str) -> String {
    if cache.is_empty() { "the undeclared caches".into() } else { format!("cache {cache:?}") }
}
