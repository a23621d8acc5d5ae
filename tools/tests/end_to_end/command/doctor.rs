//! `penstock doctor`. Each check is made to fail, and a start is tried to see that the two agree.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use penstock_engine::offline::Journal;
use penstock_harness::Process;
use rustix::thread::{CapabilitySet, remove_capability_from_bounding_set};
use serde_json::Value;
use tempfile::TempDir;

use super::run::{Outcome, Running};
use crate::batch::Batch;
use crate::broker::{Broker, wait_until};
use crate::driver::Driver;
use crate::image::Image;
use crate::kernel::{fail_io_uring, on_own_thread};
use crate::lifecycle::assert_start_refused;

/// The usual temporary folder is more often on tmpfs than this one.
const DISK: &str = env!("CARGO_TARGET_TMPDIR");

fn new_folder() -> TempDir {
    TempDir::new_in(DISK).unwrap()
}

/// Runs the subcommand `words` by way of the program `wrapper`, which changes what it inherits.
fn run(wrapper: &str, words: &str, folder: &Path, settings: &[&str]) -> Outcome {
    let mut command = Command::new("env");
    command.arg("-i").args(wrapper.split_whitespace());
    command.arg(env!("CARGO_BIN_EXE_penstock"));
    let log_dirs = format!("log.dirs={}", folder.display());
    let usual = [
        &log_dirs,
        "listeners=PLAINTEXT://127.0.0.1:0",
        "num.shards=2",
    ];
    command.args(words.split(' '));
    for setting in usual.iter().chain(settings) {
        command.args(["--override", setting]);
    }
    command.stdout(Stdio::piped()).stderr(Stdio::piped());
    Running::new(Process::spawn(&mut command).unwrap()).finish()
}

struct Report(Vec<Value>);

impl Report {
    fn of(folder: &Path, settings: &[&str]) -> Report {
        Report::under("", folder, settings)
    }

    fn under(wrapper: &str, folder: &Path, settings: &[&str]) -> Report {
        let outcome = run(wrapper, "doctor --json", folder, settings);
        let findings: Vec<Value> = serde_json::from_slice(&outcome.stdout).expect(&outcome.stderr);
        let has_problem = findings.iter().any(|it| it["result"] == "problem");
        assert_eq!(outcome.status, Some(if has_problem { 3 } else { 0 }));
        Report(findings)
    }

    fn says(&self, result: &str, check: &str, words: &[&str]) -> bool {
        self.0.iter().any(|it| {
            let text = format!("{} {}", it["found"], it["advice"]);
            it["result"] == result && it["check"] == check && words.iter().all(|w| text.contains(w))
        })
    }

    /// Unless `result` is a problem, there must be none.
    #[track_caller]
    fn has(&self, result: &str, check: &str, words: &[&str]) -> &Report {
        assert!(self.says(result, check, words), "{:#?}", self.0);
        let mut results = self.0.iter().map(|it| &it["result"]);
        assert!(
            result == "problem" || results.all(|it| it != "problem"),
            "{:#?}",
            self.0
        );
        self
    }
}

/// Has the children of this thread obey what binds an ordinary user, even when they are root's.
fn give_up(capability: CapabilitySet) {
    if rustix::process::geteuid().is_root() {
        remove_capability_from_bounding_set(capability).unwrap();
    }
}

/// Each path below `folder`, with the time of its last change.
fn changes(folder: &Path) -> BTreeMap<PathBuf, (i64, i64)> {
    let about = fs::metadata(folder).unwrap();
    let mut all = BTreeMap::from([(folder.to_owned(), (about.ctime(), about.ctime_nsec()))]);
    for entry in fs::read_dir(folder).into_iter().flatten() {
        all.extend(changes(&entry.unwrap().path()));
    }
    all
}

/// A broker that was killed with a record in its journal.
fn crashed() -> (Broker, PathBuf) {
    let mut broker = Broker::start_in(Path::new(DISK), &[]);
    let mut driver = Driver::connect(&broker.address());
    let topic = driver.create(1, &[]);
    // Appends are synced in place until the journal's file has been made.
    wait_until("a record in the journal", || {
        driver.produce(&topic, 0, &Batch::of(&["one"])).unwrap();
        Journal::find(broker.folder()).is_ok_and(|found| !found.is_empty())
    });
    let report = Report::of(broker.folder(), &[]);
    report.has("problem", "folder", &["another process", "stop it"]);
    broker.kill();
    let partition = broker.partition_folder(&topic.name, 0);
    (broker, partition)
}

