//! Damage to the log or the snapshot, and its mending from the second copy.

use std::fs;
use std::path::PathBuf;

use tempfile::{TempDir, tempdir};

use super::files::{entry, history, indexes, open, with_header_of};
use super::*;
use crate::raft::voter::ENTRIES_PER_SNAPSHOT;
use crate::store::mirror::copy_of;

/// A log and its copy, in a folder of their own.
struct Pair {
    paths: [PathBuf; 2],
    _folder: TempDir,
}

impl Pair {
    fn new() -> Pair {
        let folder = tempdir().unwrap();
        let path = folder.path().join("log");
        Pair {
            paths: [path.clone(), copy_of(&path)],
            _folder: folder,
        }
    }

    fn write(&self, contents: [&[u8]; 2]) {
        for (path, bytes) in self.paths.iter().zip(contents) {
            fs::write(path, bytes).unwrap();
        }
    }

    fn indexes(&self) -> Option<Vec<u64>> {
        indexes(&self.paths[0]).ok()
    }

    #[track_caller]
    fn assert_mended_to(&self, expected: &[u8]) {
        drop(open(&self.paths[0]));
        for path in &self.paths {
            let mended = fs::read(path).unwrap();
            assert_eq!(with_header_of(expected, &mended), expected);
        }
    }
}

fn flipped(bytes: &[u8], position: usize) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    bytes[position] ^= 1 << (position % 8);
    bytes
}

#[test]
fn a_flipped_bit_or_a_cut_anywhere_in_either_file_loses_nothing() {
    let whole = history(2).remove(2);
    let pair = Pair::new();
    for position in 0..whole.len() {
        let bad = flipped(&whole, position);
        for contents in [
            [&bad[..], &whole],
            [&whole, &bad],
            [&whole[..position], &whole],
        ] {
            pair.write(contents);
            assert_eq!(pair.indexes(), Some(vec![0, 1]), "at byte {position}");
        }
        if position % 64 == 0 {
            pair.assert_mended_to(&whole);
        }
    }
}

#[test]
fn damage_above_a_synced_length_that_lags_is_not_taken_for_a_torn_tail() {
    let versions = history(2);
    let pair = Pair::new();
    let lagging = with_header_of(&versions[1], &versions[2]);
    pair.write([&flipped(&lagging, lagging.len() - 1), &lagging]);
    assert_eq!(pair.indexes(), Some(vec![0, 1]));
    pair.assert_mended_to(&lagging);
}

#[test]
fn two_damaged_files_mend_each_other_unless_both_lack_the_same_record() {
    let versions = history(3);
    let pair = Pair::new();
    let whole = &versions[3];
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..300 {
        let places = [(); 2].map(|()| random.usize(..whole.len()));
        let [one, other] = places.map(|at| versions.partition_point(|it| it.len() <= at));
        pair.write([&flipped(whole, places[0]), &flipped(whole, places[1])]);
        let expected = (one != other).then(|| vec![0, 1, 2]);
        assert_eq!(pair.indexes(), expected, "at bytes {places:?}");
    }
    pair.write([&flipped(whole, 30), &flipped(whole, whole.len() - 1)]);
    pair.assert_mended_to(whole);
}

#[test]
fn a_copy_from_before_the_last_replacement_gives_way() {
    let old = history(3).remove(3);
    let pair = Pair::new();
    open(&pair.paths[0]).write(vec![entry(2)]).unwrap();
    let new = fs::read(&pair.paths[0]).unwrap();
    pair.write([&new, &old]);
    assert_eq!(pair.indexes(), Some(vec![2]));
    pair.assert_mended_to(&new);
}

#[test]
fn a_file_of_a_later_format_is_refused_and_not_mended() {
    let whole = history(1).remove(1);
    let pair = Pair::new();
    let mut later = whole.clone();
    later[11] = 2;
    let crc = crc32c::crc32c(&later[..20]);
    later[20..24].copy_from_slice(&crc.to_be_bytes());
    pair.write([&later, &whole]);
    let message = indexes(&pair.paths[0]).unwrap_err().to_string();
    assert!(message.contains("has format version 2"), "{message}");
}

#[test]
fn a_lone_node_starts_with_any_one_of_its_files_damaged_or_gone_and_mends_it() {
    let folder = tempdir().unwrap();
    let node = Node::start(folder.path());
    node.register();
    node.run(create("old"));
    node.submit_all((0..ENTRIES_PER_SNAPSHOT).map(|_| Command::AllocateProducerIds));
    let log = node.dir.metadata_log();
    let snapshot = node.dir.metadata_snapshot();
    eventually("there is a snapshot", || copy_of(&snapshot).exists());
    node.run(create("new"));
    drop(node);

    // Each is damaged right after its twin, so the twin must have been mended.
    for path in [copy_of(&log), log, copy_of(&snapshot), snapshot] {
        for is_gone in [true, false] {
            let bytes = fs::read(&path).unwrap();
            fs::write(&path, flipped(&bytes, bytes.len() / 2)).unwrap();
            if is_gone {
                fs::remove_file(&path).unwrap();
            }
            let image = Node::start(folder.path()).image();
            assert!(image.topics().map(|it| &*it.name).eq(["new", "old"]));
        }
    }
}
