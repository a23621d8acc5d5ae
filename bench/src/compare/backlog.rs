//! `backlog`: what a cold reader and retention do to the latency of steady producers.
//!
//! The producers run twice: alone, and then beside a reader of a backlog that is dropped from
//! the page cache before each reading, and a topic whose segments expire meanwhile. What
//! was really read from the disk and deleted is reported, so a run that disturbed nothing shows.

use std::fs::File;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use rustix::fs::{Advice, fadvise};

use super::catalog::Shape;
use super::data_folder::{files_of, sync_file_system};
use super::load_plan::Load;
use super::pause::pause;
use super::runner::Runner;
use super::sample::{Sample, latency_ms};
use super::target::Target;
use super::testbed::Testbed;
use crate::error::{During, Error};
use crate::load::Drain;
use crate::measure::bytes_read_from_disk;

const STEADY_RECORDS_PER_S: f64 = 5000.0;
const BACKLOG_BYTES: u64 = 512 << 20;
/// Retention deletes at the rate at which its topic was filled.
const EXPIRING_RECORDS_PER_S: f64 = 50_000.0;
const EXPIRING_SEGMENT_BYTES: u64 = 8 << 20;
/// The time between filling that topic and the pass, in which it is synced.
const SLACK: Duration = Duration::from_secs(1);

pub(super) fn backlog(runner: &mut Runner<'_>, _: Shape) -> Result<(), Error> {
    let steady = runner.load(4, 16).at(STEADY_RECORDS_PER_S);
    let mut fill = runner.load(4, 128);
    fill.workload.warmup = Duration::ZERO;
    fill.workload.max_disk = fill.workload.max_disk.min(BACKLOG_BYTES);
    fill.workload.consumers = 1;
    runner.warm(&steady)?;
    runner
        .rounds(|runner, side, _| runner.on(side, &steady, |testbed| turn(testbed, &steady, &fill)))
}

fn turn(testbed: &mut Testbed<'_>, steady: &Load, fill: &Load) -> Result<Vec<Sample>, Error> {
    let (home, pid) = (testbed.cluster.home(), testbed.cluster.pids()[0]);
    let calm = latency_ms(&testbed.run(steady)?)?.p99;

    let mut backlog = testbed.create(fill)?;
    testbed.unmeasured(&mut backlog, fill)?;
    sync_file_system(home)?;
    let cold_files = files_of(home, &backlog.name);
    let mut drain = Drain::connect(&backlog, fill.workload.timeout)?;

    // The first segment expires as the warm-up ends, and the last as the window does.
    let lead = steady.workload.duration + SLACK;
    let retention = lead + steady.workload.warmup;
    let mut expire = (fill.at(EXPIRING_RECORDS_PER_S))
        .with("retention.ms", retention.as_millis())
        .with("segment.bytes", EXPIRING_SEGMENT_BYTES);
    expire.workload.max_disk = steady.workload.max_disk;
    expire.workload.partitions = 1;
    expire.workload.linger = Duration::from_millis(20);
    let (mut expiring, mut topic) = (testbed.create(&expire)?, testbed.create(steady)?);
    let filling = Instant::now();
    testbed.unmeasured(&mut expiring, &expire)?;
    sync_file_system(home)?;
    pause(lead.saturating_sub(filling.elapsed()), testbed.stop)?;

    let stored = || -> u64 {
        let files = files_of(home, &expiring.name).into_iter();
        let segments = files.filter(|file| file.extension().is_some_and(|kind| kind == "log"));
        segments
            .flat_map(|file| file.metadata())
            .map(|file| file.len())
            .sum()
    };
    let (stored_before, read_before) = (stored(), bytes_read_from_disk(pid)?);
    let (began, enough) = (Instant::now(), AtomicBool::new(false));
    let (outcome, drained) = thread::scope(|scope| {
        let reader = scope.spawn(|| drain_again_and_again(&mut drain, &cold_files, &enough));
        let outcome = testbed.run_on(&mut topic, steady);
        enough.store(true, Relaxed);
        (outcome, reader.join().expect("the reader doesn't panic"))
    });
    let rate = |bytes: u64| bytes as f64 / 1e6 / began.elapsed().as_secs_f64();
    let (disturbed, drained) = (latency_ms(&outcome?)?.p99, drained?);
    let (read, deleted) = (
        bytes_read_from_disk(pid)? - read_before,
        stored_before.saturating_sub(stored()),
    );
    if read < drained / 2 {
        testbed.doubt("most of the backlog did not come from the disk");
    }
    if deleted == 0 {
        testbed.doubt("retention deleted nothing during a run");
    }
    testbed.topics.extend([backlog, expiring, topic]);
    Ok(vec![
        (
            "p99, disturbed ÷ undisturbed",
            disturbed / calm,
            Some(Target::AtMost(2.0)),
        ),
        ("p99 ms, undisturbed", calm, None),
        ("p99 ms, disturbed", disturbed, None),
        ("MB a second drained", rate(drained), None),
        ("MB a second read from the disk", rate(read), None),
        ("MB deleted by retention", deleted as f64 / 1e6, None),
    ])
}

/// One reading may end long before the pass does. The files are synced, so their pages can go.
fn drain_again_and_again(
    drain: &mut Drain,
    files: &[PathBuf],
    enough: &AtomicBool,
) -> Result<u64, Error> {
    let mut bytes = 0;
    while !enough.load(Relaxed) {
        // A broker may have replaced an index or a snapshot since they were listed.
        for file in files.iter().flat_map(File::open) {
            fadvise(file, 0, None, Advice::DontNeed).during("drop a file from the page cache")?;
        }
        bytes += drain.read(enough)?;
    }
    Ok(bytes)
}
