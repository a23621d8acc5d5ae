//! The log and snapshot files, without Raft running.

use std::{fs, io};

use openraft::storage::{RaftLogStorage, RaftStateMachine};
use openraft::testing::log::{StoreBuilder, Suite};
use openraft::{StorageError, StorageHelper};
use tempfile::{TempDir, tempdir};

use super::*;
use crate::store::file::HEADER_BYTES;
use crate::store::format::{Entry, LogId, Proposal, Quorum, Record, SnapshotMeta, Vote, VoterId};
use crate::store::log::{Log, StoredLog};
use crate::store::mirror;
use crate::store::state_machine::StateMachine;

impl From<u64> for VoterId {
    fn from(node: u64) -> VoterId {
        VoterId {
            node: NodeId(node as i32),
            directory: Uuid::nil(),
        }
    }
}

fn block_on<T>(future: impl Future<Output = T>) -> T {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .build();
    runtime.unwrap().block_on(future)
}

pub(super) fn open(path: &Path) -> Log {
    StoredLog::read(path).unwrap().open().unwrap()
}

fn log_id(index: u64) -> LogId {
    LogId::new(*Vote::new(1, 1.into()).leader_id(), index)
}

pub(super) fn entry(index: u64) -> Record {
    let payload = openraft::EntryPayload::Normal(Proposal::Command(Command::AllocateProducerIds));
    Record::Entry(Entry {
        log_id: log_id(index),
        payload,
    })
}

pub(super) fn indexes(path: &Path) -> io::Result<Vec<u64>> {
    let entries = StoredLog::read(path)?.state.entries;
    Ok(entries.iter().map(|entry| entry.log_id.index).collect())
}

/// The file when it is new, and after each of `count` entries.
pub(super) fn history(count: u64) -> Vec<Vec<u8>> {
    let folder = tempdir().unwrap();
    let path = folder.path().join("log");
    let log = open(&path);
    let mut versions = vec![fs::read(&path).unwrap()];
    for index in 0..count {
        log.write(vec![entry(index)]).unwrap();
        versions.push(fs::read(&path).unwrap());
    }
    versions
}

pub(super) fn empty_log() -> Vec<u8> {
    history(0).remove(0)
}

/// The `later` file, as if nothing had been synced since the `earlier` one.
pub(super) fn with_header_of(earlier: &[u8], later: &[u8]) -> Vec<u8> {
    [&earlier[..HEADER_BYTES], &later[HEADER_BYTES..]].concat()
}

#[test]
fn openrafts_storage_suite_passes() {
    struct Builder;
    impl StoreBuilder<Quorum, Log, StateMachine, TempDir> for Builder {
        async fn build(&self) -> Result<(TempDir, Log, StateMachine), StorageError<Quorum>> {
            let folder = tempdir().unwrap();
            let log = open(&folder.path().join("log"));
            let machine = StateMachine::load(&folder.path().join("snapshot")).unwrap();
            Ok((folder, log, machine))
        }
    }
    block_on(Suite::test_all(Builder)).unwrap();
}

#[test]
fn votes_truncations_and_purges_survive_reopening() {
    let folder = tempdir().unwrap();
    let path = folder.path().join("log");
    let mut log = open(&path);
    let vote = Vote::new(7, 2.into());
    block_on(log.save_vote(&vote)).unwrap();
    log.write((0..6).map(entry).collect()).unwrap();
    block_on(log.truncate_after(Some(log_id(3)))).unwrap();
    assert_eq!(indexes(&path).unwrap(), [0, 1, 2, 3]);

    let mut log = open(&path);
    block_on(log.purge(log_id(1))).unwrap();
    log.write(vec![entry(4)]).unwrap();
    assert_eq!(indexes(&path).unwrap(), [2, 3, 4]);
    let state = StoredLog::read(&path).unwrap().state;
    assert_eq!((state.vote, state.purged), (Some(vote), Some(log_id(1))));
}

