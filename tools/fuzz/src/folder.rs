//! A data folder that the engine wrote, the edits that an input makes to it, and its recovery.
//!
//! An input picks a folder and one of two kinds of harm. *Decay* leaves checksums as they are, so
//! the engine must notice it. *Forgery* mends them, so the files may then say anything, and the
//! engine need only come to an end without a panic, and to the same end again.

use std::collections::BTreeMap;
use std::mem::{Discriminant, discriminant};
use std::ops::Range;

use penstock_engine::disk::Disk;
use penstock_engine::format::Batch;
use penstock_engine::{Error, LogConfig, Offset};

use crate::fixture::{EPOCH, Fixture};
use crate::reader::{Read, look_up, read_verified};
use crate::workload::{self, Written, bytes_of};
use crate::{checksums, take};

const MOST_EDITS: usize = 8;
const FORGED: u8 = 0x80;

pub type Files = BTreeMap<String, Vec<u8>>;

pub struct Folder {
    pub files: Files,
    pub logs: Vec<Written>,
    config: LogConfig,
}

/// A folder after an input's edits.
pub struct Harmed<'a> {
    pub original: &'a Folder,
    pub files: Files,
    pub is_forged: bool,
}

/// What a log has, or why it is closed.
pub type Outcome = Result<Read, Error>;

impl Folder {
    /// The files that a drive has now.
    pub fn of(fixture: &Fixture, logs: Vec<Written>, config: LogConfig) -> Folder {
        let files = files_on(fixture);
        Folder {
            files,
            logs,
            config,
        }
    }

    /// Inputs that make each kind of edit to each file.
    pub fn seeds(folders: &[Folder]) -> Vec<Vec<u8>> {
        let mut seeds = Vec::new();
        for (number, folder) in (0..).zip(folders) {
            seeds.push(vec![number]);
            for file in 0..folder.files.len() as u8 {
                seeds.extend((0..4).map(|kind| vec![number, file, kind, 1, 0, 30, 1, 4]));
                seeds.push(vec![number | FORGED, file, 0, 1, 0, 45, 1, 4]);
            }
        }
        seeds
    }

    pub fn harm<'a>(folders: &'a [Folder], mut input: &[u8]) -> Option<Harmed<'a>> {
        let [choice] = take(&mut input)?;
        let original = &folders[usize::from(choice & !FORGED) % folders.len()];
        let mut harmed = Harmed {
            original,
            files: original.files.clone(),
            is_forged: choice & FORGED != 0,
        };
        for _ in 0..MOST_EDITS {
            harmed.edit(&mut input);
        }
        for (path, bytes) in &mut harmed.files {
            if harmed.is_forged && *bytes != original.files[path] {
                match path.rsplit_once('.') {
                    Some((_, "log")) => checksums::mend_batches(bytes),
                    Some((_, "jnl")) => checksums::mend_journal(bytes),
                    _ => checksums::mend_side_file(bytes),
                }
            }
        }
        Some(harmed)
    }
}

