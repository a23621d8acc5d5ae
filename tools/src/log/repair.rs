//! `penstock log repair`: says what it would drop, asks, and has the engine build a sound folder.
//!
//! It holds the broker's own lock throughout, so no broker runs on the folder meanwhile.

use std::ops::Range;
use std::path::PathBuf;

use penstock_engine::Offset;
use penstock_engine::offline::{Journal, Keep, Survey, replay_journals};
use serde_json::json;

use super::folder::{Target, lock, name};
use super::verify::{describe, describe_journal, span};
use crate::error::{Error, Result};
use crate::terminal::{Consent, Format, count, tell};

#[derive(clap::Args)]
#[command(after_help = "\
A partition with a sound replica elsewhere needs no repair: the broker copies it afresh. Otherwise
stop the broker and run this. It cuts the log at the first damage, and the cluster then doesn't
count on the replica until it has caught up. The original folder is kept beside it as *.damaged.

Examples:
  penstock log repair penstock-data/orders-0 --dry-run
  penstock log repair penstock-data/orders-0 --only-replica
  penstock log repair penstock-data --yes")]
pub struct Options {
    /// A data folder, or one partition's folder in it
    path: PathBuf,
    /// The partition has no other replica, so drop only the damaged batches and keep what follows.
    /// If it has others, they would differ from this one for good
    #[arg(long)]
    only_replica: bool,
    /// Say what would be dropped, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    consent: Consent,
}

impl Options {
    pub fn run(self, format: Format) -> Result {
        let target = Target::at(&self.path)?;
        let root = target.root.as_deref().ok_or_else(|| {
            Error::new(format!(
                "{} is not in a data folder, whose journal it may need",
                self.path.display()
            ))
        })?;
        let _lock = lock(root)?.ok_or_else(|| {
            Error::new(format!(
                "a broker is using {}; stop it first",
                root.display()
            ))
        })?;
        let journals = Journal::find(root).map_err(Error::new)?;
        let damaged_journals = Vec::from_iter(journals.iter().filter_map(describe_journal));
        let mut surveys = damaged_partitions(&target)?;
        for damage in &damaged_journals {
            tell(format!("Damaged: {damage}"));
        }
        if !damaged_journals.is_empty() || (!journals.is_empty() && !surveys.is_empty()) {
            tell(
                "A crash left a journal. It must be replayed first, which drops nothing and may mend something.",
            );
            if !self.dry_run {
                self.consent.ask("replay the journal")?;
                replay_journals(root).map_err(Error::new)?;
                surveys = damaged_partitions(&target)?;
            }
        }

        let plans = Vec::from_iter(surveys.iter().map(|survey| self.plan(survey)));
        let mut originals = Vec::new();
        if !plans.is_empty() {
            format.preview(plans.join("\n\n"))?;
            if !self.dry_run {
                self.consent
                    .ask(&format!("repair {}", count(surveys.len(), "partition")))?;
                originals = self.carry_out(&surveys)?;
            }
        }
        let repairs = surveys.iter().enumerate().map(|(index, survey)| {
            let dropped = self.dropped(survey).into_iter();
            let dropped = dropped.map(|it| json!({"start_offset": it.start.0, "end_offset": it.end.0}));
            let original = originals.get(index).map(|path| path.to_string_lossy());
            json!({"name": name(&survey.folder), "dropped": Vec::from_iter(dropped), "original": original})
        });
        let outcome = json!({"applied": !self.dry_run, "partitions": Vec::from_iter(repairs)});
        format.show(&outcome, |_| match () {
            () if plans.is_empty() && damaged_journals.is_empty() => {
                "There is no damage.".to_owned()
            }
            () if self.dry_run => "Nothing was changed.".to_owned(),
            () if plans.is_empty() => "Replayed what was sound in the journal.".to_owned(),
            () => format!("Repaired {}.", count(surveys.len(), "partition")),
        })
    }

    fn keep(&self) -> Keep {
        if self.only_replica {
            Keep::All
        } else {
            Keep::Prefix
        }
    }

    fn dropped(&self, survey: &Survey) -> Vec<Range<Offset>> {
        match survey.cut(self.keep()) {
            Some(cut) => std::iter::once(cut.offsets.start..survey.offsets.end).collect(),
            None => {
                let lost = survey.damage.iter().map(|fault| fault.offsets.clone());
                lost.filter(|offsets| !offsets.is_empty()).collect()
            }
        }
    }

    fn plan(&self, survey: &Survey) -> String {
        let mut lines = vec![name(&survey.folder)];
        lines.extend(
            survey
                .damage
                .iter()
                .map(|fault| format!("Damaged: {}", describe(fault))),
        );
        lines.extend(
            survey
                .torn_tail
                .iter()
                .map(|fault| format!("Torn: {}", describe(fault))),
        );
        let dropped = self.dropped(survey);
        let spans = Vec::from_iter(dropped.iter().map(span)).join(", ");
        if let Some(cut) = survey.cut(self.keep()) {
            let lost: i64 = survey
                .damage
                .iter()
                .map(|it| it.offsets.end - it.offsets.start)
                .sum();
            let sound = survey.offsets.end - cut.offsets.start - lost;
            lines.push(format!(
                "Drops {spans}, the rest of the log. Unless a peer has them, new records will get \
                 those offsets, so reset the groups that have read past them."
            ));
            if sound > 0 {
                let sound = count(sound, "undamaged offset");
                lines.push(format!(
                    "That includes {sound}, which --only-replica would keep."
                ));
            }
        } else if dropped.is_empty() {
            lines.push("Keeps every good batch.".to_owned());
        } else {
            lines.push(format!(
                "Drops {spans}. Every other record keeps its offset."
            ));
            lines.push("This is safe only if the partition has no other replica.".to_owned());
        }
        if survey.has_transactions && !dropped.is_empty() {
            lines.push(
                "A transaction may lose records or its marker, and then stay open.".to_owned(),
            );
        }
        lines.join("\n  ")
    }

    fn carry_out(&self, surveys: &[Survey]) -> Result<Vec<PathBuf>> {
        let mut originals = Vec::new();
        for survey in surveys {
            let name = name(&survey.folder);
            let original = survey.repair(self.keep());
            let original = original
                .map_err(|cause| Error::new(cause).context(format!("cannot repair {name}")))?;
            tell(format!(
                "The original of {name} is now {}.",
                original.display()
            ));
            originals.push(original);
        }
        Ok(originals)
    }
}

fn damaged_partitions(target: &Target) -> Result<Vec<Survey>> {
    let mut surveys = Vec::new();
    for folder in target.partitions()? {
        let survey = Survey::of(&folder).map_err(Error::new)?;
        surveys.extend((!survey.damage.is_empty()).then_some(survey));
    }
    Ok(surveys)
}
