//! A sweep as CSV: a line for each row, with the median, least and most of every figure.

use super::results::{FIGURES, Findings, POWER_CUT_FIGURES, Row};
use super::setting::limit_text;
use crate::report::markup::csv_text;

const TITLES: &str = "label,acks,flush_messages,flush_ms,replicas,partitions,record_size,\
                      batch_records,rate,broker_settings,power_cut_loses,lost_broker_loses,flags,runs";

pub(super) fn table(findings: &Findings) -> String {
    let mut figures = FIGURES.to_vec();
    figures.extend(
        POWER_CUT_FIGURES
            .iter()
            .filter(|_| findings.has_power_cuts()),
    );
    let titles = figures
        .iter()
        .map(|name| format!(",{name},{name}_min,{name}_max"));
    let mut text = format!("{TITLES}{}\r\n", String::from_iter(titles));
    let labels = findings.labels();
    for row in &findings.rows {
        text += &format!(
            "{},{}\r\n",
            csv_text(&labels.of(&row.setting)),
            fields(row, &figures).join(",")
        );
    }
    text
}

fn fields(row: &Row, figures: &[&str]) -> Vec<String> {
    let setting = &row.setting;
    let broker = setting
        .broker
        .iter()
        .map(|(key, value)| format!("{key}={value}"));
    let mut fields = vec![
        setting.acks.to_string(),
        setting.flush_messages.map(limit_text).unwrap_or_default(),
        setting.flush_ms.map(limit_text).unwrap_or_default(),
        setting.replicas.to_string(),
        setting.partitions.to_string(),
        setting.record_size.to_string(),
        setting.batch_records.to_string(),
        setting
            .rate
            .map_or("top".to_owned(), |rate| rate.to_string()),
        csv_text(&Vec::from_iter(broker).join(" ")),
        csv_text(&row.can_lose.power_cut),
        csv_text(&row.can_lose.broker_lost),
        csv_text(&row.flag_list()),
        row.runs.len().to_string(),
    ];
    fields.extend(figures.iter().map(|name| match row.summary.get(*name) {
        Some(spread) => format!("{:.3},{:.3},{:.3}", spread.median, spread.min, spread.max),
        None => ",,".to_owned(),
    }));
    fields
}
