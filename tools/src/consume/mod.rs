//! `penstock consume`: prints records, alone or as a member of a group.
//!
//! A group's offsets are committed only for records that have been written out, so whatever ends
//! the command, none is skipped. After a kill or a closed pipe, some may be printed again.

mod print;
mod reader;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError::RebalanceInProgress;
use penstock_client::{Group, GroupError, Isolation, PartitionId, Router};

use crate::error::{Error, Result};
use crate::position::Position;
use crate::remote;
use crate::terminal::{Format, interruption, warn};
use print::{Field, Layout, Printer};
use reader::Reader;

/// How often a member commits and heartbeats, and anyone looks for new partitions.
const TICK: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
#[command(after_help = "\
Each value is printed on a line. On a terminal or with --show, control characters and bytes that
aren't UTF-8 are escaped. --json loses nothing, and penstock produce --input json reads it.

Examples:
  penstock consume orders
  penstock consume orders --until-end --show partition,offset,key
  penstock consume orders --from '10m ago' --json
  penstock consume orders --group billing --from earliest --count 100
  penstock consume images --partition 0 --from 42 --count 1 --raw > logo.png")]
pub struct Options {
    /// The topics
    #[arg(required = true, value_name = "TOPIC")]
    topics: Vec<String>,
    /// Where to start, unless the group has an offset: earliest, latest, an offset, -N for the
    /// last N of each partition, a UTC time or '2h ago' [default: latest; earliest with --until-end]
    #[arg(long, value_name = "POSITION", allow_negative_numbers = true)]
    from: Option<Position>,
    /// Stop at the records that are there now, rather than wait for more
    #[arg(long, short = 'e')]
    until_end: bool,
    /// Stop after this many records
    #[arg(long, short = 'n', value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    count: Option<u64>,
    /// Read only these partitions, separated by commas
    #[arg(long = "partition", short, value_name = "N", value_delimiter = ',')]
    partitions: Vec<i32>,
    /// Share the partitions with this group's other members, and commit what is printed
    #[arg(long, short, conflicts_with = "partitions")]
    group: Option<String>,
    /// Include the records of open and aborted transactions
    #[arg(long)]
    uncommitted: bool,
    /// Print these before each value, with tabs between
    #[arg(
        long,
        value_name = "FIELDS",
        value_delimiter = ',',
        conflicts_with = "json"
    )]
    show: Vec<Field>,
    /// Write the values exactly as they are, with nothing between them
    #[arg(long, conflicts_with_all = ["json", "show"])]
    raw: bool,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    remote: remote::Options,
}

impl Options {
    fn layout(&self) -> Layout<'_> {
        if self.raw {
            Layout::Raw
        } else if self.format.json {
            Layout::Json
        } else {
            Layout::Lines(&self.show)
        }
    }
}

pub fn run(options: &Options) -> Result {
    let mut router = options.remote.connect()?;
    let isolation = match options.uncommitted {
        true => Isolation::Uncommitted,
        false => Isolation::Committed,
    };
    let original = partitions(&mut router, options)?;
    let mut job = Job {
        options,
        isolation,
        known: original.clone(),
        original,
        group: options
            .group
            .as_ref()
            .map(|id| Group::with_router(router.another(), id)),
        router,
        reader: Reader::new(isolation),
        printer: Printer::new(options.layout()),
        written: BTreeMap::new(),
        committed: BTreeMap::new(),
    };
    let outcome = job.run();
    let farewell = job.leave();
    outcome.and(farewell)
}

fn partitions(router: &mut Router, options: &Options) -> Result<BTreeSet<PartitionId>> {
    let mut all = BTreeSet::new();
    for topic in router.topics(&options.topics)? {
        all.extend(topic.select(&options.partitions)?);
    }
    Ok(all)
}

struct Job<'a> {
    options: &'a Options,
    isolation: Isolation,
    router: Router,
    group: Option<Group>,
    /// The partitions at the start. One that is added later is read from its beginning.
    original: BTreeSet<PartitionId>,
    known: BTreeSet<PartitionId>,
    reader: Reader,
    printer: Printer<'a>,
    /// The reader's places when the output was last flushed.
    written: BTreeMap<PartitionId, i64>,
    committed: BTreeMap<PartitionId, i64>,
}

