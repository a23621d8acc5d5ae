//! `penstock group reset`: moves a group's offsets.
//!
//! The commit comes from outside the group, so the coordinator refuses it if a consumer has joined
//! since the check.

use std::collections::{BTreeMap, BTreeSet};

use penstock_client::{Group, GroupError, Isolation, PartitionId, Router};
use serde::Serialize;
use serde_json::json;

use super::describe::{Membership, committed};
use crate::error::{Error, Result};
use crate::position::Position;
use crate::terminal::{Consent, Format, Table, count, or_dash, warn};

#[derive(clap::Args)]
#[group(skip)]
#[command(group = clap::ArgGroup::new("target").required(true))]
#[command(after_help = "\
An offset outside a partition becomes its start or its end.

Examples:
  penstock group reset billing --to earliest
  penstock group reset billing --topic orders --to 2026-01-31T12:00:00Z --dry-run
  penstock group reset billing --topic orders --partition 3 --shift-by 1 --yes")]
pub struct Options {
    /// The group
    name: String,
    /// earliest, latest, an offset, -N for N before the end, a UTC time or '2h ago'
    #[arg(
        long,
        group = "target",
        value_name = "POSITION",
        allow_negative_numbers = true
    )]
    to: Option<Position>,
    /// Skip this many offsets, or go back if it is negative
    #[arg(
        long,
        group = "target",
        value_name = "N",
        allow_negative_numbers = true
    )]
    shift_by: Option<i64>,
    /// A topic; may be repeated [default: every partition in which the group has an offset]
    #[arg(long = "topic", short, value_name = "TOPIC")]
    topics: Vec<String>,
    /// Only these partitions, separated by commas
    #[arg(
        long = "partition",
        short,
        value_name = "N",
        value_delimiter = ',',
        requires = "topics"
    )]
    partitions: Vec<i32>,
    /// Show the new offsets, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    consent: Consent,
}

#[derive(Serialize)]
struct Change {
    #[serde(flatten)]
    id: PartitionId,
    from: Option<i64>,
    to: i64,
}

impl Options {
    pub fn run(self, router: &mut Router, format: Format) -> Result {
        let name = &self.name;
        match Membership::of(router, name)?.map(|found| found.require_idle(name)) {
            None if self.topics.is_empty() => {
                let cause = format!("group {name} doesn't exist; name a --topic to start it there");
                return Err(Error::new(cause));
            }
            None => warn(format!("group {name} doesn't exist yet")),
            Some(Err(active)) if self.dry_run => warn(active),
            Some(idle) => idle?,
        }
        let changes = self.plan(router)?;
        format.preview(table(&changes))?;
        if !self.dry_run {
            self.consent.ask("reset the offsets")?;
            let offsets = changes
                .iter()
                .map(|one| (&*one.id.topic, one.id.partition, one.to));
            let committed =
                Group::with_router(router.another(), name).commit(&Vec::from_iter(offsets));
            committed.map_err(|cause| match cause {
                GroupError::Rejoin(_) => Error::new(format!(
                    "group {name} has become active; stop its consumers first"
                )),
                cause => Error::from(cause).context(format!("cannot reset group {name}")),
            })?;
        }
        let outcome = json!({"name": name, "applied": !self.dry_run, "partitions": changes});
        format.show(&outcome, |_| match self.dry_run {
            true => "Nothing was changed.".to_owned(),
            false => format!("Reset {} of group {name}.", count(changes.len(), "offset")),
        })
    }

    fn plan(&self, router: &mut Router) -> Result<Vec<Change>> {
        let old = committed(router, &self.name)?;
        let mut ids = BTreeSet::new();
        if self.topics.is_empty() {
            ids.extend(old.keys().cloned());
        } else {
            for topic in router.topics(&self.topics)? {
                ids.extend(topic.select(&self.partitions)?);
            }
        }
        if ids.is_empty() {
            let cause = format!("group {} has no offsets; name a --topic", self.name);
            return Err(Error::new(cause));
        }
        let bounds = router.bounds(&Vec::from_iter(ids), Isolation::Uncommitted)?;
        let shifted = |id: &PartitionId| match old.get(id) {
            Some(old) => Ok((id.clone(), old.saturating_add(self.shift_by.unwrap_or(0)))),
            None => Err(Error::new(format!(
                "the group has no offset in {id} to shift"
            ))),
        };
        let new: BTreeMap<_, _> = match self.to {
            Some(position) => position.resolve(router, &bounds, Isolation::Uncommitted)?,
            None => bounds.keys().map(shifted).collect::<Result<_>>()?,
        };
        Ok(Vec::from_iter(new.into_iter().map(|(id, asked)| {
            let to = bounds[&id].nearest(asked);
            if to != asked {
                warn(format!("{id} has no offset {asked}; the nearest is {to}"));
            }
            let from = old.get(&id).copied();
            Change { id, from, to }
        })))
    }
}

fn table(changes: &[Change]) -> Table<5> {
    let mut table = Table::new(["topic", "partition", "from", "to", "effect"]);
    for Change { id, from, to } in changes {
        let effect = match from.map(|from| to - from) {
            None => "starts there".to_owned(),
            Some(0) => "none".to_owned(),
            Some(back @ ..0) => format!("reads {} again", -back),
            Some(forward) => format!("skips {forward}"),
        };
        table.row([&id.topic, &id.partition, &or_dash(*from), to, &effect]);
    }
    table
}
