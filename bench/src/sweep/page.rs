//! A sweep as one HTML page, which has no script and loads nothing.

use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::results::{Findings, LOST, RATE, Row};
use super::setting::Labels;
use super::text::Table;
use crate::measure::Moment;
use crate::report::markup::document;
use crate::report::plot::{Axis, Plot, Scale, Series, colour};
use crate::report::table::{number, printable};
use crate::workload::Acks;

const STYLE: PreEscaped<&str> = PreEscaped(include_str!("page.css"));
const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'";

const MILLISECONDS: Axis = Axis::new("ms", Scale::Logarithmic);
const SECONDS: Axis = Axis::new("seconds", Scale::Linear);

type Points = Vec<(f64, f64)>;

pub(super) fn html(findings: &Findings) -> String {
    document(html! {
        (DOCTYPE)
        html lang="en" {
            meta charset="utf-8";
            meta http-equiv="Content-Security-Policy" content=(POLICY);
            meta name="viewport" content="width=device-width, initial-scale=1";
            title { "Penstock sweep" }
            style { (STYLE) }
            h1 { "What each setting costs, and can lose" }
            @for line in findings.heading() { p { (line) } }
            p { (findings.origin.started) ": " code { (findings.origin.command) } }
            @for remark in findings.failures.iter().chain(&findings.warnings) {
                p class="warning" { (remark) }
            }
            @if let Some(lines) = findings.advice() {
                h2 { "Recommendation" }
                pre { @for line in lines { (printable(&line)) "\n" } }
            }
            (heat_maps(findings))
            @if findings.has_power_cuts() { (loss_charts(findings)) }
            (charts(findings))
            @for table in findings.tables() { (plain_table(&table)) }
        }
    })
}

/// Each value once, in the order in which they first come.
fn distinct<T: PartialEq>(values: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut found = Vec::new();
    for value in values {
        if !found.contains(&value) {
            found.push(value);
        }
    }
    found
}

fn rates(findings: &Findings) -> Vec<Option<u64>> {
    distinct(findings.rows.iter().map(|row| row.setting.rate))
}

fn rows_at(findings: &Findings, rate: Option<u64>) -> Vec<&Row> {
    Vec::from_iter(findings.rows.iter().filter(|row| row.setting.rate == rate))
}

fn heat_maps(findings: &Findings) -> Markup {
    html! {
        h2 { "Policy heat map" }
        p {
            "Darker is worse. With acks=0, latency ends at the consumer. "
            "An asterisk marks a row that has a flag."
        }
        div class="side-by-side" {
            @for rate in rates(findings) { (heat_map(&rows_at(findings, rate), rate)) }
        }
    }
}

/// Of the p99 at a given rate, or of the top rate.
fn heat_map(rows: &[&Row], rate: Option<u64>) -> Markup {
    let labels = Labels::among(rows.iter().map(|row| &row.setting));
    let line = |row: &Row| {
        format!(
            "{} {}",
            labels.without(&row.setting, &["acks", "policy"]),
            row.setting.policy()
        )
    };
    let (caption, sign) = match rate {
        Some(rate) => (
            format!("p99 in ms at {} records a second", number(rate as f64)),
            1.0,
        ),
        None => ("Top records a second".to_owned(), -1.0),
    };
    let value = |row: &Row| {
        Some(
            if rate.is_some() {
                row.p99_ms()?
            } else {
                *row.summary.get(RATE)?
            }
            .median,
        )
    };
    let badness = |value: f64| sign * value.max(1e-3).ln();
    let all = rows.iter().filter_map(|row| value(row)).map(badness);
    let best = all.clone().fold(f64::INFINITY, f64::min);
    // Less than a factor of two never spans the whole range of shades.
    let range = (all.fold(best, f64::max) - best).max(2f64.ln());
    let levels = distinct(rows.iter().map(|row| row.setting.acks));
    let cell = |name: &str, acks: Acks| {
        let row = rows
            .iter()
            .find(|row| row.setting.acks == acks && line(row) == name)?;
        let value = value(row)?;
        let lightness = 97.0 - 42.0 * (badness(value) - best) / range;
        Some(html! {
            td style=(format!("background:hsl(24 90% {lightness:.0}%)"))
                title={ "A power cut loses: " (row.can_lose.power_cut) } {
                (number(value))
                @if !row.flags.is_empty() { "*" }
            }
        })
    };
    html! {
        table class="heat" {
            caption { (caption) }
            tr { th {} @for acks in &levels { th { "acks=" (acks) } } }
            @for name in distinct(rows.iter().map(|row| line(row))) {
                tr {
                    th class="text" { (name.trim()) }
                    @for &acks in &levels {
                        @if let Some(cell) = cell(&name, acks) { (cell) } @else { td {} }
                    }
                }
            }
        }
    }
}