#[test]
fn a_sound_machine_passes_and_no_folder_is_created_or_changed() {
    let parent = new_folder();
    let before = changes(parent.path());
    let outcome = run("", "doctor", &parent.path().join("a/b"), &[]);
    outcome.shows(0, "ok io_uring a ring for each shard (2)");
    outcome.shows(0, "ok settings valid");
    assert!(outcome.ok().contains("a/b is new"));
    assert_eq!(changes(parent.path()), before);

    let (broker, _) = crashed();
    let before = changes(broker.folder());
    Report::of(broker.folder(), &[]).has("ok", "folder", &["this node's", "journal"]);
    assert_eq!(changes(broker.folder()), before);
}

#[test]
fn settings_are_read_as_a_start_reads_them() {
    let folder = new_folder();
    run("", "doctor", folder.path(), &["num.partitions=0"]).fails("num.partitions");
    Report::under("PENSTOCK_LOG_FLUSH_INTERVAL_MS=100", folder.path(), &[]).has(
        "warning",
        "settings",
        &["a power cut can lose"],
    );
    let file = folder.path().join("server.properties");
    let key = folder.path().join("absent.pem");
    let text = "listener.security.protocol.map=PLAINTEXT:SSL\nssl.keystore.location=";
    fs::write(&file, format!("{text}{}", key.display())).unwrap();
    let words = format!("doctor --config {}", file.display());
    let outcome = run("", &words, folder.path(), &[]);
    outcome.shows(3, "problem settings");
    assert!(outcome.text(3).contains("absent.pem"));
    outcome.says(3, "found: 1 problem");
}

#[test]
fn an_old_kernel_gets_a_warning() {
    Report::under("setarch --uname-2.6", new_folder().path(), &[]).has(
        "warning",
        "kernel",
        &["Linux 2.6", "6.0 or later"],
    );
}

#[test]
fn blocked_io_uring_is_a_problem_only_where_it_is_demanded() {
    let folder = new_folder();
    on_own_thread(|| {
        fail_io_uring(libc::EPERM);
        let report = |backend| Report::of(folder.path(), &[backend]);
        report("io.backend=auto").has("warning", "io_uring", &["serve on epoll", "seccomp"]);
        report("io.backend=io_uring").has("problem", "io_uring", &["demands", "seccomp"]);
        report("io.backend=epoll").has("ok", "io_uring", &["not used"]);
    });
}

#[test]
fn too_little_locked_memory_is_named() {
    let (folder, limit) = (new_folder(), "prlimit --memlock=4096");
    on_own_thread(|| {
        // Only some kernels count rings as locked memory, so this stands in for one that does.
        fail_io_uring(libc::ENOMEM);
        Report::under(limit, folder.path(), &[]).has("warning", "io_uring", &["4 KiB", "MEMLOCK"]);
    });
}

#[test]
fn limits_on_files_are_a_problem_only_where_they_stop_the_start() {
    let folder = new_folder();
    let under = |limit, settings: &[&str]| Report::under(limit, folder.path(), settings);
    under("prlimit --nofile=64:2000", &[]).has("warning", "open-files", &["2000", "LimitNOFILE"]);
    under("prlimit --nofile=64:2000", &["max.connections=500"]).has("ok", "open-files", &["2000"]);
    under("prlimit --fsize=1000000", &[]).has("warning", "file-size", &["1000000", "ulimit -f"]);
    under("prlimit --nofile=14", &["num.shards=20"])
        .has("problem", "open-files", &["too low"])
        .has("problem", "io_uring", &["of the 20 shards", "open files"]);
    under("prlimit --nofile=15", &[]).has("problem", "open-files", &["too low"]);
    run("prlimit --nofile=15", "serve", folder.path(), &[]).fails("Too many open files");
}

#[test]
fn a_folder_in_memory_is_not_durable() {
    let folder = TempDir::new_in("/dev/shm").unwrap();
    Report::of(&folder.path().join("data"), &[]).has("problem", "file-system", &["tmpfs", "local"]);
}

