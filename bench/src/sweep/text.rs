//! A sweep as tables, which the terminal and the page share.

use std::fmt::{self, Display, Formatter};

use super::results::{ACK_P99, E2E_P99, Findings, LOST, RATE, Row};
use crate::report::table::{Cells, aligned, cell, number, printable, whole};

pub(super) struct Table {
    pub(super) title: &'static str,
    pub(super) rows: Vec<Cells>,
    /// How many of the last columns are text. The setting's is too, and the rest are numbers.
    text_columns: usize,
}

impl Table {
    pub(super) fn is_text(&self, column: usize) -> bool {
        column == 1 || column + self.text_columns >= self.rows.first().map_or(0, Vec::len)
    }
}

impl Row {
    fn median(&self, figure: &str) -> String {
        cell(self.summary.get(figure), |spread| number(spread.median))
    }

    fn spread(&self, figure: &str) -> String {
        cell(self.summary.get(figure), |spread| spread.to_string())
    }

    fn speed(&self) -> Cells {
        vec![
            ("records/s", self.spread(RATE)),
            ("ack p50", self.median("ack_p50_ms")),
            ("ack p99", self.spread(ACK_P99)),
            ("p99.9", self.median("ack_p999_ms")),
            ("e2e p99", self.median(E2E_P99)),
            ("runs", self.runs.len().to_string()),
            ("flags", self.flag_list()),
        ]
    }

    fn cost_and_loss(&self, has_power_cuts: bool) -> Cells {
        let cost = vec![
            ("CPU %", self.median("broker_cpu_percent")),
            ("MiB", self.median("resident_mib")),
            ("syncs/s", self.median("syncs_per_s")),
            ("records/sync", self.median("records_per_sync")),
        ];
        let lost = cell(self.summary.get(LOST), |spread| spread.written(whole));
        let counted = has_power_cuts.then_some(("really lost", lost));
        let promised = vec![
            ("a power cut loses", self.can_lose.power_cut.clone()),
            ("a lost broker loses", self.can_lose.broker_lost.clone()),
        ];
        [cost, Vec::from_iter(counted), promised].concat()
    }
}

impl Findings {
    pub(super) fn heading(&self) -> [String; 3] {
        [
            self.method(),
            format!("Every row has {}", self.labels().shared()),
            "Latency is in ms, from when a record was due. At the top rate it is mostly time in full queues.".to_owned(),
        ]
    }

    pub(super) fn tables(&self) -> [Table; 2] {
        let labels = self.labels();
        let rows = |cells: &dyn Fn(&Row) -> Cells| {
            let numbered = (1..).zip(&self.rows).map(|(number, row): (usize, _)| {
                let name = vec![
                    ("#", number.to_string()),
                    ("setting", labels.of(&row.setting)),
                ];
                [name, cells(row)].concat()
            });
            Vec::from_iter(numbered)
        };
        let has_power_cuts = self.has_power_cuts();
        [
            Table {
                title: "Speed",
                rows: rows(&Row::speed),
                text_columns: 1,
            },
            Table {
                title: "Cost and loss",
                rows: rows(&|row| row.cost_and_loss(has_power_cuts)),
                text_columns: 2,
            },
        ]
    }

    /// Every line is a comment or a setting, so that either part can be pasted as it is.
    pub(super) fn advice(&self) -> Option<Vec<String>> {
        let advice = self.recommendation.as_ref()?;
        let loss = &self.rows.get(advice.row.checked_sub(1)?)?.can_lose;
        let (budget, worst) = (advice.budget_ms, number(advice.worst_p99_ms));
        let mut lines = vec![
            format!(
                "# Row {} is the safest with a p99 within {budget} ms: {worst} ms in its worst run.",
                advice.row
            ),
            format!(
                "# A power cut loses: {}. A lost broker loses: {}.",
                loss.power_cut, loss.broker_lost
            ),
            "# In server.properties:".to_owned(),
        ];
        lines.extend(advice.broker_lines.iter().cloned());
        lines.push("# In the producer's settings:".to_owned());
        lines.extend(advice.producer_lines.iter().cloned());
        lines.push(format!("# To check: {}", advice.check));
        Some(lines)
    }
}

impl Display for Findings {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if !self.rows.is_empty() {
            (self.heading().iter()).try_for_each(|line| writeln!(f, "{}", printable(line)))?;
            for table in self.tables() {
                aligned(f, table.rows.iter().cloned(), |column| {
                    table.is_text(column)
                })?;
            }
        }
        for warning in &self.warnings {
            writeln!(f, "warning: {}", printable(warning))?;
        }
        if let Some(lines) = self.advice() {
            writeln!(f)?;
            lines
                .iter()
                .try_for_each(|line| writeln!(f, "{}", printable(line)))?;
        }
        Ok(())
    }
}
