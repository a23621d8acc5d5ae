//! A sweep as one HTML page, which has no script and loads nothing.
//!
//! Every text that came from a user, a broker or a file goes through [`escaped`].

use super::results::{Findings, LOST, RATE, Row};
use super::setting::Labels;
use super::text::{Table, is_text};
use crate::measure::Moment;
use crate::report::markup::escaped;
use crate::report::plot::{Axis, Plot, Scale, Series, colour};
use crate::report::table::number;
use crate::workload::Acks;

const HEAD: &str = concat!(
    r#"<!doctype html><html lang="en"><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Penstock sweep</title><style>"#,
    include_str!("page.css"),
    "</style><h1>What each setting costs, and can lose</h1>\n"
);

const MILLISECONDS: Axis = Axis("ms", Scale::Logarithmic);
const SECONDS: Axis = Axis("seconds", Scale::Linear);

type Points = Vec<(f64, f64)>;

pub(super) fn html(findings: &Findings) -> String {
    let mut page = HEAD.to_owned();
    for line in findings.heading() {
        page += &format!("<p>{}</p>\n", escaped(&line));
    }
    let origin = &findings.origin;
    page += &format!(
        "<p>{}: <code>{}</code></p>\n",
        escaped(&origin.started),
        escaped(&origin.command)
    );
    for remark in findings.failures.iter().chain(&findings.warnings) {
        page += &format!("<p class=\"warning\">{}</p>\n", escaped(remark));
    }
    if let Some(lines) = findings.advice() {
        let lines = Vec::from_iter(lines.iter().map(|line| escaped(line)));
        page += &format!("<h2>Recommendation</h2><pre>{}</pre>\n", lines.join("\n"));
    }
    page += &heat_maps(findings);
    page += &loss_chart(findings);
    page += &charts(findings);
    for (title, table) in ["Speed", "Cost and loss"].iter().zip(findings.tables()) {
        page += &format!("<h2>{title}</h2>{}", plain_table(&table));
    }
    page + "</html>\n"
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

fn heat_maps(findings: &Findings) -> String {
    let mut html =
        "<h2>Policy heat map</h2><p>Darker is worse. With acks=0, latency ends at the consumer. \
                    An asterisk marks a row that has a flag.</p><div class=\"side-by-side\">"
            .to_owned();
    for rate in distinct(findings.rows.iter().map(|row| row.setting.rate)) {
        let rows = Vec::from_iter(findings.rows.iter().filter(|row| row.setting.rate == rate));
        html += &heat_map(&rows, rate);
    }
    html + "</div>\n"
}

/// Of the p99 at a given rate, or of the top rate.
fn heat_map(rows: &[&Row], rate: Option<u64>) -> String {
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
    let mut html = format!("<table class=\"heat\"><caption>{caption}</caption><tr><th></th>");
    html.extend(levels.iter().map(|acks| format!("<th>acks={acks}</th>")));
    for name in distinct(rows.iter().map(|row| line(row))) {
        html += &format!(
            "</tr>\n<tr><th class=\"text\">{}</th>",
            escaped(name.trim())
        );
        for &acks in &levels {
            let row = rows
                .iter()
                .find(|row| row.setting.acks == acks && line(row) == name);
            html += &match row.and_then(|row| Some((row, value(row)?))) {
                Some((row, value)) => format!(
                    "<td style=\"background:hsl(24 90% {:.0}%)\" title=\"A power cut loses: {}\">{}{}</td>",
                    97.0 - 42.0 * (badness(value) - best) / range,
                    escaped(&row.can_lose.power_cut),
                    number(value),
                    if row.flags.is_empty() { "" } else { "*" }
                ),
                None => "<td></td>".to_owned(),
            };
        }
    }
    html + "</tr></table>\n"
}

/// One for each rate, since both figures depend on it.
fn loss_chart(findings: &Findings) -> String {
    if !findings.has_power_cuts() {
        return String::new();
    }
    let point = |row: &Row| {
        let both = row.summary.get(LOST).zip(row.p99_ms());
        Vec::from_iter(both.map(|(lost, p99)| (lost.median, p99.median)))
    };
    let axes = (Axis("records really lost", Scale::Count), MILLISECONDS);
    let mut html = "<h2>Latency against loss</h2>".to_owned();
    for rate in distinct(findings.rows.iter().map(|row| row.setting.rate)) {
        let rows = Vec::from_iter(findings.rows.iter().filter(|row| row.setting.rate == rate));
        html += &format!(
            "<p>The p99, and what was gone after every broker lost power, at {}.</p>{}",
            rate_text(rate),
            panels(&rows, &["acks"], axes, point)
        );
    }
    html
}

fn rate_text(rate: Option<u64>) -> String {
    rate.map_or("the top rate".to_owned(), |rate| {
        number(rate as f64) + " records a second"
    })
}

fn charts(findings: &Findings) -> String {
    let all = Vec::from_iter(&findings.rows);
    let (paced, top): (Vec<&Row>, Vec<&Row>) =
        all.iter().partition(|row| row.setting.rate.is_some());
    let (timed, busy) = match (paced.is_empty(), top.is_empty()) {
        (false, false) => (&paced, &top),
        _ => (&all, &all),
    };
    let curve = |row: &Row| row.curve.clone();
    let point = |row: &Row| {
        let both = row.summary.get(RATE).zip(row.p99_ms());
        Vec::from_iter(both.map(|(rate, p99)| (rate.median, p99.median)))
    };
    let over_time = |row: &Row, y: fn(&Moment) -> f64| {
        row.timeline
            .iter()
            .map(|moment| (moment.at_s, y(moment)))
            .collect()
    };
    let worst = |row: &Row| over_time(row, |moment| moment.max_latency_us as f64 / 1e3);
    let rate = |row: &Row| over_time(row, |moment| moment.records_per_s);
    let per_second = |scale| Axis("records a second", scale);
    let rates =
        |rows: &[&Row]| distinct(rows.iter().map(|row| rate_text(row.setting.rate))).join(" and ");
    [
        format!("<h2>Percentiles</h2><p>All runs together, at {}.</p>", rates(timed)),
        panels(timed, &["acks"], (Axis("percentile", Scale::Percentile), MILLISECONDS), curve),
        "<h2>Latency against throughput</h2><p>The p99 at each rate that was offered.</p>".to_owned(),
        panels(&all, &["acks", "rate"], (per_second(Scale::Logarithmic), MILLISECONDS), point),
        format!("<h2>Time line</h2><p>The worst latency of the records due at each moment of the last run, at {}.</p>", rates(timed)),
        panels(timed, &["acks"], (SECONDS, MILLISECONDS), worst),
        format!("<p>Throughput during the last run, at {}.</p>", rates(busy)),
        panels(busy, &["acks"], (SECONDS, per_second(Scale::Linear)), rate),
    ]
    .concat()
}

/// A plot for each ack level, on the same scales. Rows that differ only in `joined` make one line.
fn panels(
    rows: &[&Row],
    joined: &[&str],
    axes: (Axis, Axis),
    points: impl Fn(&Row) -> Points,
) -> String {
    let labels = Labels::among(rows.iter().map(|row| &row.setting));
    let name = |row: &Row| match labels.without(&row.setting, joined) {
        name if name.is_empty() => row.setting.policy(),
        name => name,
    };
    let names = distinct(rows.iter().map(|row| name(row)));
    let plot = Plot::around(axes, rows.iter().flat_map(|row| points(row)));
    let mut html = "<div class=\"side-by-side\">".to_owned();
    for acks in distinct(rows.iter().map(|row| row.setting.acks)) {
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
        html += &plot.draw(&format!("acks={acks}{end}"), series);
    }
    html += "</div><ul class=\"legend\">";
    for (index, name) in names.iter().enumerate() {
        html += &format!(
            "<li><i style=\"background:{}\"></i>{}</li>",
            colour(index),
            escaped(name)
        );
    }
    html + "</ul>\n"
}

fn plain_table(table: &Table) -> String {
    let line = |tag: &str, texts: Vec<&str>| {
        let cells = texts.into_iter().enumerate().map(|(column, text)| {
            let class = if is_text(column, table) {
                " class=\"text\""
            } else {
                ""
            };
            format!("<{tag}{class}>{}</{tag}>", escaped(text))
        });
        format!("<tr>{}</tr>\n", String::from_iter(cells))
    };
    let titles = table
        .0
        .iter()
        .take(1)
        .map(|cells| line("th", cells.iter().map(|cell| cell.0).collect()));
    let rows = table
        .0
        .iter()
        .map(|cells| line("td", cells.iter().map(|cell| &*cell.1).collect()));
    format!(
        "<div class=\"wide\"><table>{}</table></div>\n",
        String::from_iter(titles.chain(rows))
    )
}
