//! What the broker asks of the kernel: io_uring, cores, the page cache and descriptors.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::thread;

use rustix::fs::{Advice, fadvise};
use rustix::process::Pid;
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};
use tempfile::TempDir;

use crate::batch::Batch;
use crate::broker::{Broker, wait_until};
use crate::driver::{Driver, FETCH, batches};
use crate::lifecycle::{assert_start_refused, segments};

/// Runs `job` on a thread of its own. A child inherits the seccomp filter and the affinity of the
/// thread that spawns it, and the other tests' threads keep theirs.
pub fn on_own_thread<T: Send>(job: impl FnOnce() -> T + Send) -> T {
    thread::scope(|scope| scope.spawn(job).join().unwrap())
}

/// Refuses io_uring to this thread and its children, as Docker's default profile does.
fn block_io_uring() {
    fail_io_uring(libc::EPERM);
}

pub fn fail_io_uring(errno: i32) {
    let filter = SeccompFilter::new(
        [(libc::SYS_io_uring_setup, Vec::new())].into(),
        SeccompAction::Allow,
        SeccompAction::Errno(errno as u32),
        std::env::consts::ARCH.try_into().unwrap(),
    );
    let program: BpfProgram = filter.unwrap().try_into().unwrap();
    seccompiler::apply_filter(&program).unwrap();
}

fn proc_entries(broker: &Broker, name: &str) -> impl Iterator<Item = PathBuf> {
    let entries = fs::read_dir(broker.proc_folder().join(name)).unwrap();
    entries.map(|entry| entry.unwrap().path())
}

fn cores(allowed: CpuSet) -> Vec<usize> {
    (0..CpuSet::MAX_CPU)
        .filter(|core| allowed.is_set(*core))
        .collect()
}

/// The cores that each shard may run on, sorted. The threads that a shard starts for blocking
/// calls inherit its name and its cores, so they count as part of it.
fn shard_cores(broker: &Broker) -> Vec<Vec<usize>> {
    let shard = |task: PathBuf| {
        let name = fs::read_to_string(task.join("comm")).ok()?;
        let id = Pid::from_raw(task.file_name()?.to_str()?.parse().ok()?)?;
        let allowed = sched_getaffinity(Some(id)).ok()?;
        name.starts_with("shard-").then(|| (cores(allowed), name))
    };
    let shards: BTreeSet<_> = proc_entries(broker, "task").filter_map(shard).collect();
    shards.into_iter().map(|(cores, _)| cores).collect()
}

fn own_cores() -> Vec<usize> {
    cores(sched_getaffinity(None).unwrap())
}

/// What a process or thread has had read from a device, if the kernel counts that.
fn device_read_bytes(proc_folder: &Path) -> Option<u64> {
    let counters = fs::read_to_string(proc_folder.join("io")).ok()?;
    let mut lines = counters.lines();
    lines.find_map(|line| line.strip_prefix("read_bytes: ")?.parse().ok())
}

fn evict(path: &Path) {
    let file = File::open(path).unwrap();
    file.sync_all().unwrap();
    fadvise(&file, 0, None, Advice::DontNeed).unwrap();
}

/// Not so on tmpfs, for one, which has no device behind its pages.
fn eviction_shows_in(folder: &Path) -> bool {
    let probe = tempfile::NamedTempFile::new_in(folder).unwrap();
    fs::write(&probe, [1; 1 << 16]).unwrap();
    evict(probe.path());
    let this_thread = Path::new("/proc/thread-self");
    let before = device_read_bytes(this_thread);
    fs::read(&probe).unwrap();
    device_read_bytes(this_thread) > before
}

#[test]
fn auto_takes_io_uring_where_it_can() {
    let broker = Broker::start(&["io.backend=auto"]);
    assert_eq!(broker.count_in_log(&["I/O back end: io_uring"]), 1);
    assert_eq!(broker.count_in_log(&["epoll"]), 0);
}

#[test]
fn auto_says_once_that_io_uring_is_blocked_and_serves_on_epoll() {
    on_own_thread(|| {
        block_io_uring();
        let mut broker = Broker::start(&["io.backend=auto"]);
        let mut driver = Driver::connect(&broker.address());
        let (topic, batch) = (driver.create(2, &[]), Batch::sized(100_000));
        for partition in 0..2 {
            assert_eq!(driver.produce(&topic, partition, &batch), Ok(0));
            assert!(driver.read_all(&topic, partition) == [batch.clone().stored_at(0)]);
        }
        broker.terminate();
        assert_eq!(broker.count_in_log(&["io_uring"]), 1);
        assert_eq!(
            broker.count_in_log(&["WARN", "io_uring", "not permitted", "epoll"]),
            1
        );
        assert_eq!(broker.count_in_log(&["I/O back end: epoll"]), 1);
    });
}

