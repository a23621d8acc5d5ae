//! One SVG chart of the p99 against the offered rate, for both brokers' defaults.
//!
//! It has a panel for each number of partitions, and takes its points from `tail` and `curve`. It
//! paints its own background, so it is legible even where a page's theme is not the system's.

use maud::{Markup, html};

use super::comparison::Comparison;
use super::defaults::{ACHIEVED, OFFERED, P99};
use super::figure::Figure;
use super::side::Side;
use crate::report::RATE_TOLERANCE;
use crate::report::plot::{self, Axis, Plot, Scale, Series, chart, colour};
use crate::report::table::whole;

const PARTITIONS: [u32; 2] = [4, 64];
const SIDES: [Side; 2] = [Side::Penstock, Side::Kafka];
const MARGIN: f64 = 16.0;
const PANELS_TOP: f64 = 64.0;
const LINE_HEIGHT: f64 = 16.0;

/// The grid's lines are the only paths.
const STYLE: &str = "@media (prefers-color-scheme: dark) { \
    .page { fill: #0d1117 } text { fill: #d1d7e0 } path { stroke: #30363d } }";

/// One broker at one offered rate.
struct Point<'a> {
    side: Side,
    partitions: u32,
    offered: f64,
    p99_ms: f64,
    kept_up: bool,
    figure: &'a Figure,
}

fn median(figure: &Figure, side: Side) -> Option<f64> {
    let runs = match side {
        Side::Penstock => figure.penstock,
        Side::Kafka => figure.kafka,
    };
    runs.map(|runs| runs.median)
}

fn point<'a>(comparison: &Comparison, figure: &'a Figure, side: Side) -> Option<Point<'a>> {
    let is_drawn = figure.name == P99 && matches!(&*figure.workload, "tail" | "curve");
    let is_panel = |count: &u32| is_drawn && figure.shape.starts_with(&format!("16k-{count}p-"));
    let partitions = PARTITIONS.into_iter().find(is_panel)?;
    let beside = |name| {
        let is_it = |other: &&Figure| other.name == name && other.label() == figure.label();
        median(comparison.figures.iter().find(is_it)?, side)
    };
    let offered = beside(OFFERED)?;
    Some(Point {
        side,
        partitions,
        offered,
        p99_ms: median(figure, side)?,
        kept_up: beside(ACHIEVED)? >= offered * RATE_TOLERANCE,
        figure,
    })
}

