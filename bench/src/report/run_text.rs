//! The report as text: what was run, speed per ack level, what was verified and at what cost, and
//! where the broker spent the time.

use std::fmt::{self, Display, Formatter};

use penstock_protocol::ProduceStages;

use super::run::{Report, Row};
use super::table::{Cells, aligned, cell, grid, millis, whole};
use crate::measure::{Means, Percentiles};

impl Display for Report {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.heading(f)?;
        let finds_top = self.workload.rate.is_none();
        grid(f, self.results.iter().map(|row| speed(row, finds_top)))?;
        grid(f, self.results.iter().map(verification_and_cost))?;
        if self.results.iter().any(|row| row.stages_us.is_some()) {
            aligned(f, self.results.iter().flat_map(stages), |column| column < 2)?;
        }
        Ok(())
    }
}

impl Report {
    fn heading(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (target, load) = (&self.target, &self.workload);
        let known = |fact: &Option<String>| fact.clone().unwrap_or_else(|| "unknown".to_owned());
        match &target.bootstrap {
            Some(address) => writeln!(f, "Broker:  {address}")?,
            None => writeln!(
                f,
                "Broker:  {} started by the lab in {} ({}), I/O back end {}",
                target.brokers.unwrap_or(1),
                known(&target.dir),
                known(&target.file_system),
                known(&target.io_backend)
            )?,
        }
        write!(
            f,
            "Topic:   partitions={} replicas={}",
            load.partitions, load.replicas
        )?;
        for (key, value) in self.results.iter().take(1).flat_map(|row| &row.durability) {
            write!(f, " {key}={value}")?;
        }
        writeln!(
            f,
            "\nLoad:    record-size={} batch-records={} keys={} producers={} consumers={}",
            load.record_size, load.batch_records, load.keys, load.producers, load.consumers
        )?;
        match (load.rate, load.latency_at) {
            (Some(_), _) => writeln!(f, "Latency: in ms, from when each record was due"),
            (None, 0) => writeln!(
                f,
                "Latency: in ms, from each send at the top rate: mostly time spent in full queues"
            ),
            (None, percent) => writeln!(
                f,
                "Latency: in ms, from when each batch was due, at {percent}% of the top rate"
            ),
        }
    }
}

fn speed(row: &Row, finds_top: bool) -> Cells {
    let mut cells = vec![("acks", row.acks.to_string())];
    if finds_top {
        cells.push(("top/s", whole(row.records_per_s)));
    }
    let paced = row.paced.as_ref();
    cells.push(("offered/s", cell(paced, |p| whole(p.offered_per_s))));
    let achieved = cell(paced, |paced| {
        let flag = if paced.rate_met { "" } else { " (not met)" };
        whole(paced.achieved_per_s) + flag
    });
    cells.push(("achieved/s", achieved));
    let mut latencies = |first, found: Option<Percentiles>| {
        let micros = found.map(|found| [found.p50, found.p99, found.p999, found.max]);
        for (index, title) in [first, "p99", "p99.9", "max"].into_iter().enumerate() {
            cells.push((title, cell(micros, |micros| millis(micros[index]))));
        }
    };
    latencies("ack p50", row.ack_latency_us);
    latencies("e2e p50", row.e2e_latency_us);
    cells.push(("errors", whole(row.errors as f64)));
    cells
}

fn verification_and_cost(row: &Row) -> Cells {
    let megabytes = |bytes: f64| format!("{:.1}", bytes / 1e6);
    let mut cells = vec![
        ("acks", row.acks.to_string()),
        ("read back", whole(row.read_back as f64)),
        ("lost", whole(row.lost as f64)),
        ("duplicated", whole(row.duplicated as f64)),
        ("MB/s", megabytes(row.bytes_per_s)),
    ];
    if let Some(cost) = &row.broker {
        let resident = whole(cost.resident_bytes as f64 / f64::from(1 << 20));
        cells.extend([
            ("broker CPU-s", format!("{:.2}", cost.cpu_s)),
            ("records/CPU-s", cell(cost.records_per_cpu_s, whole)),
            ("MB/CPU-s", cell(cost.bytes_per_cpu_s, megabytes)),
            ("resident MiB", resident),
        ]);
    }
    cells.push(("load CPU-s", format!("{:.2}", row.generator_cpu_s)));
    cells
}

fn stages(row: &Row) -> impl Iterator<Item = Cells> {
    let line = |requests: &str, Means(micros): Means| {
        let shown = |micros: f64| millis(micros.round() as u64);
        let mut cells = vec![
            ("acks", row.acks.to_string()),
            ("mean ms in the broker", requests.to_owned()),
        ];
        cells.extend(ProduceStages::NAMES.into_iter().zip(micros.map(shown)));
        cells.push(("total", shown(micros.iter().sum())));
        cells
    };
    let lines = (row.stages_us).map(|split| {
        [
            line("all requests", split.all),
            line("slowest 1%", split.slowest),
        ]
    });
    lines.into_iter().flatten()
}