#[test]
fn a_torn_tail_is_cut_at_every_length() {
    let versions = history(3);
    let whole = with_header_of(&versions[1], &versions[3]);
    let folder = tempdir().unwrap();
    let path = folder.path().join("log");
    for length in versions[1].len()..whole.len() {
        let kept = if length < versions[2].len() { 1 } else { 2 };
        // The file's length may have reached the disk without its data.
        let zero_filled = [&whole[..length], &vec![0; whole.len() - length]].concat();
        for torn in [&whole[..length], &zero_filled] {
            fs::write(&path, torn).unwrap();
            assert_eq!(indexes(&path).unwrap().len(), kept, "torn at {length}");
        }
    }
}

#[test]
fn whole_records_behind_a_torn_one_do_not_come_back() {
    let versions = history(3);
    let mut bytes = with_header_of(&versions[1], &versions[3]);
    bytes[versions[1].len()..versions[2].len()].fill(0);
    let folder = tempdir().unwrap();
    let path = folder.path().join("log");
    fs::write(&path, bytes).unwrap();
    open(&path).write(vec![entry(1)]).unwrap();
    assert_eq!(indexes(&path).unwrap(), [0, 1]);
}

#[test]
fn any_damage_to_synced_bytes_is_reported_with_its_place() {
    let versions = history(2);
    let folder = tempdir().unwrap();
    let path = folder.path().join("log");
    for position in 0..versions[2].len() {
        let frame = versions
            .iter()
            .map(Vec::len)
            .rfind(|start| *start <= position)
            .unwrap_or(0);
        let mut flipped = versions[2].clone();
        flipped[position] ^= 0x10;
        for bytes in [&flipped, &versions[2][..position]] {
            fs::write(&path, bytes).unwrap();
            let message = indexes(&path).unwrap_err().to_string();
            let expected = if bytes == flipped && (8..12).contains(&position) {
                format!("{} has format version", path.display())
            } else {
                format!("{} is damaged at byte {frame}:", path.display())
            };
            assert!(message.starts_with(&expected), "{position}: {message}");
        }
    }
}

/// An entry from the leader of term 2.
fn rival(index: u64) -> Record {
    let log_id = LogId::new(*Vote::new(2, 2.into()).leader_id(), index);
    let payload = openraft::EntryPayload::Blank;
    Record::Entry(Entry { log_id, payload })
}

#[test]
fn a_crash_while_entries_are_replaced_never_mixes_the_two_logs() {
    let folder = tempdir().unwrap();
    let path = folder.path().join("log");
    let mut log = open(&path);
    log.write((0..4).map(entry).collect()).unwrap();
    let before = fs::read(&path).unwrap();
    block_on(log.truncate_after(Some(log_id(1)))).unwrap();
    assert_eq!(
        indexes(&path).unwrap(),
        [0, 1],
        "the truncation is written when it returns"
    );
    log.write(vec![rival(2), rival(3)]).unwrap();
    drop(log);

    let whole = with_header_of(&before, &fs::read(&path).unwrap());
    let mut seen = Vec::new();
    fs::write(mirror::copy_of(&path), &before).unwrap();
    for length in before.len()..=whole.len() {
        fs::write(&path, &whole[..length]).unwrap();
        let entries = StoredLog::read(&path).unwrap().state.entries;
        seen.push(Vec::from_iter(
            entries.iter().map(|entry| entry.log_id.leader_id.term),
        ));
    }
    seen.dedup();
    assert_eq!(
        seen,
        [&[1, 1, 1, 1][..], &[1, 1], &[1, 1, 2], &[1, 1, 2, 2]]
    );
}

