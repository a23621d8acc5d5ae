//! `penstock log dump`.

use std::io::{self, BufWriter, Write};
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use penstock_engine::Offset;
use penstock_engine::format::{Batch, Scratch};
use penstock_engine::offline::{Seen, Survey};
use serde::Serialize;

use super::folder::{Target, name, segment_base};
use super::verify::describe;
use crate::error::{Error, Kind, Result};
use crate::position;
use crate::record::{Line, MAX_DECOMPRESSED_BYTES, headers, nullable};
use crate::terminal::{Format, count, warn};

#[derive(clap::Args)]
#[command(after_help = "\
It shows what is stored, aborted records and markers included, and changes nothing. It goes on
past damage, and then exits with status 3. --json prints a line for each batch.

Examples:
  penstock log dump penstock-data/orders-0 --from 1200 --count 10
  penstock log dump penstock-data/orders-0/00000000000000000000.log --no-records
  penstock log dump penstock-data/orders-0 --json | jq -c '.records[]'")]
pub struct Options {
    /// A partition's folder, or one .log file in it
    path: PathBuf,
    /// Start with the batch that holds this offset
    #[arg(long, value_name = "OFFSET", default_value_t = 0)]
    from: i64,
    /// Stop after this many batches
    #[arg(long, short = 'n', value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    count: Option<u64>,
    /// Show only the batches
    #[arg(long)]
    no_records: bool,
}

#[derive(Serialize)]
struct Dumped {
    file: String,
    position: u64,
    bytes: usize,
    start_offset: i64,
    end_offset: i64,
    leader_epoch: i32,
    compression: String,
    producer: Option<Producer>,
    transactional: bool,
    /// `commit` or `abort`.
    marker: Option<&'static str>,
    record_count: i32,
    #[serde(skip_serializing_if = "Option::is_none")]
    records: Option<Vec<serde_json::Value>>,
}

#[derive(Serialize)]
struct Producer {
    id: i64,
    epoch: i16,
    sequence: i32,
}

struct Dump<'a, W> {
    options: &'a Options,
    format: Format,
    out: W,
    scratch: Scratch,
    file: PathBuf,
    undecodable: usize,
}

impl Options {
    pub fn run(self, format: Format) -> Result {
        let base = segment_base(&self.path).filter(|_| self.path.is_file());
        let target =
            Target::at(&base.map_or(self.path.clone(), |_| self.path.with_file_name(".")))?;
        let Some(folder) = &target.partition else {
            let path = self.path.display();
            return Err(Error::new(format!(
                "{path} is a data folder; name a partition's folder in it"
            )));
        };
        target.caution()?;
        let mut dump = Dump {
            options: &self,
            format,
            out: BufWriter::new(io::stdout().lock()),
            scratch: Scratch::with_limit(MAX_DECOMPRESSED_BYTES),
            file: PathBuf::new(),
            undecodable: 0,
        };
        let from = Offset(self.from.max(base.unwrap_or(0)));
        let (mut wanted, mut faults, mut written) = (self.count.unwrap_or(u64::MAX), 0, Ok(()));
        let is_other = |file: &Path| base.is_some() && segment_base(file) != base;
        let survey = Survey::walk(folder, from, |seen| {
            match seen {
                Seen::Batch(file, ..) if is_other(file) => wanted = 0,
                Seen::Fault(fault) if is_other(&fault.path) => wanted = 0,
                Seen::Batch(_, _, batch) if batch.next_offset() <= from => {}
                Seen::Batch(file, position, batch) => {
                    written = dump.batch(file, position, batch);
                    wanted -= 1;
                }
                Seen::Fault(fault) => {
                    written = dump.out.flush();
                    warn(describe(fault));
                    faults += 1;
                }
            }
            if wanted == 0 || written.is_err() {
                ControlFlow::Break(())
            } else {
                ControlFlow::Continue(())
            }
        });
        written
            .and_then(|()| dump.out.flush())
            .map_err(Error::output)?;
        match survey.map_err(Error::new)?.damage.len().min(faults) + dump.undecodable {
            0 => Ok(()),
            places => Err(Error::of(
                Kind::Found,
                format!("damage in {}", count(places, "place")),
            )),
        }
    }
}

impl<W: Write> Dump<'_, W> {
    fn batch(&mut self, file: &Path, position: u64, batch: &Batch) -> io::Result<()> {
        let sequence = batch.base_sequence();
        let codec = batch
            .compression()
            .map(|codec| format!("{codec:?}").to_lowercase());
        let mut dumped = Dumped {
            file: name(file),
            position,
            bytes: batch.size(),
            start_offset: batch.base_offset().0,
            end_offset: batch.next_offset().0,
            leader_epoch: batch.leader_epoch().0,
            compression: codec.unwrap_or_else(|_| "unknown".to_owned()),
            producer: (batch.producer()).map(|(id, epoch)| Producer {
                id,
                epoch,
                sequence,
            }),
            transactional: batch.is_transactional(),
            marker: batch
                .marker()
                .map(|marker| if marker.commit { "commit" } else { "abort" }),
            record_count: batch.record_count(),
            records: (!self.options.no_records).then(Vec::new),
        };
        let mut lines = String::new();
        if let Some(records) = dumped.records.as_mut().filter(|_| !batch.is_control()) {
            let decoded =
                batch.for_each_record(&mut self.scratch, |record| match self.format.json {
                    true => records.extend(serde_json::to_value(Line::from(record))),
                    false => {
                        let (offset, time) = (record.offset, position::shown(record.timestamp));
                        let (key, value) = (nullable(record.key), nullable(record.value));
                        lines +=
                            &format!("  {offset}\t{time}\t{key}\t{}\t{value}\n", headers(record));
                    }
                });
            if let Err(cause) = decoded {
                warn(format!("{} at byte {position}: {cause}", file.display()));
                self.undecodable += 1;
            }
        }
        if self.format.json {
            serde_json::to_writer(&mut self.out, &dumped)?;
            return writeln!(self.out);
        }
        if self.file != file {
            self.file = file.to_owned();
            writeln!(self.out, "{}", file.display())?;
        }
        write!(self.out, "{}\n{lines}", dumped.heading())
    }
}

impl Dumped {
    fn heading(&self) -> String {
        let mut heading = format!(
            "batch {} to {} at byte {}: {}, {}, leader epoch {}",
            self.start_offset,
            self.end_offset - 1,
            self.position,
            count(self.record_count, "record"),
            count(self.bytes, "byte"),
            self.leader_epoch,
        );
        if self.compression != "none" {
            heading += &format!(", {}", self.compression);
        }
        if let Some(Producer {
            id,
            epoch,
            sequence,
        }) = self.producer
        {
            heading += &format!(", producer {id} epoch {epoch} sequence {sequence}");
        }
        match self.marker {
            Some(marker) => format!("{heading}, {marker} marker"),
            None if self.transactional => format!("{heading}, transactional"),
            None => heading,
        }
    }
}
