//! The results as Markdown.

use crate::cases::operations::INTERFACES;
use crate::cases::{Goal, Work};
use crate::figures::Metric::{
    self, Busy, Bytes, Cpu, ExactLruHits, Hits, LfuHits, LruHits, MokaHits, NetCpu, P50, P99, Rate,
    Resident, Seconds,
};
use crate::figures::{Outcome, Spread};

pub(crate) fn render(outcomes: &[Outcome], conditions: &str) -> String {
    let is_pass = |outcome: &&Outcome| matches!(outcome.case.entrants[0].work, Work::Pass(_));
    let (passes, rest): (Vec<_>, Vec<_>) = outcomes.iter().partition(is_pass);
    let tables = [
        table("Case | Of | Calls a second (range) | p50 | p99 (range) | CPU a call", &rest, calls),
        table(&format!("Calls a second (p50) | {}", INTERFACES.join(" | ")), &passes, interfaces),
        table("Case | Of | Figure | Median (range)", &rest, others),
        table("Case | Figure | Target | Measured | Met", &rest, goals),
    ];
    tables.into_iter().flatten().fold(conditions.into(), |all, table| all + "\n\n" + &table)
}

/// `None` if there are no rows. Each case's title stands in its first row only.
fn table(head: &str, outcomes: &[&Outcome], rows: fn(&Outcome) -> Vec<String>) -> Option<String> {
    let mut lines = vec![format!("| {head} |"), "|---".repeat(head.split('|').count()) + "|"];
    for outcome in outcomes {
        let mut title = Some(outcome.case.title.as_str());
        let rows = rows(outcome).into_iter();
        lines.extend(rows.map(|row| format!("| {} | {row} |", title.take().unwrap_or_default())));
    }
    (lines.len() > 2).then(|| lines.join("\n"))
}

fn with_range(metric: Metric, spread: Spread) -> String {
    let [least, median, most] = [spread.least, spread.median, spread.most].map(|v| metric.show(v));
    if least == most { median } else { format!("{median} ({least} to {most})") }
}

fn calls(outcome: &Outcome) -> Vec<String> {
    let entrants = outcome.case.entrants.iter().zip(&outcome.results);
    let rows = entrants.filter_map(|(entrant, turns)| {
        let Ok(turns) = turns else { return Some(format!("{} | failed | | |", entrant.label)) };
        Spread::of(turns, P50).or(Spread::of(turns, Rate))?;
        let cells = [Rate, P50, P99, Cpu].map(|metric| match Spread::of(turns, metric) {
            Some(spread) if matches!(metric, Rate | P99) => with_range(metric, spread),
            Some(spread) => metric.show(spread.median),
            None => String::new(),
        });
        let net = Spread::of(turns, NetCpu)
            .map(|net| format!(" ({} less idle)", NetCpu.show(net.median)));
        Some(format!("{} | {}{}", entrant.label, cells.join(" | "), net.unwrap_or_default()))
    });
    rows.collect()
}

fn interfaces(outcome: &Outcome) -> Vec<String> {
    let cell = |interface| {
        let at = outcome.case.entrants.iter().position(|entrant| entrant.label == interface)?;
        let Ok(turns) = &outcome.results[at] else { return Some("failed".into()) };
        let show = |metric| Spread::of(turns, metric).map(|spread| metric.show(spread.median));
        Some(format!("{} ({})", show(Rate)?, show(P50)?))
    };
    vec![INTERFACES.map(|interface| cell(interface).unwrap_or_default()).join(" | ")]
}

fn others(outcome: &Outcome) -> Vec<String> {
    let rows = [Bytes, Seconds, Resident, Busy, Hits, MokaHits, ExactLruHits, LruHits, LfuHits]
        .into_iter()
        .flat_map(|metric| {
            outcome.spreads(metric).map(move |(entrant, spread)| {
                format!("{} | {} | {}", entrant.label, metric.name(), with_range(metric, spread))
            })
        });
    rows.collect()
}

fn goals(outcome: &Outcome) -> Vec<String> {
    outcome.case.goals.iter().filter_map(|goal| verdict(outcome, goal)).collect()
}

/// `None` if a figure that the goal needs was not measured.
fn verdict(outcome: &Outcome, Goal { of, metric, bound, against }: &Goal) -> Option<String> {
    let median = |label: &String| {
        let found = outcome.spreads(*metric).find(|(entrant, _)| entrant.label == *label);
        found.map(|(_, spread)| spread.median)
    };
    let own = median(of)?;
    let (value, target, measured) = match against {
        None => (own, metric.show(*bound), metric.show(own)),
        Some(other) => {
            let ratio = own / median(other)?;
            (ratio, format!("{bound}× {other}"), format!("{ratio:.2}×"))
        }
    };
    let (side, met) = match metric {
        Rate => ("at least", value >= *bound),
        _ => ("at most", value <= *bound),
    };
    let met = if met { "yes" } else { "**no**" };
    Some(format!("{} | {side} {target} | {measured} | {met}", metric.name()))
}