#[test]
fn a_crash_at_any_step_of_installing_a_snapshot_leaves_the_old_state_or_the_new() {
    let vote = Vote::new_committed(2, 2.into());
    // The snapshot ends inside the entries that it contradicts, or beyond them.
    for (index, steps) in [2, 9]
        .into_iter()
        .flat_map(|index| (0..=5).map(move |n| (index, n)))
    {
        let folder = tempdir().unwrap();
        let path = folder.path().join("log");
        let snapshot = folder.path().join("snapshot");
        let mut log = open(&path);
        let mut machine = StateMachine::load(&snapshot).unwrap();
        log.write((0..4).map(entry).collect()).unwrap();
        let last = LogId::new(vote.leader_id, index);
        let meta = SnapshotMeta {
            last_log_id: Some(last),
            ..SnapshotMeta::default()
        };
        let mut image = Image::default();
        image.version = index;
        log.write(vec![Record::Vote(vote)]).unwrap();
        for step in 0..steps {
            match step {
                0 => block_on(log.truncate_after(Some(log_id(0)))),
                1 => fs::write(folder.path().join("snapshot.new"), "torn"),
                2 => block_on(machine.install_snapshot(&meta, Arc::new(image.clone()))),
                3 => log.write(vec![Record::Purge(last)]),
                _ => block_on(log.purge(last)),
            }
            .unwrap();
        }
        drop((log, machine));

        let mut log = open(&path);
        let mut machine = StateMachine::load(&snapshot).unwrap();
        block_on(StorageHelper::new(&mut log, &mut machine).get_initial_state()).unwrap();
        let found = (
            machine.image.borrow().version,
            block_on(log.get_log_state()).unwrap().last_log_id,
        );
        let expected = match steps {
            0 => (0, Some(log_id(3))),
            1 | 2 => (0, Some(log_id(0))),
            _ => (index, Some(last)),
        };
        assert_eq!(found, expected, "after {steps} steps towards entry {index}");
    }
}

#[test]
fn only_synced_entries_of_the_current_leader_count_as_synced() {
    let folder = tempdir().unwrap();
    let log = open(&folder.path().join("log"));
    let old = Vote::new_committed(1, 1.into());
    let new = Vote::new_committed(2, 2.into());
    log.write(vec![Record::Vote(old), entry(0)]).unwrap();
    assert!(log.has_synced(old, Some(log_id(0))));
    let _slow = log.stall();
    let begin = |record| assert!(futures_util::FutureExt::now_or_never(log.save(record)).is_none());
    begin(entry(1));
    assert!(log.has_synced(old, Some(log_id(0))) && !log.has_synced(old, Some(log_id(1))));
    begin(Record::Vote(new));
    assert!(!log.has_synced(old, Some(log_id(0))) && !log.has_synced(new, Some(log_id(0))));
}

#[test]
fn nothing_is_written_after_an_error() {
    let folder = tempdir().unwrap();
    let path = folder.path().join("log");
    let mut log = open(&path);
    log.write(vec![entry(0), entry(1)]).unwrap();
    let obstacle = folder.path().join("log.new");
    fs::create_dir(&obstacle).unwrap();
    block_on(log.purge(log_id(0))).unwrap();
    assert!(block_on(log.failure()).to_string().contains("cannot write"));
    fs::remove_dir(obstacle).unwrap();
    log.write(vec![entry(2)]).unwrap_err();
    assert_eq!(indexes(&path).unwrap(), [1]);
}

/// Much of the JSON is `openraft`'s, so a new release of it could change the format unnoticed.
#[test]
fn files_of_format_1_still_start() {
    let folder = tempdir().unwrap();
    let stored: serde_json::Value = serde_json::from_str(include_str!("format-1.json")).unwrap();
    let write = |name: &str, magic| {
        let path = folder.path().join("quorum").join(name);
        mirror::replace(&path, magic, stored[name].as_array().unwrap(), 0).unwrap();
        fs::remove_file(mirror::copy_of(&path)).unwrap();
    };
    fs::create_dir(folder.path().join("quorum")).unwrap();
    fs::write(
        folder.path().join("identity.json"),
        stored["identity"].to_string(),
    )
    .unwrap();
    write("log", b"PNSTKLOG");
    write("snapshot", b"PNSTKSNP");

    let node = Node::start(folder.path());
    let image = node.image();
    assert!(
        image
            .topics()
            .map(|topic| &*topic.name)
            .eq(["assigned", "old", "spread"])
    );
    assert_eq!(image.topic("old").unwrap().partitions[0].leader_epoch.0, 1);
    assert!(image.access.peer_secret.is_some());
    assert_eq!(image.brokers[&NODE].endpoints[0].port, 9092);
    assert!(image.was_deleted(Uuid::from_u128(2)) && image.was_deleted(Uuid::from_u128(5)));
    assert_eq!(
        node.run(Command::AllocateProducerIds),
        Outcome::ProducerIds(2000..3000)
    );
}
