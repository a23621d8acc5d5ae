//! The simulated disk does the harm that it says it does. Otherwise the other tests prove little.

use std::collections::BTreeSet;
use std::path::Path;

use futures_util::future::join;
use penstock_engine::FlushPolicy;
use penstock_engine::disk::sim::{Drive, Fault, Operation, SimFile};
use penstock_engine::disk::{Clock, Disk};

use crate::fixture::*;

/// A fixture with a synced file `/file` of one sector of ones.
fn with_file(seed: u64) -> (Fixture, SimFile) {
    let fixture = Fixture::new(seed);
    fixture.drive.configure(|disk| disk.short_chance = 0.0);
    fixture.drive.overwrite("/file", vec![1; 512]);
    let file = fixture
        .wait(fixture.store.disk().open(Path::new("/file")))
        .unwrap();
    (fixture, file)
}

async fn write_twos(fixture: &Fixture, file: &SimFile, position: u64) {
    let written = fixture
        .store
        .disk()
        .write(file, position, vec![vec![2; 512].into()]);
    assert_eq!(written.await.unwrap().0, 512);
}

/// A character for each sector: its value, or `?` for garbage.
fn sectors(drive: &Drive) -> String {
    let describe = |sector: &[u8]| match sector.iter().all(|byte| *byte == sector[0]) {
        true => char::from(b'0' + sector[0]),
        false => '?',
    };
    drive
        .contents("/file")
        .unwrap()
        .chunks(512)
        .map(describe)
        .collect()
}

/// The distinct outcomes of many seeds.
fn outcomes(outcome: impl Fn(u64) -> String) -> Vec<String> {
    Vec::from_iter((0..400).map(outcome).collect::<BTreeSet<_>>())
}

#[test]
fn a_power_cut_drops_tears_and_reorders_only_unsynced_writes() {
    let seen = outcomes(|seed| {
        let (fixture, file) = with_file(seed);
        fixture.wait(join(
            write_twos(&fixture, &file, 512),
            write_twos(&fixture, &file, 1024),
        ));
        sectors(&fixture.kill().cut_power().drive)
    });
    assert_eq!(
        seen,
        [
            "1", "10", "100", "102", "12", "120", "122", "12?", "1?", "1?2", "1??"
        ]
    );
}

#[test]
fn a_sync_does_not_cover_a_write_that_was_in_flight() {
    let seen = outcomes(|seed| {
        let (fixture, file) = with_file(seed);
        fixture.wait(write_twos(&fixture, &file, 512));
        fixture
            .wait(join(
                write_twos(&fixture, &file, 1024),
                fixture.store.disk().sync(&file),
            ))
            .1
            .unwrap();
        sectors(&fixture.cut_power().drive)
    });
    assert_eq!(seen, ["12", "120", "122", "12?"]);
}

#[test]
fn a_power_cut_forgets_any_subset_of_unsynced_names() {
    let seen = outcomes(|seed| {
        let (fixture, _) = with_file(seed);
        fixture.drive.overwrite("/old", vec![]);
        let disk = fixture.store.disk();
        fixture
            .wait(disk.rename(Path::new("/file"), Path::new("/moved")))
            .unwrap();
        fixture.wait(disk.remove(Path::new("/old"))).unwrap();
        fixture.wait(disk.create_folder(Path::new("/new"))).unwrap();
        fixture.cut_power().drive.names("/").join(" ")
    });
    let expected = ["file", "file new", "file new old", "file old"];
    assert_eq!(seen[..4], expected);
    assert_eq!(
        seen[4..],
        expected.map(|names| names.replace("file", "moved"))
    );
}

#[test]
fn a_failed_sync_loses_data_that_reads_show_until_the_cache_is_dropped() {
    let (fixture, file) = with_file(0);
    let disk = fixture.store.disk();
    fixture.wait(write_twos(&fixture, &file, 512));
    fixture.drive.fail_next(Operation::Sync, Fault::Io);
    assert_eq!(
        fixture.wait(disk.sync(&file)).unwrap_err().raw_os_error(),
        Some(libc::EIO)
    );
    fixture.wait(disk.sync(&file)).unwrap();
    assert_eq!(sectors(&fixture.drive), "12");
    fixture.wait(disk.drop_cache(&file, 0)).unwrap();
    assert_eq!(sectors(&fixture.drive), "10");
}

#[test]
fn drives_that_share_a_clock_stick_and_fail_apart() {
    let (fixture, root) = (Fixture::new(0), Path::new("/"));
    let other = Drive::new(fixture.executor.clock(), 1);
    other.configure(|disk| (disk.stuck, disk.error_chance) = (true, 1.0));
    let disk = other.attach();
    let listing = fixture.executor.spawn(async move { disk.list(root).await });
    fixture.fill(&fixture.open(&roomy(FlushPolicy::ALWAYS)), 1, 200);
    assert!(!listing.is_finished());
    other.configure(|disk| disk.stuck = false);
    assert!(fixture.wait(listing).is_err());
}

#[test]
fn a_seed_decides_the_whole_run() {
    let run = |seed| {
        let fixture = Fixture::new(seed);
        fixture.fill(&fixture.open(&config(FlushPolicy::NEVER, 1000)), 23, 200);
        let fixture = fixture.cut_power();
        let files = [0, 5, 10, 15, 20].map(|base| fixture.drive.contents(segment(base)));
        (
            fixture.executor.clock().now(),
            fixture.drive.counts(),
            files,
        )
    };
    each_seed(5, |seed| {
        assert_eq!(run(seed), run(seed));
        assert_ne!(run(seed), run(!seed));
    });
}