#[test]
fn a_demand_for_io_uring_stops_the_start_where_it_is_blocked() {
    on_own_thread(|| {
        block_io_uring();
        assert_start_refused(
            TempDir::new().unwrap().path(),
            &["io.backend=io_uring"],
            &["io.backend", "io_uring", "not permitted"],
        );
    });
}

#[test]
fn shards_are_pinned_one_to_a_core_by_default() {
    let (allowed, quota) = (own_cores(), thread::available_parallelism().unwrap().get());
    let expected = if quota < allowed.len() {
        // A CPU quota allows fewer shards than cores, and then none is pinned.
        vec![allowed; quota]
    } else {
        allowed.into_iter().map(|core| vec![core]).collect()
    };
    assert_eq!(shard_cores(&Broker::start(&["num.shards"])), expected);
}

#[test]
fn shards_keep_within_a_narrowed_affinity() {
    let last = own_cores().pop().unwrap();
    on_own_thread(|| {
        let mut only = CpuSet::new();
        only.set(last);
        sched_setaffinity(None, &only).unwrap();
        assert_eq!(shard_cores(&Broker::start(&["num.shards"])), [[last]]);
        assert_eq!(shard_cores(&Broker::start(&["num.shards=2"])), [[last]; 2]);
    });
}

#[test]
fn more_shards_than_cores_are_not_pinned() {
    let allowed = own_cores();
    let shards = allowed.len() + 1;
    let broker = Broker::start(&[&format!("num.shards={shards}")]);
    assert_eq!(shard_cores(&broker), vec![allowed; shards]);
}

#[test]
fn data_dropped_from_the_page_cache_is_fetched_intact() {
    // The usual temporary folder is more often on tmpfs than this one.
    let parent = Path::new(env!("CARGO_TARGET_TMPDIR"));
    for backend in ["io.backend=io_uring", "io.backend=epoll"] {
        let broker = Broker::start_in(parent, &[backend]);
        let mut driver = Driver::connect(&broker.address());
        let topic = driver.create(1, &[("segment.bytes", "1048576")]);
        let mut sent = Vec::new();
        for offset in 0..40 {
            let value: String = (0..6000)
                .map(|word| format!("{offset}/{word:07} "))
                .collect();
            let batch = Batch::of(&[value]);
            assert_eq!(driver.produce(&topic, 0, &batch), Ok(offset));
            sent.push(batch.stored_at(offset));
        }
        let before = device_read_bytes(&broker.proc_folder());
        for offset in [27, 0, 39, 11] {
            segments(&broker, &topic, 0)
                .iter()
                .for_each(|path| evict(path));
            let fetched = batches(&driver.fetch_one(FETCH, &topic.fetch(&[(0, offset)])));
            assert!(!fetched.is_empty() && sent[offset as usize..].starts_with(&fetched));
        }
        assert!(driver.read_all(&topic, 0) == sent);
        if eviction_shows_in(parent) {
            assert!(
                device_read_bytes(&broker.proc_folder()) > before,
                "no read was cold"
            );
        }
    }
}

#[test]
fn descriptors_stay_bounded_with_hundreds_of_segments() {
    const SEGMENTS: i64 = 300;
    const LIMIT: usize = 8;
    /// The limit is on idle files, so the active segment and those being worked on come on top.
    const IN_USE: usize = 8;
    let mut broker = Broker::start(&[&format!("log.max.open.segments={LIMIT}")]);
    let mut driver = Driver::connect(&broker.address());
    let topic = driver.create(1, &[("segment.bytes", "4096")]);
    let at_first = proc_entries(&broker, "fd").count();
    let wait_for_bound = |broker: &Broker| {
        wait_until("descriptors to close", || {
            proc_entries(broker, "fd").count() <= at_first + LIMIT + IN_USE
        });
    };
    for offset in 0..SEGMENTS {
        assert_eq!(driver.produce(&topic, 0, &Batch::sized(3000)), Ok(offset));
        wait_for_bound(&broker);
    }
    assert!(segments(&broker, &topic, 0).len() >= SEGMENTS as usize);

    broker.kill();
    broker.restart(&[]);
    let mut driver = Driver::connect(&broker.address());
    driver.wait_for_topic(&topic);
    wait_for_bound(&broker);
    assert_eq!(driver.read_all(&topic, 0).len(), SEGMENTS as usize);
    wait_for_bound(&broker);
}