impl Harmed<'_> {
    /// An edit is a file, a kind, a batch or frame, a distance from that, and up to 15 bytes.
    fn edit(&mut self, input: &mut &[u8]) -> Option<()> {
        let [file, kind, unit, high, low, length] = take(input)?;
        let new = input.split_off(..usize::from(length % 16))?;
        let all = &self.original.files;
        let (path, original) = all.iter().nth(usize::from(file) % all.len())?;
        let units = match path.rsplit_once('.') {
            Some((_, "log")) => checksums::batches(original),
            Some((_, "jnl")) => checksums::frames(original),
            _ => Vec::new(),
        };
        let unit = units.get(usize::from(unit) % (units.len() + 1));
        let bytes = self.files.get_mut(path)?;
        let distance = usize::from(u16::from_be_bytes([high, low]));
        let at = (unit.map_or(0, |unit| unit.start) + distance) % (bytes.len() + 1);
        match (kind % 6, self.is_forged) {
            (1, _) => bytes.truncate(at),
            (2, _) => drop(self.files.remove(path)),
            (3, _) => bytes.iter_mut().skip(at).take(512).for_each(|it| *it = 0),
            (4, true) => drop(bytes.splice(at..bytes.len().min(at + 1), new.iter().copied())),
            (5, true) => drop(bytes.drain(at..bytes.len().min(at + new.len()))),
            _ => {
                bytes.resize(bytes.len().max(at + new.len()), 0);
                for (byte, new) in bytes[at..].iter_mut().zip(new) {
                    // libFuzzer copies what a comparison wanted into its input, and with plain
                    // bytes would so mend a checksum by itself.
                    let decayed = *byte ^ new.wrapping_mul(167);
                    *byte = if self.is_forged { *new } else { decayed };
                }
            }
        }
        Some(())
    }

    /// Whether every file whose path has `part` is as it was written.
    pub fn has_intact(&self, part: &str) -> bool {
        (self.original.files.iter())
            .all(|(path, bytes)| !path.contains(part) || self.files.get(path) == Some(bytes))
    }

    /// Recovers each log, and checks what must hold whatever the harm:
    ///
    /// - A log is refused with an error that names damage, or can be read and searched.
    /// - A refusal cuts nothing.
    /// - A second recovery, after a power cut, comes to the same ends.
    /// - After decay, a log gives the written batches at their offsets, refuses offsets only in a
    ///   segment that was harmed, and takes more batches.
    pub fn recover(&self) -> Vec<Outcome> {
        let fixture = workload::fixture(1, 0);
        for (path, bytes) in &self.files {
            let (folder, _) = path.rsplit_once('/').expect("a file in a folder");
            // It fails if the folder is there already.
            let _ = fixture.wait(fixture.store.disk().create_folder(folder.as_ref()));
            fixture.drive.overwrite(path, bytes.clone());
        }
        fixture
            .wait(fixture.store.disk().sync_folder("/".as_ref()))
            .unwrap();

        let logs = &self.original.logs;
        let fixture = fixture.kill();
        let first: Vec<_> = logs
            .iter()
            .map(|it| self.open(&fixture, it, false))
            .collect();
        let fixture = fixture.cut_power();
        for (written, first) in logs.iter().zip(&first) {
            let second = self.open(&fixture, written, true);
            assert_eq!(ends(first), ends(&second));
            for outcome in [first, &second] {
                match outcome {
                    Ok(read) if !self.is_forged => self.check_written(read, written),
                    Ok(_) => {}
                    Err(error) => self.check_refusal(error),
                }
            }
        }
        fixture.drive.kill();
        first
    }

    fn open(&self, fixture: &Fixture, written: &Written, appends: bool) -> Outcome {
        let before = files_on(fixture);
        let opened = fixture.try_open(&written.name, &self.original.config);
        let log = opened.inspect_err(|_| {
            let after = files_on(fixture);
            for (path, bytes) in before.iter().filter(|(path, _)| path.ends_with(".log")) {
                // A forged checkpoint may disown a segment.
                let is_kept = after.get(path).map_or(self.is_forged, |it| it == bytes);
                assert!(is_kept, "a refusal changed {path}");
            }
        })?;
        let read = read_verified(fixture, &log);
        let is_indexed = look_up(fixture, &log, &read);
        assert!((read.is_whole && is_indexed && log.is_open()) || self.is_forged);
        if appends {
            let batch = workload::batch(0, 10).placed(read.offsets.end, EPOCH);
            let appended = log.append_copy(batch);
            assert!(appended.is_ok() || self.is_forged, "{appended:?}");
            fixture.hold(&log);
        }
        Ok(read)
    }

    fn check_written(&self, read: &Read, written: &Written) {
        for found in &read.batches {
            let is_there = |it: &&Batch| it.base_offset() == found.base_offset();
            let expected = written.batches.iter().find(is_there);
            let expected = expected.expect("an invented batch");
            // No checksum covers the epoch, so one that decays into another possible one passes.
            let found = (found.clone()).placed(found.base_offset(), expected.leader_epoch());
            assert!(bytes_of(&found) == bytes_of(expected), "{found:?}");
        }
        for range in read.refused.iter().filter(|_| !written.is_damaged) {
            let at = format!("/{}/{:020}.log", written.name, range.start.0);
            let mut earlier = self.original.files.range(..=at).map(|(path, _)| path);
            let segment = earlier.rfind(|path| path.ends_with(".log")).unwrap();
            assert!(!self.has_intact(segment), "{range:?} is sound");
        }
    }

    fn check_refusal(&self, error: &Error) {
        match error {
            Error::Damaged { .. } | Error::JournalDamaged { .. } => {}
            Error::NewerFormat { .. } | Error::OtherTopic { .. } | Error::Journal { .. }
                if self.is_forged => {}
            _ if self.is_forged && error.is_shortage() => {}
            _ => panic!("the error names no damage: {error}"),
        }
    }
}

fn files_on(fixture: &Fixture) -> Files {
    let mut files = Files::new();
    for folder in fixture.drive.names("/") {
        for name in fixture.drive.names(format!("/{folder}")) {
            let path = format!("/{folder}/{name}");
            files.extend(fixture.drive.contents(&path).map(|bytes| (path, bytes)));
        }
    }
    files
}

/// Of two damaged places either may be met first, so only the kind of an error counts.
fn ends(outcome: &Outcome) -> Result<&Range<Offset>, Discriminant<Error>> {
    outcome.as_ref().map(|it| &it.offsets).map_err(discriminant)
}
