//! One SVG chart of the ratios to Kafka that have a target.
//!
//! A figure of which less is better is inverted, so that a longer bar is always better. The scale
//! is logarithmic and bars start at 1×, so one that points left is a figure on which Kafka wins.

use super::figures::{Comparison, Figure};
use super::target::Target;
use crate::report::markup::escaped;
use crate::report::table::number;

const WIDTH: f64 = 900.0;
const PLOT: (f64, f64) = (404.0, 736.0);
const TOP: f64 = 64.0;
const ROW: f64 = 30.0;

/// How many times better than Kafka a figure is, and should be.
fn advantage(figure: &Figure) -> Option<(&Figure, f64, f64)> {
    let ratio = figure.ratio.filter(|ratio| *ratio > 0.0)?;
    match figure.target? {
        Target::RatioAtLeast(bound) | Target::RatioOrDiskRate { ratio: bound, .. } => {
            Some((figure, ratio, bound))
        }
        Target::RatioAtMost(bound) | Target::RatioOrDurableWrites { ratio: bound, .. } => {
            Some((figure, ratio.recip(), bound.recip()))
        }
        Target::AtLeast(_) | Target::AtMost(_) => None,
    }
}

/// `None` without such a ratio.
pub(super) fn ratios(comparison: &Comparison) -> Option<String> {
    let version = escaped(comparison.kafka_version.as_deref()?);
    let bars = Vec::from_iter(comparison.figures.iter().filter_map(advantage));
    let powers = bars
        .iter()
        .flat_map(|bar| [bar.1, bar.2])
        .map(|times| times.log2().clamp(-20.0, 20.0));
    let least = powers.clone().reduce(f64::min)?.min(0.0).floor();
    let most = powers.fold(1.0, f64::max).ceil();
    let x = |times: f64| PLOT.0 + (times.log2() - least) / (most - least) * (PLOT.1 - PLOT.0);
    let bottom = TOP + ROW * bars.len() as f64;
    let height = bottom + 32.0;
    let mut svg = format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" width="{WIDTH}" font-family="sans-serif" font-size="13" fill="#1f2328" role="img">
<rect width="100%" height="100%" rx="6" fill="#fff"/>
<text x="16" y="26" font-size="16" font-weight="bold">How many times better than Apache Kafka {version}</text>
<text x="16" y="46" fill="#59636e">Ratios of medians. A black mark is the target ratio, and Kafka wins where a bar points left. † is not fit to publish.</text>
"##
    );
    let step = ((most - least) / 8.0).ceil() as i32;
    for power in (least as i32..=most as i32).filter(|power| power % step == 0) {
        let (x, y) = (x(2f64.powi(power)), bottom + 18.0);
        let label = if power < 0 {
            format!("1/{}", 1 << -power)
        } else {
            format!("{}×", 1 << power)
        };
        let stroke = if power == 0 { "#59636e" } else { "#e1e4e8" };
        svg += &format!(
            r##"<path d="M{x:.1} {TOP}V{bottom}" stroke="{stroke}"/><text x="{x:.1}" y="{y}" text-anchor="middle" fill="#59636e">{label}</text>
"##
        );
    }
    for (row, (figure, times, target)) in bars.into_iter().enumerate() {
        let y = TOP + ROW * (row as f64 + 0.5);
        let (colour, verdict) = match figure.met {
            Some(true) => ("#1f6feb", "met"),
            _ => ("#d9822b", "missed"),
        };
        let (workload, name) = (escaped(&figure.label()), escaped(&figure.name));
        let unfit = if figure.unfit.is_empty() { "" } else { " †" };
        let (start, end, mark, right) = (x(1.0), x(times), x(target), PLOT.1 + 24.0);
        svg += &format!(
            r##"<g transform="translate(0 {y})"><text x="16" y="4" font-weight="bold">{workload}</text><text x="190" y="4">{name}</text><path d="M{start:.1} 0H{end:.1}" stroke="{colour}" stroke-width="16"/><path d="M{mark:.1} -12v24" stroke="#1f2328" stroke-width="2.5"/><text x="{right}" y="4"><tspan font-weight="bold">{}×</tspan>, {verdict}{unfit}</text></g>
"##,
            number(times)
        );
    }
    Some(svg + "</svg>\n")
}