#[test]
fn a_lack_of_room_is_a_problem_only_where_it_stops_the_start() {
    let reserve = format!("log.dir.reserved.bytes={}", i64::MAX);
    Report::of(new_folder().path(), &[&reserve]).has("warning", "room", &["every produce"]);
    let Some(image) = Image::mount_or_skip() else {
        return;
    };
    let folder = image.root().join("data");
    Report::of(&folder, &["log.dir.reserved.bytes=0"])
        .has("warning", "room", &["journals"])
        .has("ok", "file-system", &["ext4"]);
    image.fill();
    Report::of(&folder, &[]).has("problem", "room", &["0 MiB"]);
    assert_start_refused(&folder, &[], &["No space left"]);
}

#[test]
fn a_folder_that_a_start_refuses_is_a_problem_for_the_same_reason() {
    let (broker, _) = crashed();
    let folder = broker.folder();
    let both_refuse = |folder: &Path, settings: &[&str], cause| {
        Report::of(folder, settings).has("problem", "folder", &[cause]);
        assert_start_refused(folder, settings, &[cause]);
    };
    both_refuse(folder, &["node.id=7"], "but node.id is 7");
    both_refuse(&folder.join("identity.json"), &[], "not a folder");
    both_refuse(&folder.join("identity.json/data"), &[], "Not a directory");

    let with = |name, change: fn(&mut Vec<u8>), cause| {
        let path = folder.join(name);
        let original = fs::read(&path).unwrap();
        let mut changed = original.clone();
        change(&mut changed);
        fs::write(&path, changed).unwrap();
        both_refuse(folder, &[], cause);
        fs::write(&path, original).unwrap();
    };
    let later: fn(&mut Vec<u8>) = |bytes| *bytes = br#"{"version":9}"#.to_vec();
    with("identity.json", later, "format version 9");
    fs::remove_file(folder.join("quorum/log.copy")).unwrap();
    with("quorum/log", |bytes| bytes[11] = 9, "format version 9");
    with("quorum/log", |bytes| bytes[40] ^= 1, "a record is bad");
    fs::write(folder.join("meta.properties"), "").unwrap();
    both_refuse(folder, &[], "Apache Kafka");
}

#[test]
fn what_this_user_cannot_write_is_named() {
    let ((broker, partition), parent) = (crashed(), new_folder());
    let while_read_only = |path: &Path, folder: &Path, result, words: &[&str]| {
        let before = fs::metadata(path).unwrap().permissions();
        fs::set_permissions(path, Permissions::from_mode(0o500)).unwrap();
        on_own_thread(|| {
            give_up(CapabilitySet::DAC_OVERRIDE);
            Report::of(folder, &[]).has(result, "folder", words);
            if result == "problem" {
                assert_start_refused(folder, &[], &["Permission denied"]);
            }
        });
        fs::set_permissions(path, before).unwrap();
    };
    let (folder, new) = (broker.folder(), parent.path().join("data"));
    while_read_only(parent.path(), &new, "problem", &["not writable", "owns"]);
    while_read_only(folder, folder, "problem", &["not writable"]);
    let log = folder.join("quorum/log");
    while_read_only(&log, folder, "problem", &["quorum/log", "chown"]);
    while_read_only(&partition, folder, "warning", &["-0", "chown"]);
}

#[test]
fn further_folders_and_journals_are_checked_too() {
    let (mut broker, _) = crashed();
    for journal in fs::read_dir(broker.folder().join("journal")).unwrap() {
        let path = journal.unwrap().path();
        let mut bytes = fs::read(&path).unwrap();
        bytes[10] ^= 1;
        fs::write(path, bytes).unwrap();
    }
    Report::of(broker.folder(), &[]).has("warning", "folder", &[".jnl is damaged", "repair"]);

    let (first, further) = (broker.folder().to_owned(), new_folder());
    fs::remove_dir_all(first.join("journal")).unwrap();
    let beside =
        |first: &Path| format!("log.dirs={},{}", first.display(), further.path().display());
    Report::of(&first, &[&beside(&first)]).has("ok", "folder", &["is new"]);
    broker.restart(&[&beside(&first)]);
    broker.terminate();
    let report = Report::of(&first, &[&beside(&first)]);
    let name = further.path().to_str().unwrap();
    report.has("ok", "folder", &[name, "this node's"]);
    Report::of(&first, &[]).has("warning", "folder", &[name, "is missing"]);
    let other = new_folder();
    let (stranger, cause) = (beside(other.path()), "beside another first folder");
    Report::of(&first, &[&stranger]).has("problem", "folder", &[cause]);
    assert_start_refused(&first, &[&stranger], &[cause]);
}
