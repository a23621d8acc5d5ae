//! `penstock log verify`, and how faults are described.

use std::ops::Range;
use std::path::PathBuf;

use penstock_engine::Offset;
use penstock_engine::offline::{Fault, Journal, Survey};
use serde::Serialize;
use serde_json::json;

use super::folder::{Target, name};
use crate::error::{Error, Kind, Result};
use crate::terminal::{Format, Table, count};

#[derive(clap::Args)]
#[command(after_help = "\
It checks each batch's checksum, offsets and leader epoch, and changes nothing. The exit status is
3 if there is damage. A torn tail is not damage: the broker cuts it at its next start.

Examples:
  penstock log verify penstock-data
  penstock log verify penstock-data/orders-0 --json")]
pub struct Options {
    /// A data folder, or one partition's folder
    path: PathBuf,
}

#[derive(Serialize)]
pub struct Place {
    file: String,
    position: u64,
    bytes: u64,
    start_offset: i64,
    end_offset: i64,
    cause: String,
}

impl From<&Fault> for Place {
    fn from(fault: &Fault) -> Place {
        Place {
            file: name(&fault.path),
            position: fault.bytes.start,
            bytes: fault.bytes.end - fault.bytes.start,
            start_offset: fault.offsets.start.0,
            end_offset: fault.offsets.end.0,
            cause: fault.cause.clone(),
        }
    }
}

pub fn describe(fault: &Fault) -> String {
    let Fault {
        path, bytes, cause, ..
    } = fault;
    let (path, size) = (path.display(), count(bytes.end - bytes.start, "bad byte"));
    format!(
        "{path} at byte {}: {cause} ({size}, {})",
        bytes.start,
        span(&fault.offsets)
    )
}

/// `offsets 3 to 5`, with both ends included.
pub fn span(offsets: &Range<Offset>) -> String {
    match offsets.end - offsets.start {
        ..=0 => "no known offset".to_owned(),
        1 => format!("offset {}", offsets.start),
        _ => format!("offsets {} to {}", offsets.start, offsets.end.0 - 1),
    }
}

pub fn describe_journal(journal: &Journal) -> Option<String> {
    let (position, cause) = journal.damage.as_ref()?;
    Some(format!(
        "{} at byte {position}: {cause}",
        journal.path.display()
    ))
}

impl Options {
    pub fn run(self, format: Format) -> Result {
        let target = Target::at(&self.path)?;
        let journals = target.caution()?;
        let (mut surveys, mut unreadable) = (Vec::new(), Vec::new());
        for folder in target.partitions()? {
            match Survey::of(&folder) {
                Ok(survey) => surveys.push(survey),
                Err(cause) => unreadable.push(cause.to_string()),
            }
        }
        let bad_journals = Vec::from_iter(journals.iter().filter_map(describe_journal));
        let report = json!({
            "partitions": Vec::from_iter(surveys.iter().map(for_scripts)),
            "unreadable": unreadable,
            "unreplayed_journals": journals.len(),
            "damaged_journals": bad_journals,
        });
        format.show(&report, |_| for_people(&surveys, &bad_journals))?;

        if !unreadable.is_empty() {
            return Err(Error::new(unreadable.join("; ")));
        }
        let damaged = surveys
            .iter()
            .filter(|survey| !survey.damage.is_empty())
            .count();
        let found = match (damaged, bad_journals.len()) {
            (0, 0) => return Ok(()),
            (_, 0) => format!(
                "damage in {damaged} of {}",
                count(surveys.len(), "partition")
            ),
            _ => "damage in the journal, of which the next start replays what is sound".to_owned(),
        };
        Err(Error::of(
            Kind::Found,
            format!("{found}; see penstock log repair --help"),
        ))
    }
}

fn for_scripts(survey: &Survey) -> serde_json::Value {
    json!({
        "name": name(&survey.folder),
        "start_offset": survey.offsets.start.0,
        "end_offset": survey.offsets.end.0,
        "batches": survey.batches,
        "records": survey.records,
        "has_checkpoint": survey.has_checkpoint(),
        "damage": Vec::from_iter(survey.damage.iter().map(Place::from)),
        "torn_tail": survey.torn_tail.as_ref().map(Place::from),
    })
}

fn for_people(surveys: &[Survey], bad_journals: &[String]) -> String {
    let mut table = Table::new(["partition", "start", "end", "batches", "records", "state"]);
    let mut notes = String::from_iter(bad_journals.iter().map(|it| format!("\nDamaged: {it}")));
    for survey in surveys {
        let state = match survey {
            _ if !survey.damage.is_empty() => "damaged",
            _ if survey.torn_tail.is_some() => "torn tail",
            _ if !survey.has_checkpoint() => "ok, without a checkpoint",
            _ => "ok",
        };
        let Survey {
            folder,
            offsets,
            batches,
            records,
            ..
        } = survey;
        table.row([
            &name(folder),
            &offsets.start,
            &offsets.end,
            batches,
            records,
            &state,
        ]);
        notes.extend(
            survey
                .damage
                .iter()
                .map(|it| format!("\nDamaged: {}", describe(it))),
        );
        notes.extend(
            survey
                .torn_tail
                .iter()
                .map(|it| format!("\nTorn: {}", describe(it))),
        );
    }
    format!("{table}\n{notes}").trim_end().to_owned()
}
