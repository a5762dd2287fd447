//! The rates as an SVG bar chart.

use crate::cases::{Entrant, System, Work};
use crate::figures::{Metric, Outcome};

const WIDTH: usize = 760;
const LINE: usize = 20;
/// Where bars start, and the length of each case's longest.
const LEFT: f64 = 210.0;
const LONGEST: f64 = 470.0;

const STYLE: &str = "
  text { font: 13px system-ui, sans-serif; fill: #1f2328 }
  .page { fill: #fff } .title { font-weight: 600 } .covey { fill: #0969da } .peer { fill: #afb8c1 }
  line { stroke: #1f2328 }
  @media (prefers-color-scheme: dark) {
    text { fill: #e6edf3 } line { stroke: #e6edf3 }
    .page { fill: #0d1117 } .covey { fill: #4493f8 } .peer { fill: #57606a }
  }
";

pub(crate) fn render(outcomes: &[Outcome]) -> String {
    let caption =
        "Calls a second: the median, and a line for the range. Each case has its own scale.";
    let mut marks = vec![format!(r#"<text x="12" y="{LINE}">{caption}</text>"#)];
    let mut y = LINE;
    for outcome in outcomes {
        let rates = outcome.spreads(Metric::Rate);
        let rates: Vec<_> = rates.filter(|(entrant, _)| !is_paced(entrant)).collect();
        let Some(most) = rates.iter().map(|(_, rate)| rate.most).reduce(f64::max) else { continue };
        y += LINE * 3 / 2;
        let title = outcome.case.title.replace('`', "");
        marks.push(format!(r#"<text class="title" x="12" y="{y}">{title}</text>"#));
        for (entrant, rate) in rates {
            y += LINE;
            let [least, median, most] =
                [rate.least, rate.median, rate.most].map(|rate| LEFT + rate / most * LONGEST);
            let covey = entrant.cluster.product.system() == System::Covey;
            let class = if covey { "covey" } else { "peer" };
            let (top, middle, length) = (y - 12, y - 5, median - LEFT);
            let (label, figure) = (&entrant.label, Metric::Rate.show(rate.median));
            marks.extend([
                format!(r#"<text x="{LEFT}" dx="-8" y="{y}" text-anchor="end">{label}</text>"#),
                format!(r#"<rect class="{class}" x="{LEFT}" y="{top}" width="{length:.1}" height="14"/>"#),
                format!(r#"<line x1="{least:.1}" x2="{most:.1}" y1="{middle}" y2="{middle}"/>"#),
                format!(r#"<text x="{most:.1}" dx="6" y="{y}">{figure}</text>"#),
            ]);
        }
    }
    let (height, marks) = (y + LINE, marks.join("\n"));
    format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" viewBox="0 0 {WIDTH} {height}">
<style>{STYLE}</style>
<rect class="page" width="100%" height="100%"/>
{marks}
</svg>
"#
    )
}

/// The rate of such work is given, and tells nothing.
fn is_paced(entrant: &Entrant) -> bool {
    matches!(entrant.work, Work::Calls(calls) if calls.load.rate.is_some())
}
