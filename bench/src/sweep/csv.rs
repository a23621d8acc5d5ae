//! A sweep as CSV: a line for each row, with the median, least and most of every figure.

use std::io;

use csv::{Terminator, WriterBuilder};

use super::results::{FIGURES, Findings, POWER_CUT_FIGURES, Row};
use super::setting::limit_text;
use crate::report::table::printable;

const TITLES: [&str; 14] = [
    "label",
    "acks",
    "flush_messages",
    "flush_ms",
    "replicas",
    "partitions",
    "record_size",
    "batch_records",
    "rate",
    "broker_settings",
    "power_cut_loses",
    "lost_broker_loses",
    "flags",
    "runs",
];

pub(super) fn table(findings: &Findings) -> io::Result<Vec<u8>> {
    let mut figures = FIGURES.to_vec();
    figures.extend(
        POWER_CUT_FIGURES
            .iter()
            .filter(|_| findings.has_power_cuts()),
    );
    let mut titles = TITLES.map(str::to_owned).to_vec();
    for name in &figures {
        titles.extend(["", "_min", "_max"].map(|suffix| format!("{name}{suffix}")));
    }
    let labels = findings.labels();
    let rows = findings.rows.iter();
    let rows = rows.map(|row| fields(&labels.of(&row.setting), row, &figures));
    encode([titles].into_iter().chain(rows))
}

fn encode(records: impl IntoIterator<Item = Vec<String>>) -> io::Result<Vec<u8>> {
    let mut writer = WriterBuilder::new()
        .terminator(Terminator::CRLF)
        // This quotes fields that have a semicolon, at which some spreadsheets split too.
        .comment(Some(b';'))
        .from_writer(Vec::new());
    for record in records {
        writer.write_record(record)?;
    }
    writer.into_inner().map_err(|cause| cause.into_error())
}

/// A spreadsheet would run a field that starts like a formula, even a quoted one.
fn text(text: &str) -> String {
    let text = printable(text);
    match text.trim_start().starts_with(['=', '+', '-', '@']) {
        true => format!("'{text}"),
        false => text,
    }
}

fn fields(label: &str, row: &Row, figures: &[&str]) -> Vec<String> {
    let setting = &row.setting;
    let broker = setting
        .broker
        .iter()
        .map(|(key, value)| format!("{key}={value}"));
    let mut fields = vec![
        text(label),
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
        text(&Vec::from_iter(broker).join(" ")),
        text(&row.can_lose.power_cut),
        text(&row.can_lose.broker_lost),
        text(&row.flag_list()),
        row.runs.len().to_string(),
    ];
    for name in figures {
        fields.extend(match row.summary.get(*name) {
            Some(spread) => [spread.median, spread.min, spread.max].map(|it| format!("{it:.3}")),
            None => Default::default(),
        });
    }
    fields
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_stays_text() {
        let line = |field| String::from_utf8(encode([vec![text(field)]]).unwrap()).unwrap();
        assert_eq!(line("a=\"1\",\r\nb"), "\"a=\"\"1\"\",  b\"\r\n");
        assert_eq!(line("a;=1"), "\"a;=1\"\r\n");
        for formula in ["=1+1", "+1", "-1", "@SUM(A1)", " =1"] {
            assert_eq!(line(formula), format!("'{formula}\r\n"));
        }
    }
}
