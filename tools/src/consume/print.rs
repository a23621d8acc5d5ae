//! Writes records to standard output.

use std::io::{self, BufWriter, IsTerminal, StdoutLock, Write};

use penstock_engine::format::Record;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::Options;
use crate::error::{Error, Result};
use crate::position;
use crate::record::{Line, headers, nullable};
use crate::remote::PartitionId;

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

pub struct Printer<'a> {
    options: &'a Options,
    /// Whether a record must keep to its line, and not reach a terminal as it is.
    escapes: bool,
    out: BufWriter<StdoutLock<'static>>,
}

impl Printer<'_> {
    pub fn new(options: &Options) -> Printer<'_> {
        Printer {
            options,
            escapes: io::stdout().is_terminal() || !options.show.is_empty(),
            out: BufWriter::with_capacity(64 * 1024, io::stdout().lock()),
        }
    }

    pub fn print(&mut self, id: &PartitionId, record: Record) -> Result {
        self.write(id, record).map_err(Error::output)
    }

    fn write(&mut self, id: &PartitionId, record: Record) -> io::Result<()> {
        if self.options.raw {
            return self.out.write_all(record.value.unwrap_or_default());
        }
        if self.options.format.json {
            let mut line = Line::from(record);
            (line.topic, line.partition) = (Some(id.topic.as_str().into()), Some(id.partition));
            serde_json::to_writer(&mut self.out, &line)?;
        } else if self.escapes {
            for field in &self.options.show {
                write!(self.out, "{}\t", field.of(id, record))?;
            }
            self.out.write_all(nullable(record.value).as_bytes())?;
        } else {
            self.out.write_all(record.value.unwrap_or(b"null"))?;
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
