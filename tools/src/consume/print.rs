//! Writes records to standard output.

use std::io::{self, BufWriter, IsTerminal, StdoutLock, Write};

use penstock_client::PartitionId;
use penstock_engine::format::Record;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::error::{Error, Result};
use crate::position;
use crate::record::{Line, headers, nullable};

/// What can be shown before a value.
#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Field {
    Topic,
    Partition,
    Offset,
    Timestamp,
    Key,
    Headers,
}

/// How each record is written.
#[derive(Clone, Copy)]
pub enum Layout<'a> {
    /// Its value's bytes, and nothing more.
    Raw,
    Json,
    /// A line with these fields and its value.
    Lines(&'a [Field]),
}

pub struct Printer<'a> {
    layout: Layout<'a>,
    is_terminal: bool,
    out: BufWriter<StdoutLock<'static>>,
}

impl Printer<'_> {
    pub fn new(layout: Layout<'_>) -> Printer<'_> {
        Printer {
            layout,
            is_terminal: io::stdout().is_terminal(),
            out: BufWriter::with_capacity(64 * 1024, io::stdout().lock()),
        }
    }

    pub fn print(&mut self, id: &PartitionId, record: Record) -> Result {
        self.write(id, record).map_err(Error::output)
    }

    fn write(&mut self, id: &PartitionId, record: Record) -> io::Result<()> {
        match self.layout {
            Layout::Raw => return self.out.write_all(record.value.unwrap_or_default()),
            Layout::Json => {
                let mut line = Line::from(record);
                (line.topic, line.partition) = (Some(id.topic.as_str().into()), Some(id.partition));
                serde_json::to_writer(&mut self.out, &line)?;
            }
            // Escaping keeps a record to its line, and its control characters from a terminal.
            Layout::Lines(fields) if self.is_terminal || !fields.is_empty() => {
                for field in fields {
                    write!(self.out, "{}\t", field.of(id, record))?;
                }
                self.out.write_all(nullable(record.value).as_bytes())?;
            }
            Layout::Lines(_) => self.out.write_all(record.value.unwrap_or(b"null"))?,
        }
        self.out.write_all(b"\n")
    }

    pub fn flush(&mut self) -> Result {
        self.out.flush().map_err(Error::output)
    }

    /// Fails once the reader of a pipe has gone, which no write would show on a quiet topic.
    pub fn check_reader(&self) -> Result {
        let mut stdout = [PollFd::new(self.out.get_ref(), PollFlags::empty())];
        let _ = poll(&mut stdout, Some(&Timespec::default()));
        match stdout[0]
            .revents()
            .intersects(PollFlags::ERR | PollFlags::HUP)
        {
            true => Err(Error::output(io::ErrorKind::BrokenPipe.into())),
            false => Ok(()),
        }
    }
}

impl Field {
    fn of(self, id: &PartitionId, record: Record) -> String {
        match self {
            Field::Topic => id.topic.clone(),
            Field::Partition => id.partition.to_string(),
            Field::Offset => record.offset.0.to_string(),
            Field::Timestamp => position::shown(record.timestamp),
            Field::Key => nullable(record.key),
            Field::Headers => headers(record),
        }
    }
}