/// How the points were measured, and what a reader would otherwise misread.
fn captions(comparison: &Comparison, points: &[Point<'_>]) -> Vec<String> {
    let mut lines = vec![format!(
        "One broker, 1 KiB records, acks=all. Medians of {} runs of {} s.",
        comparison.repeats, comparison.duration_s
    )];
    for side in SIDES {
        for partitions in PARTITIONS {
            let behind = (points.iter())
                .filter(|point| point.side == side && point.partitions == partitions)
                .filter(|point| !point.kept_up);
            let rates = Vec::from_iter(behind.map(|point| whole(point.offered))).join(", ");
            if !rates.is_empty() {
                lines.push(format!(
                    "On {partitions} partitions {side} fell behind at {rates} MB/s, where the p99 grows with a run's length."
                ));
            }
        }
    }
    let mut figures = points.iter().map(|point| point.figure);
    if let Some(figure) = figures.find(|figure| !figure.unfit.is_empty()) {
        lines.push(format!("Not fit to publish: {}.", figure.unfit.join("; ")));
    }
    lines
}

fn legend(comparison: &Comparison) -> Markup {
    let kafka = comparison.kafka_version.as_deref();
    let names = ["Penstock, which syncs before every acknowledgement".to_owned()]
        .into_iter()
        .chain(kafka.map(|version| format!("Apache Kafka {version}, which doesn't")));
    html! {
        @for (index, name) in names.enumerate() {
            g transform={ "translate(" (panel_left(index)) " 48)" } {
                rect y="-6" width="22" height="4" fill=(colour(index)) {}
                text x="28" { (name) }
            }
        }
    }
}

fn panel_left(index: usize) -> f64 {
    MARGIN + plot::WIDTH * index as f64
}

/// `None` if no such latency was measured.
pub(super) fn latency_by_rate(comparison: &Comparison) -> Option<String> {
    let both = |figure| SIDES.map(|side| point(comparison, figure, side));
    let points = Vec::from_iter(comparison.figures.iter().flat_map(both).flatten());
    if points.is_empty() {
        return None;
    }
    let place = |point: &Point<'_>| (point.offered, point.p99_ms);
    let plot = Plot::around(
        Axis::new("Offered rate, MB a second", Scale::Linear),
        Axis::new("p99, ms", Scale::Logarithmic),
        points.iter().map(place),
    );
    let names = SIDES.map(|side| side.to_string());
    let panel = |partitions: u32| {
        let series = SIDES.iter().zip(&names).map(|(&side, name)| {
            let is_own = |point: &&Point<'_>| point.side == side && point.partitions == partitions;
            let points = points.iter().filter(is_own).map(place).collect();
            Series { name, points }
        });
        plot.draw(&format!("{partitions} partitions"), series)
    };
    let has_points = |count: &u32| points.iter().any(|point| point.partitions == *count);
    let captions = captions(comparison, &points);
    let caption_y = |index: usize| PANELS_TOP + plot::HEIGHT + LINE_HEIGHT * (index + 1) as f64;
    let content = html! {
        style { (STYLE) }
        (legend(comparison))
        @for (index, partitions) in PARTITIONS.into_iter().filter(has_points).enumerate() {
            svg x=(panel_left(index)) y=(PANELS_TOP) width=(plot::WIDTH) height=(plot::HEIGHT) {
                (panel(partitions))
            }
        }
        @for (index, caption) in captions.iter().enumerate() {
            text x=(MARGIN) y=(caption_y(index)) font-size="11" { (caption) }
        }
    };
    let title = "Produce latency with default settings and 16 KiB batches";
    let width = 2.0 * (MARGIN + plot::WIDTH);
    Some(chart(title, width, caption_y(captions.len()), content))
}

#[cfg(test)]
mod tests {
    use super::super::catalog;
    use super::super::comparison::tests::comparison;
    use super::super::conditions::Basis;
    use super::*;

    /// The points of each line, in the order in which they are drawn.
    fn lines(svg: &str) -> Vec<Vec<[f64; 2]>> {
        let point = |text: &str| {
            let (x, y) = text.split_once(',').unwrap();
            [x, y].map(|number| number.parse().unwrap())
        };
        let lines = svg.split("<polyline points=\"").skip(1);
        let lines = lines.map(|rest| rest.split_once('"').unwrap().0);
        Vec::from_iter(lines.map(|line| line.split_whitespace().map(point).collect()))
    }

    #[test]
    fn each_broker_has_a_line_through_the_16_kib_shapes_of_tail_and_curve() {
        let mut results = comparison("small", 1, 1.0);
        assert_eq!(latency_by_rate(&results), None);
        results.kafka_version = Some("<4>".to_owned());
        let choices = ["tail", "curve/4p", "slow-disk/25%"].map(str::to_owned);
        for job in catalog::chosen(&choices).unwrap() {
            let offered = 3.0 * f64::from(job.shape.percent_of_disk.unwrap());
            for (side, p99, most) in [(Side::Penstock, offered, 170.0), (Side::Kafka, 2.0, 900.0)] {
                let samples = [
                    (P99, p99),
                    (OFFERED, offered),
                    (ACHIEVED, offered.min(most)),
                ];
                let samples = samples.map(|(name, value)| (name, value, None));
                results.add(job, side, &samples, &Basis::default());
            }
        }
        let saved = serde_json::to_string(&results).unwrap();
        let svg = latency_by_rate(&serde_json::from_str(&saved).unwrap()).unwrap();
        let lines = lines(&svg);
        assert_eq!(Vec::from_iter(lines.iter().map(Vec::len)), [5, 5, 2, 2]);
        assert!(lines[0].is_sorted_by(|a, b| a[0] < b[0] && a[1] > b[1]));
        assert!(lines[1].is_sorted_by(|a, b| a[0] < b[0] && a[1] == b[1]));
        assert!(svg.contains("On 4 partitions Penstock fell behind at 210 MB/s"));
        assert_eq!(svg.matches("fell behind").count(), 1);
        assert!(svg.contains("Not fit to publish: 1 of 5") && svg.contains("Kafka &lt;4&gt;"));
    }
}
