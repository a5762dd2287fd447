//! `covey bench`: puts a running cluster under load, as a remote client.

use std::num::NonZeroU32;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use bytesize::ByteSize;
use clap::value_parser;
use covey::{Cache, Client};
use covey_load::{Load, Plan, Report};
use indicatif::{HumanCount, ProgressBar, ProgressStyle};
use serde_json::json;

use super::target::{Target, learn_max_value};
use super::terminal::tell;

/// How long entries outlive the run. They expire, so that a benchmark leaves nothing behind.
const AFTERLIFE: Duration = Duration::from_secs(3600);
const LONGEST: Duration = Duration::from_secs(24 * 3600);
const PERCENTILES: [(&str, f64); 5] =
    [("p50", 0.5), ("p90", 0.9), ("p99", 0.99), ("p99.9", 0.999), ("max", 1.0)];

/// Every key is written once before the clock starts. The entries expire an hour after the run.
#[derive(clap::Args)]
pub(crate) struct Args {
    /// How long to run
    #[arg(long, short, default_value = "10s", value_parser = duration)]
    duration: Duration,
    /// The percentage of calls that are puts; the others are gets
    #[arg(long, short, default_value_t = 0, value_parser = value_parser!(u8).range(..=100))]
    #[arg(value_name = "PERCENT")]
    writes: u8,
    /// How many keys to use
    #[arg(long, short, default_value_t = 100_000)]
    #[arg(value_parser = value_parser!(u32).range(1..=100_000_000))]
    keys: u32,
    /// Call some keys more than others, by Zipf's law: 0.99 is typical [default: all alike]
    #[arg(long, value_name = "EXPONENT", value_parser = exponent)]
    zipf: Option<f64>,
    /// The size of each value
    #[arg(long, short = 's', default_value = "100B", value_name = "SIZE")]
    value_size: ByteSize,
    /// The most calls under way at once
    #[arg(long, short, default_value_t = 64, value_name = "CALLS")]
    #[arg(value_parser = value_parser!(u32).range(1..=10_000))]
    in_flight: u32,
    /// Make this many calls a second, each timed from when it was due [default: flat out]
    #[arg(long, short, value_name = "CALLS")]
    rate: Option<NonZeroU32>,
    /// Keep near copies, if the cache allows them [default: every call goes to an owner]
    #[arg(long)]
    near: bool,
    /// The cache to write to
    #[arg(long, default_value = "bench")]
    cache: String,
    /// Print the results as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    target: Target,
}

fn duration(text: &str) -> Result<Duration> {
    let duration = crate::cli::duration::parse(text)?;
    ensure!(duration <= LONGEST, "it must be at most 24h");
    Ok(duration)
}

fn exponent(text: &str) -> Result<f64> {
    let exponent = text.parse()?;
    ensure!((0.0..=10.0).contains(&exponent), "it must be from 0 to 10");
    Ok(exponent)
}

pub(crate) async fn run(args: Args) -> Result<()> {
    let config = args.target.config()?;
    let client =
        if args.near { Client::connect(config).await? } else { Client::visit(config).await? };
    let report = measure(&args, &client).await;
    client.shutdown().await?;
    let report = report?;

    tell(if args.json { as_json(&report) } else { as_text(&report) } + "\n")?;
    match report.error {
        Some(cause) => bail!("{} calls failed, for example: {cause}", report.errors),
        None => Ok(()),
    }
}

async fn measure(args: &Args, client: &Client) -> Result<Report> {
    let cache = client.cache(&args.cache).attach()?;
    let (size, limit) = (args.value_size, ByteSize(learn_max_value(&client.raw()).await?));
    ensure!(size <= limit, "--value-size is {size}, and `cluster.max_value` allows {limit}");
    let load = Load {
        keys: args.keys,
        remote_only: false,
        zipf: args.zipf,
        value_size: args.value_size.as_u64().try_into()?,
        writes: args.writes,
        in_flight: args.in_flight,
        rate: args.rate,
        time_every: NonZeroU32::MIN,
    };
    let plan = Plan::new(Expiring { cache, ttl: args.duration + AFTERLIFE }, load)?;

    let filled = || (plan.progress(), format!("{} keys", HumanCount(plan.progress())));
    with_bar("Filling", args.keys.into(), filled, plan.fill())
        .await?
        .context("cannot write the keys")?;

    let start = Instant::now();
    let ran = || {
        let rate = plan.progress() as f64 / start.elapsed().as_secs_f64();
        (start.elapsed().as_millis() as u64, format!("{} calls/s", HumanCount(rate as u64)))
    };
    with_bar("Running", args.duration.as_millis() as u64, ran, plan.run(args.duration, 0)).await?
}

/// Draws a bar on a terminal's standard error until `work` ends.
async fn with_bar<T>(
    title: &'static str,
    length: u64,
    progress: impl Fn() -> (u64, String),
    work: impl Future<Output = T>,
) -> Result<T> {
    let style = ProgressStyle::with_template("{prefix} {bar:40.cyan/blue} {percent:>3}%  {msg}")?;
    let bar = ProgressBar::new(length).with_style(style).with_prefix(title);
    let mut work = std::pin::pin!(work);
    loop {
        if let Ok(result) = tokio::time::timeout(Duration::from_millis(100), &mut work).await {
            return Ok(result);
        }
        let (position, message) = progress();
        bar.set_position(position);
        bar.set_message(message);
    }
}

fn as_text(report: &Report) -> String {
    let latencies = PERCENTILES.iter().filter_map(|(name, share)| {
        report.latency(*share).map(|time| format!("{name} {time:.1?}"))
    });
    format!(
        "rate     {} calls/s\nlatency  {}\ncalls    {} in {:.1}s; {} misses, {} errors",
        HumanCount(report.rate() as u64),
        latencies.collect::<Vec<_>>().join("   "),
        HumanCount(report.calls),
        report.seconds,
        HumanCount(report.misses),
        HumanCount(report.errors),
    )
}

fn as_json(report: &Report) -> String {
    let micros = |share| report.latency(share).map(|time| time.as_nanos() as f64 / 1e3);
    let latencies = PERCENTILES.iter().map(|(name, share)| (*name, micros(*share)));
    let Report { seconds, calls, misses, errors, .. } = report;
    let json = json!({
        "rate": report.rate(),
        "latency_us": serde_json::Value::from_iter(latencies),
        "seconds": seconds,
        "calls": calls,
        "misses": misses,
        "errors": errors,
    });
    json.to_string()
}

struct Expiring {
    cache: Cache<String, String>,
    ttl: Duration,
}

impl covey_load::Target for Expiring {
    async fn get(&self, key: &String) -> Result<Option<usize>> {
        Ok(self.cache.get(key).await?.map(|value| value.len()))
    }

    async fn put(&self, key: &String, value: &String) -> Result<()> {
        Ok(self.cache.put_with_ttl(key, value, self.ttl).await?)
    }
}
