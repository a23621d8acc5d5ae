//! Every run's latencies, as an HdrHistogram interval log in microseconds.

use std::io;
use std::time::{Duration, Instant, SystemTime};

use hdrhistogram::serialization::V2DeflateSerializer;
use hdrhistogram::serialization::interval_log::{IntervalLogWriterBuilder, Tag};

use crate::load::Outcome;
use crate::report::table::printable;

pub(super) struct HistogramLog {
    pub(super) text: Vec<u8>,
    began: Instant,
    began_at: SystemTime,
}

impl HistogramLog {
    pub(super) fn new() -> HistogramLog {
        HistogramLog {
            text: Vec::new(),
            began: Instant::now(),
            began_at: SystemTime::now(),
        }
    }

    /// Adds an interval for each of a run's histograms, tagged such as `row3.ack` and `row3.e2e`.
    pub(super) fn add(&mut self, row: usize, label: &str, outcome: &Outcome) -> io::Result<()> {
        let (mut builder, mut serializer) =
            (IntervalLogWriterBuilder::new(), V2DeflateSerializer::new());
        builder.with_max_value_divisor(1e3);
        if self.text.is_empty() {
            builder
                .add_comment("[Values are microseconds, and each line's maximum is milliseconds]");
            builder
                .with_start_time(self.began_at)
                .with_base_time(self.began_at);
        }
        let mut log = builder.begin_log_with(&mut self.text, &mut serializer)?;
        log.write_comment(&format!("row{row}: {}", printable(label)))?;
        let length = Duration::from_secs_f64(outcome.reading.seconds);
        let start = self.began.elapsed().saturating_sub(length);
        for (kind, latencies) in [("ack", &outcome.ack_latency), ("e2e", &outcome.e2e_latency)] {
            if let Some(latencies) = latencies {
                let tag = format!("row{row}.{kind}");
                log.write_histogram(latencies.histogram(), start, length, Tag::new(&tag))
                    .map_err(io::Error::other)?;
            }
        }
        Ok(())
    }
}
