//! A [`Status`] as Prometheus metrics.

use std::fmt;

use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use covey::status::{CacheStats, ClassStats};
use covey::{Latency, Status};
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, MetricEncoder, NoLabelSet, text};
use prometheus_client::metrics::MetricType::{self, Counter, Gauge, Histogram};
use prometheus_client::registry::Registry;

/// Prometheus' own text format, which every scraper and linter reads. It differs from the encoder's
/// OpenMetrics only in that a counter's name includes `_total`, so counters are written as they are.
const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

/// A name, a type, a description and how to read the figure.
type Metric<T> = (&'static str, MetricType, &'static str, fn(&T) -> u64);

#[rustfmt::skip]
const OF_NODE: &[Metric<Status>] = &[
    ("ready", Gauge, "1 while this node can serve.", |s| s.is_ready().into()),
    ("settled", Gauge, "1 while it can serve and every partition is in place.", |s| s.settled.into()),
    ("epoch", Gauge, "The number of its view.", |s| s.epoch),
    ("members", Gauge, "The members of its view.", |s| s.members.len() as u64),
    ("members_silent", Gauge, "Members that it does not hear.", |s| s.members.iter().filter(|m| m.silent).count() as u64),
    ("clients", Gauge, "Remote clients connected to it.", |s| s.clients as u64),
    ("tasks", Gauge, "Tasks that are alive in its process.", |s| s.tasks as u64),
    ("partitions_moving", Gauge, "Partitions on their way to other members.", |s| s.partitions.moving as u64),
    ("partitions_under_copied", Gauge, "Partitions that are short of a copy.", |s| s.partitions.under_copied as u64),
    ("partitions_unspread", Gauge, "Partitions whose copies share a zone or a host for lack of memory.", |s| s.partitions.unspread as u64),
    ("partitions_lost_total", Counter, "Times that a partition lost its entries.", |s| s.partitions.lost),
    ("disagreements", Gauge, "Values of settings that are asked for and are not in force.", |s| s.disagreements.len() as u64),
    ("memory_used_bytes", Gauge, "What its partitions and near copies take.", |s| s.memory.used),
    ("memory_near_bytes", Gauge, "What its near copies take.", |s| s.memory.near),
    ("memory_limit_bytes", Gauge, "Its memory setting.", |s| s.memory.limit),
    ("memory_in_flight_bytes", Gauge, "What callers' requests and replies have reserved.", |s| s.memory.in_flight),
    ("disk_used_bytes", Gauge, "What its values on the disk take.", |s| s.memory.disk),
];

#[rustfmt::skip]
const OF_CACHE: &[Metric<CacheStats>] = &[
    ("cache_entries", Gauge, "Entries stored here, backups included.", |c| c.entries),
    ("cache_bytes", Gauge, "What those entries take.", |c| c.bytes),
    ("cache_hits_total", Counter, "Reads that found a value.", |c| c.hits),
    ("cache_misses_total", Counter, "Reads that found none.", |c| c.misses),
    ("cache_near_hits_total", Counter, "Reads that a near copy answered.", |c| c.near_hits),
    ("cache_writes_total", Counter, "Writes that were applied.", |c| c.writes),
    ("cache_evictions_total", Counter, "Entries that gave way to others.", |c| c.evictions),
    ("cache_expirations_total", Counter, "Entries whose lifetime ended.", |c| c.expirations),
    ("cache_refused_writes_total", Counter, "Writes that were refused for lack of room.", |c| c.refused_writes),
];

#[rustfmt::skip]
const OF_CLASS: &[Metric<ClassStats>] = &[
    ("class_bytes", Gauge, "What the entries of a class take here.", |c| c.bytes),
    ("class_evictions_total", Counter, "Entries of a class that gave way.", |c| c.evictions),
];

pub(super) fn respond(status: Status) -> Result<impl IntoResponse, StatusCode> {
    let mut registry = Registry::with_prefix("covey");
    registry.register_collector(Box::new(Figures(status)));
    let mut body = String::new();
    text::encode(&mut body, &registry).map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?;
    Ok(([(header::CONTENT_TYPE, CONTENT_TYPE)], body))
}

#[derive(Debug)]
struct Figures(Status);

impl Collector for Figures {
    fn encode(&self, mut to: DescriptorEncoder) -> fmt::Result {
        let Self(status) = self;
        for &(name, kind, help, read) in OF_NODE {
            to.encode_descriptor(name, help, None, kind)?.encode_gauge(&(read(status) as i64))?;
        }
        let caches = Vec::from_iter(status.caches.iter().map(|cache| (cache.name.as_str(), cache)));
        families(&mut to, OF_CACHE, "cache", &caches)?;
        families(&mut to, OF_CLASS, "class", &status.memory.classes.named())?;
        let help = "How long calls took that waited for another node.";
        let to = to.encode_descriptor("call_duration_seconds", help, None, Histogram)?;
        histogram(to, &status.latency)
    }
}

/// Writes each of `metrics` for each of `all`, whose names are the values of the label `by`.
fn families<T>(
    to: &mut DescriptorEncoder,
    metrics: &[Metric<T>],
    by: &str,
    all: &[(&str, &T)],
) -> fmt::Result {
    for &(name, kind, help, read) in metrics {
        let mut family = to.encode_descriptor(name, help, None, kind)?;
        for (name, one) in all {
            family.encode_family(&[(by, label(name))])?.encode_gauge(&(read(one) as i64))?;
        }
    }
    Ok(())
}

fn histogram(mut to: MetricEncoder, latency: &Latency) -> fmt::Result {
    // The encoder takes each bucket's own count, and calls a bound of `f64::MAX` infinite.
    let totals = latency.buckets.iter().map(|&(bound, total)| (bound.as_secs_f64(), total));
    let (mut buckets, mut below) = (Vec::new(), 0);
    for (bound, total) in totals.chain([(f64::MAX, latency.count)]) {
        buckets.push((bound, total - below));
        below = total;
    }
    to.encode_histogram::<NoLabelSet>(latency.sum.as_secs_f64(), latency.count, &buckets, None)
}

/// The encoder writes a label's value as it is given.
fn label(text: &str) -> String {
    text.replace('\\', r"\\").replace('"', r#"\""#).replace('\n', r"\n")
}