impl Job<'_> {
    fn run(&mut self) -> Result {
        let interrupted = interruption()?;
        match self.group {
            Some(_) => self.join()?,
            None => self.start(&Vec::from_iter(self.known.iter().cloned()))?,
        }
        let mut wanted = self.options.count.unwrap_or(u64::MAX);
        let mut last_tick = Instant::now();
        while wanted > 0 && !interrupted.load(Relaxed) {
            if self.options.until_end && self.reader.is_at_end() {
                break;
            }
            self.printer.check_reader()?;
            if last_tick.elapsed() >= TICK {
                self.tick()?;
                last_tick = Instant::now();
            }
            let polled = self.reader.poll(&mut self.router, &mut |id, record| {
                self.printer.print(id, record)?;
                wanted -= 1;
                Ok(wanted > 0)
            });
            self.printer.flush().and(polled)?;
            self.written = self.reader.places();
        }
        Ok(())
    }

    /// Starts reading each partition at its committed offset, or else where the options say.
    fn start(&mut self, ids: &[PartitionId]) -> Result {
        let Options {
            from, until_end, ..
        } = *self.options;
        let from = from.unwrap_or(if until_end {
            Position::Earliest
        } else {
            Position::Latest
        });
        let bounds = self.router.bounds(ids, self.isolation)?;
        for (id, asked) in from.resolve(&mut self.router, &bounds, self.isolation)? {
            let (bounds, committed) = (bounds[&id], self.committed.get(&id).copied());
            let (start, end) = (bounds.start, bounds.end);
            let next = match committed {
                // The broker will say if it is out of range: an open transaction may hide the end.
                Some(committed) => committed,
                None if !self.original.contains(&id) => start,
                None if asked == bounds.nearest(asked) => asked,
                None => {
                    let cause = format!(
                        "{id} has no offset {asked}: it starts at {start} and ends at {end}"
                    );
                    return Err(Error::new(cause));
                }
            };
            self.reader.add(id, next, until_end.then_some(end));
        }
        self.written = self.reader.places();
        Ok(())
    }

    fn join(&mut self) -> Result {
        let (Some(group), Some(name)) = (&mut self.group, &self.options.group) else {
            return Ok(());
        };
        let failed = |cause| Error::from(cause).context(format!("cannot join group {name}"));
        (self.reader, self.written) = (Reader::new(self.isolation), BTreeMap::new());
        let topics = Vec::from_iter(self.options.topics.iter().map(String::as_str));
        let mut ids = Vec::new();
        for (topic, partitions) in group.join(&topics).map_err(failed)? {
            ids.extend(
                partitions
                    .iter()
                    .map(|&index| PartitionId::new(&topic, index)),
            );
        }
        let committed = group.committed().map_err(failed)?.into_iter();
        self.committed = (committed.filter(|(_, offset)| *offset >= 0))
            .map(|((topic, partition), offset)| (PartitionId { topic, partition }, offset))
            .collect();
        self.start(&ids)
    }

    fn tick(&mut self) -> Result {
        let mut added = Vec::new();
        if !self.options.until_end {
            let now = partitions(&mut self.router, self.options)?;
            added.extend(now.difference(&self.known).cloned());
            self.known.extend(now);
        }
        if self.group.is_none() {
            return if added.is_empty() {
                Ok(())
            } else {
                self.start(&added)
            };
        }
        match self
            .commit()
            .and_then(|()| self.group.as_mut().map_or(Ok(()), Group::heartbeat))
        {
            Ok(()) if added.is_empty() => Ok(()),
            Ok(()) | Err(GroupError::Rejoin(RebalanceInProgress)) => self.join(),
            Err(GroupError::Rejoin(_)) => {
                warn("the group went on without this member, so some records may come again");
                self.join()
            }
            Err(cause) => Err(Error::from(cause).context("cannot stay in the group")),
        }
    }

    fn commit(&mut self) -> std::result::Result<(), GroupError> {
        let moved = self
            .written
            .iter()
            .filter(|(id, at)| self.committed.get(id) != Some(at));
        let moved = Vec::from_iter(moved.map(|(id, at)| (id.topic.as_str(), id.partition, *at)));
        if let Some(group) = self.group.as_mut().filter(|_| !moved.is_empty()) {
            group.commit(&moved)?;
            self.committed = self.written.clone();
        }
        Ok(())
    }

    fn leave(mut self) -> Result {
        let committed = self.commit();
        if let Some(Err(cause)) = self.group.map(Group::leave) {
            warn(Error::from(cause).context("cannot leave the group"));
        }
        committed.map_err(|cause| {
            Error::from(cause).context("cannot commit, so the group will read some records again")
        })
    }
}
