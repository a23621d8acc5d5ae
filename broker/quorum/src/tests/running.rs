//! The controller as the broker uses it.

use std::fs;
use std::os::unix::fs::MetadataExt;

use tempfile::{TempDir, tempdir};

use super::*;
use crate::ControllerError;
use crate::raft::voter::ENTRIES_PER_SNAPSHOT;
use crate::store::file::RESERVE_BYTES;
use crate::store::mirror::copy_of;

fn with_topic() -> TempDir {
    let folder = tempdir().unwrap();
    let node = Node::start(folder.path());
    node.register();
    node.run(create("t"));
    folder
}

#[track_caller]
fn assert_refused(folder: &Path, reason: &str) {
    let log = || fs::read(folder.join("quorum/log")).unwrap();
    let before = log();
    let message = Node::try_start(folder).err().expect("the start is refused");
    assert!(message.contains(reason), "{message}");
    assert_eq!(log(), before);
}

#[test]
fn a_restart_keeps_the_cluster_its_topics_and_its_producer_ids() {
    let folder = with_topic();
    let node = Node::start(folder.path());
    assert_eq!(
        node.run(Command::AllocateProducerIds),
        Outcome::ProducerIds(0..1000)
    );
    let before = node.image();
    assert_eq!(before.cluster_id.len(), 22);
    drop(node);

    let node = Node::start(folder.path());
    assert_eq!(node.image().cluster_id, before.cluster_id);
    let secret = |image: &Image| image.access.peer_secret.clone().unwrap();
    assert_eq!(secret(&node.image()), secret(&before));
    assert_ne!(
        secret(&Node::start(with_topic().path()).image()),
        secret(&before)
    );
    assert_eq!(node.dir.cluster_id(), Some(&*before.cluster_id));
    assert_eq!(node.image().topic("t").unwrap(), before.topic("t").unwrap());
    assert_eq!(
        node.run(Command::AllocateProducerIds),
        Outcome::ProducerIds(1000..2000)
    );
}

#[test]
fn an_answer_comes_after_its_image() {
    let folder = with_topic();
    let node = Node::start(folder.path());
    let (sender, answer) = mpsc::channel();
    let latest = node.image.clone();
    node.controller
        .handle()
        .submit(create("new"), move |result| {
            sender
                .send((result, latest.lock().unwrap().clone()))
                .unwrap();
        });
    let (result, image) = answer.recv_timeout(DEADLINE).unwrap();
    assert_eq!(
        result.unwrap(),
        (Outcome::Topics(vec![Ok(())]), image.version)
    );
    assert!(image.topic("new").is_some());
}

#[test]
fn stopping_finishes_earlier_commands_and_refuses_later_ones() {
    let folder = tempdir().unwrap();
    let node = Node::start(folder.path());
    let handle = node.controller.handle();
    let (sender, answers) = mpsc::channel();
    let submit = || {
        let sender = sender.clone();
        handle.submit(Command::AllocateProducerIds, move |result| {
            sender.send(result).unwrap()
        });
    };
    (0..300).for_each(|_| submit());
    node.controller.stop();
    assert_eq!(answers.try_iter().filter(Result::is_ok).count(), 300);
    submit();
    assert!(matches!(
        answers.try_recv(),
        Ok(Err(ControllerError::Stopped))
    ));
}

#[test]
fn a_snapshot_replaces_old_entries_and_a_restart_needs_it() {
    let folder = with_topic();
    let node = Node::start(folder.path());
    let answers = node.submit_all((0..ENTRIES_PER_SNAPSHOT).map(|n| create(&format!("t{n}"))));
    assert!(answers.iter().all(Result::is_ok));
    let log = node.dir.metadata_log();
    let snapshot = node.dir.metadata_snapshot();
    let started = std::time::Instant::now();
    while String::from_utf8_lossy(&fs::read(&log).unwrap()).contains("FormCluster") {
        assert!(started.elapsed() < DEADLINE, "the log was not purged");
        std::thread::sleep(Duration::from_millis(5));
    }
    node.run(create("after"));
    let mut expected = Image::clone(&node.image());
    drop(node);

    let image = Node::start(folder.path()).image();
    expected.version = image.version;
    assert_eq!(*image, expected);

    let mut bytes = fs::read(&snapshot).unwrap();
    bytes[1000] ^= 1;
    let both = [copy_of(&snapshot), snapshot];
    (both.iter()).for_each(|path| fs::write(path, &bytes).unwrap());
    assert_refused(folder.path(), "quorum/snapshot is damaged at byte 24");
    (both.iter()).for_each(|path| fs::remove_file(path).unwrap());
    assert_refused(folder.path(), "quorum/snapshot is missing");
}

#[test]
fn a_first_start_resumes_after_a_crash_at_any_record() {
    let first = tempdir().unwrap();
    drop(DataDir::open(first.path(), NODE).unwrap());
    let identity = fs::read(first.path().join("identity.json")).unwrap();
    let cluster_id = Node::start(first.path()).image().cluster_id.clone();
    let log = fs::read(first.path().join("quorum/log")).unwrap();

    let mut end = files::empty_log().len();
    loop {
        let folder = tempdir().unwrap();
        fs::create_dir(folder.path().join("quorum")).unwrap();
        fs::write(folder.path().join("identity.json"), &identity).unwrap();
        let unsynced = files::with_header_of(&files::empty_log(), &log[..end]);
        fs::write(folder.path().join("quorum/log"), unsynced).unwrap();
        let resumed = Node::start(folder.path()).image().cluster_id.clone();
        let was_formed = String::from_utf8_lossy(&log[..end]).contains("FormCluster");
        assert!(was_formed || end < log.len());
        assert_eq!(resumed == cluster_id, was_formed);
        let dir = DataDir::open(folder.path(), NODE).unwrap();
        assert_eq!(dir.cluster_id(), Some(&*resumed));
        let Some(length) = log[end..].first_chunk() else {
            break;
        };
        end += 8 + u32::from_be_bytes(*length) as usize;
    }
}

#[test]
fn a_log_that_is_not_the_folders_own_is_refused() {
    let folder = with_topic();
    let other = with_topic();
    let log = folder.path().join("quorum/log");
    fs::copy(other.path().join("quorum/log"), &log).unwrap();
    assert_refused(folder.path(), "is that of cluster");
    fs::write(&log, files::empty_log()).unwrap();
    fs::remove_file(copy_of(&log)).unwrap();
    assert_refused(folder.path(), "metadata log is empty");

    let new = tempdir().unwrap();
    let log = DataDir::open(new.path(), NODE).unwrap().metadata_log();
    fs::copy(other.path().join("quorum/log"), log).unwrap();
    assert_refused(new.path(), "names voter 1:");
}

#[test]
fn room_for_a_full_disk_is_reserved_again_at_the_start() {
    let folder = with_topic();
    let log = folder.path().join("quorum/log");
    fs::write(&log, fs::read(&log).unwrap()).unwrap();
    let allocated = || fs::metadata(&log).unwrap().blocks() * 512;
    assert!(allocated() < RESERVE_BYTES);
    let _node = Node::start(folder.path());
    assert!(allocated() >= RESERVE_BYTES);
}
