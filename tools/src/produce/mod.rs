//! `penstock produce`: turns standard input into records.
//!
//! It succeeds only if every record was acknowledged. Otherwise it says how many lines, from the
//! first on, were, so that the rest can be sent again.

mod input;
mod partitioner;
mod sender;

use std::io::{self, IsTerminal};
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use clap::builder::NonEmptyStringValueParser;
use penstock_engine::format::Compression;
use serde_json::json;

use crate::error::{Error, Kind, Result};
use crate::key_value::setting;
use crate::record::{Data, Header, Line};
use crate::terminal::{Format, count, interruption, tell};
use crate::{position, remote};
use input::{Input, Next};
use sender::{Acks, Sender};

#[derive(clap::Args)]
#[command(after_help = "\
A key goes to the partition that Java's default partitioner picks. Records without one take the
partitions in turn, a batch at a time. The topic must exist.

Examples:
  echo hello | penstock produce orders
  penstock produce orders --key-separator : --header source=import < orders.txt
  penstock produce images --key logo --input whole < logo.png
  penstock consume orders --until-end --json | penstock produce copy --input json")]
pub struct Options {
    /// The topic
    topic: String,
    /// How the input is cut into records
    #[arg(long, value_name = "FORMAT", default_value = "lines")]
    input: Shape,
    /// Each line is a key, this text, and a value
    #[arg(long, short = 's', value_name = "TEXT", conflicts_with = "input")]
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    key_separator: Option<String>,
    /// The key of every record
    #[arg(long, short, conflicts_with = "key_separator")]
    key: Option<String>,
    /// Send an empty value as null, which deletes its key from a compacted topic
    #[arg(long)]
    null_if_empty: bool,
    /// A header for every record; may be repeated
    #[arg(long = "header", short = 'H', value_name = "KEY=VALUE", value_parser = setting)]
    headers: Vec<(String, String)>,
    /// The time of every record: milliseconds since 1970, a UTC time or '2h ago' [default: now]
    #[arg(long, value_name = "TIME", value_parser = position::timestamp)]
    timestamp: Option<i64>,
    /// Send every record to this partition
    #[arg(long, short, value_name = "N")]
    partition: Option<i32>,
    /// Who must hold a record before it counts as sent
    #[arg(long, default_value = "all", allow_negative_numbers = true)]
    acks: Acks,
    /// How batches are compressed
    #[arg(long, value_name = "CODEC", default_value = "none")]
    compression: Codec,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    remote: remote::Options,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Shape {
    /// A value on each line
    Lines,
    /// A record on each line, as consume --json prints it
    Json,
    /// All of the input is one value
    Whole,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Codec {
    None,
    Gzip,
    Snappy,
    Lz4,
    Zstd,
}

impl From<Codec> for Compression {
    fn from(codec: Codec) -> Compression {
        match codec {
            Codec::None => Compression::None,
            Codec::Gzip => Compression::Gzip,
            Codec::Snappy => Compression::Snappy,
            Codec::Lz4 => Compression::Lz4,
            Codec::Zstd => Compression::Zstd,
        }
    }
}

pub fn run(options: &Options) -> Result {
    let mut router = options.remote.connect()?;
    let topic = router.topic(&options.topic)?;
    topic.partition(options.partition.unwrap_or(0))?;
    let mut job = Job {
        sender: Sender::new(router, topic, options.acks, options.compression.into())?,
        read: 0,
        sent: 0,
    };
    if io::stdin().is_terminal() {
        tell("Reading records from the terminal; Ctrl-D ends them.");
    }
    // What came before a bad line or a signal is still sent.
    let copied = job.copy(options);
    let outcome = job.flush().and(copied);
    let records = count(job.sent, "record");
    if let Err(error) = outcome {
        let progress = match job.read - job.sent {
            0 => format!("{records} sent before that"),
            doubtful => format!("{records} sent, and the next {doubtful} may or may not be stored"),
        };
        return Err(Error::of(error.kind, format!("{error}; {progress}")));
    }
    let partitions = Vec::from_iter(job.sender.receipts.values());
    let summary = json!({"topic": options.topic, "records": job.sent, "partitions": partitions});
    (options.format).show(&summary, |_| {
        format!("Sent {records} to {}.", options.topic)
    })
}

struct Job {
    sender: Sender,
    read: u64,
    sent: u64,
}

impl Job {
    fn copy(&mut self, options: &Options) -> Result {
        let interrupted = interruption()?;
        let mut input = Input::new(options.input != Shape::Whole);
        while !interrupted.load(Relaxed) {
            let number = self.read + 1;
            let at_line = |cause: Error| cause.context(format!("line {number}"));
            let wait = Duration::from_millis(if self.read == self.sent { 100 } else { 0 });
            match input.next(wait).map_err(at_line)? {
                // Ctrl-C ends the writer too, and then its last line may be cut short.
                _ if interrupted.load(Relaxed) => {}
                Next::Line(line) => {
                    let record = options.record(&line).map_err(at_line)?;
                    self.sender.check(&record).map_err(at_line)?;
                    if self.sender.is_full_for(&record) {
                        self.flush()?;
                    }
                    self.sender.push(&record);
                    self.read += 1;
                }
                Next::Pause => self.flush()?,
                Next::End => return Ok(()),
            }
        }
        Err(Error::of(
            Kind::Interrupted,
            "the input was not read to its end",
        ))
    }

    fn flush(&mut self) -> Result {
        if self.sender.flush()? {
            self.sent = self.read;
        }
        Ok(())
    }
}

impl Options {
    /// The record that a line stands for. The options take precedence over the line.
    fn record<'a>(&'a self, line: &'a [u8]) -> Result<Line<'a>> {
        let mut record = Line::default();
        if self.input == Shape::Json {
            record = serde_json::from_slice(line).map_err(|cause| {
                Error::new(cause.to_string().replace(" at line 1 column", " at column"))
            })?;
        } else if let Some(separator) = &self.key_separator {
            let mut windows = line.windows(separator.len());
            let at = windows.position(|window| window == separator.as_bytes());
            let at = at.ok_or_else(|| Error::new(format!("no {separator:?} ends a key")))?;
            record.key = Some(line[..at].into());
            record.value = Some(line[at + separator.len()..].into());
        } else {
            record.value = Some(line.into());
        }
        let data = |text: &'a String| Data::from(text.as_bytes());
        record.key = self.key.as_ref().map(data).or(record.key);
        record
            .value
            .take_if(|value| self.null_if_empty && value.0.is_empty());
        record.timestamp = self.timestamp.or(record.timestamp);
        record.partition = self.partition.or(record.partition);
        record
            .headers
            .extend(self.headers.iter().map(|(key, value)| Header {
                key: data(key),
                value: Some(data(value)),
            }));
        Ok(record)
    }
}