/// The one point whose x is the median of `figure` and whose y is that of the p99.
fn p99_against(figure: &str, row: &Row) -> Points {
    let both = row.summary.get(figure).zip(row.p99_ms());
    Vec::from_iter(both.map(|(x, p99)| (x.median, p99.median)))
}

/// One for each rate, since both figures depend on it.
fn loss_charts(findings: &Findings) -> Markup {
    let lost = Axis::new("records really lost", Scale::Count);
    let point = |row: &Row| p99_against(LOST, row);
    html! {
        h2 { "Latency against loss" }
        @for rate in rates(findings) {
            p {
                "The p99, and what was gone after every broker lost power, at "
                (rate_text(rate)) "."
            }
            (panels(&rows_at(findings, rate), &["acks"], lost, MILLISECONDS, point))
        }
    }
}

fn rate_text(rate: Option<u64>) -> String {
    rate.map_or("the top rate".to_owned(), |rate| {
        number(rate as f64) + " records a second"
    })
}

fn charts(findings: &Findings) -> Markup {
    let all = Vec::from_iter(&findings.rows);
    let (paced, top): (Vec<&Row>, Vec<&Row>) =
        all.iter().partition(|row| row.setting.rate.is_some());
    let (timed, busy) = match (paced.is_empty(), top.is_empty()) {
        (false, false) => (&paced, &top),
        _ => (&all, &all),
    };
    let curve = |row: &Row| row.curve.clone();
    let point = |row: &Row| p99_against(RATE, row);
    let over_time = |row: &Row, y: fn(&Moment) -> f64| {
        row.timeline
            .iter()
            .map(|moment| (moment.at_s, y(moment)))
            .collect()
    };
    let worst = |row: &Row| over_time(row, |moment| moment.max_latency_us as f64 / 1e3);
    let rate = |row: &Row| over_time(row, |moment| moment.records_per_s);
    let per_second = |scale| Axis::new("records a second", scale);
    let rates =
        |rows: &[&Row]| distinct(rows.iter().map(|row| rate_text(row.setting.rate))).join(" and ");
    let percentile = Axis::new("percentile", Scale::Percentile);
    html! {
        h2 { "Percentiles" }
        p { "All runs together, at " (rates(timed)) "." }
        (panels(timed, &["acks"], percentile, MILLISECONDS, curve))
        h2 { "Latency against throughput" }
        p { "The p99 at each rate that was offered." }
        (panels(&all, &["acks", "rate"], per_second(Scale::Logarithmic), MILLISECONDS, point))
        h2 { "Time line" }
        p {
            "The worst latency of the records due at each moment of the last run, at "
            (rates(timed)) "."
        }
        (panels(timed, &["acks"], SECONDS, MILLISECONDS, worst))
        p { "Throughput during the last run, at " (rates(busy)) "." }
        (panels(busy, &["acks"], SECONDS, per_second(Scale::Linear), rate))
    }
}

/// A plot for each ack level, on the same scales. Rows that differ only in `joined` make one line.
fn panels(
    rows: &[&Row],
    joined: &[&str],
    x: Axis,
    y: Axis,
    points: impl Fn(&Row) -> Points,
) -> Markup {
    let labels = Labels::among(rows.iter().map(|row| &row.setting));
    let name = |row: &Row| match labels.without(&row.setting, joined) {
        name if name.is_empty() => row.setting.policy(),
        name => name,
    };
    let names = distinct(rows.iter().map(|row| name(row)));
    let plot = Plot::around(x, y, rows.iter().flat_map(|row| points(row)));
    let panel = |acks: Acks| {
        let series = names.iter().map(|wanted| {
            let own = rows
                .iter()
                .filter(|row| row.setting.acks == acks && name(row) == *wanted);
            Series {
                name: wanted,
                points: own.flat_map(|row| points(row)).collect(),
            }
        });
        let end = if acks == Acks::None {
            ", at the consumer"
        } else {
            ""
        };
        plot.draw(&format!("acks={acks}{end}"), series)
    };
    html! {
        div class="side-by-side" {
            @for acks in distinct(rows.iter().map(|row| row.setting.acks)) { (panel(acks)) }
        }
        ul class="legend" {
            @for (index, name) in names.iter().enumerate() {
                li { i style={ "background:" (colour(index)) } {} (name) }
            }
        }
    }
}

fn plain_table(table: &Table) -> Markup {
    let class = |column| table.is_text(column).then_some("text");
    html! {
        h2 { (table.title) }
        div class="wide" {
            table {
                @if let Some(first) = table.rows.first() {
                    tr {
                        @for (column, (title, _)) in first.iter().enumerate() {
                            th class=[class(column)] { (title) }
                        }
                    }
                }
                @for row in &table.rows {
                    tr {
                        @for (column, (_, text)) in row.iter().enumerate() {
                            td class=[class(column)] { (text) }
                        }
                    }
                }
            }
        }
    }
}
