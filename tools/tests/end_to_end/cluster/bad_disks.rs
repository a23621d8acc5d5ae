//! A broker whose disk fills, dies or hangs steps aside, and says why.
//!
//! Neither fencing nor the limit on lag can move a partition here, so only stepping aside does.

use std::fs;

use super::PATIENT;
use super::nodes::{Cluster, Role};
use super::writer::Writer;
use crate::batch::Batch;
use crate::broker::wait_until;
use crate::command::run::Cli;
use crate::driver::{Topic, code};
use crate::image::Image;
use crate::monitoring::listener::{Listener, ON};

const RESERVED_BYTES: u64 = 4 << 20;

/// Three brokers, of which the first has its data on the image.
struct OneBadDisk {
    // The brokers must go before the image does.
    cluster: Cluster,
    image: Image,
}

impl OneBadDisk {
    fn start() -> Option<OneBadDisk> {
        let image = Image::mount_or_skip()?;
        let folder = format!("log.dirs={}", image.root().join("data").display());
        let reserved = format!("log.dir.reserved.bytes={RESERVED_BYTES}");
        let sound = [PATIENT, "replica.lag.time.max.ms=600000"];
        let own = [ON, &folder, &reserved, "log.journal.bytes=1048576"];
        let cluster = Cluster::of(&[
            (Role::Broker, &[&sound[..], &own].concat()),
            (Role::Both, &sound),
            (Role::Broker, &sound),
        ]);
        Listener::ready(&cluster[1]);
        Some(OneBadDisk { cluster, image })
    }

    #[track_caller]
    fn wait_until_aside(&self, topic: &Topic) {
        (self.cluster).wait_for(topic, "broker 1 to step aside", |all| {
            all.iter().all(|partition| partition.isr == [2, 3])
        });
    }

    #[track_caller]
    fn assert_reported(&self, fault: &str) {
        let listener = Listener::of(&self.cluster[1]);
        let problem = format!("{} {fault}", self.image.root().join("data").display());
        listener.wait_for("/readyz", 503, &format!("disk: {problem}"));
        assert_eq!(listener.get("/healthz").status, 200);
        let status = Cli::at(&self.cluster[2].address()).run("status");
        status.says(3, &format!("{problem} on broker 1"));
        status.shows(3, "1 impaired");
    }

    /// Checks that an idempotent producer's records are there once each, and that all is well.
    #[track_caller]
    fn assert_recovers(&self, writer: Writer) {
        Listener::ready(&self.cluster[1]);
        writer.verify_values(&self.cluster);
    }
}

#[test]
fn a_broker_whose_disk_is_down_to_its_reserve_steps_aside_until_there_is_room() {
    let Some(bad) = OneBadDisk::start() else {
        return;
    };
    let writer = Writer::start(&bad.cluster);
    let filler = bad.image.root().join("filler");
    let room = bad.image.free_bytes() - RESERVED_BYTES / 2;
    fs::write(&filler, vec![1; room as usize]).unwrap();
    bad.wait_until_aside(&writer.topic);
    writer.wait_for_progress();
    bad.assert_reported("is full");
    fs::remove_file(filler).unwrap();
    bad.assert_recovers(writer);
}

#[test]
fn a_disk_that_fills_to_its_last_block_under_load_doubles_no_record() {
    let Some(bad) = OneBadDisk::start() else {
        return;
    };
    let writer = Writer::start(&bad.cluster);
    let filler = bad.image.fill();
    bad.wait_until_aside(&writer.topic);
    writer.wait_for_progress();
    fs::remove_file(filler).unwrap();
    bad.assert_recovers(writer);
}

#[test]
fn a_broker_whose_disk_hangs_steps_aside_until_it_answers() {
    let Some(bad) = OneBadDisk::start() else {
        return;
    };
    let writer = Writer::start(&bad.cluster);
    let frozen = bad.image.freeze();
    bad.wait_until_aside(&writer.topic);
    writer.wait_for_progress();
    bad.assert_reported("is hung");
    drop(frozen);
    bad.assert_recovers(writer);
}

#[test]
fn a_partition_that_nobody_writes_to_leaves_a_dead_disk() {
    let Some(bad) = OneBadDisk::start() else {
        return;
    };
    let topic = bad.cluster.create(&[&[1, 2, 3]], &[]);
    let mut leader = bad.cluster.leader(&topic, 0);
    assert_eq!(leader.produce(&topic, 0, &Batch::of(&["v"])), Ok(0));
    bad.image.fail();
    bad.wait_until_aside(&topic);
    assert_eq!(bad.cluster.values(&topic, 0), ["v"]);
    bad.assert_reported("has failed");
}

#[test]
fn a_batch_that_the_followers_have_is_never_called_not_stored() {
    let Some(bad) = OneBadDisk::start() else {
        return;
    };
    let topic = bad.cluster.create(&[&[1, 2, 3]], &[]);
    let mut leader = bad.cluster.leader(&topic, 0);
    let producer = leader.new_producer_id();
    let batch = |sequence| Batch::of(&["v"]).sequenced(producer, 0, sequence);
    assert_eq!(leader.produce(&topic, 0, &batch(0)), Ok(0));
    let _frozen = bad.image.freeze();
    let answer = leader.produce(&topic, 0, &batch(1));
    // Only if the freeze was noticed before the batch came is it refused outright.
    let stored = match answer {
        Err(code::NOT_LEADER_OR_FOLLOWER) => 1,
        Err(code::REQUEST_TIMED_OUT) => 2,
        other => panic!("{other:?}"),
    };
    bad.wait_until_aside(&topic);
    wait_until("the new leader to show what it has", || {
        bad.cluster.values(&topic, 0).len() == stored
    });
    let mut leader = bad.cluster.leader(&topic, 0);
    assert_eq!(leader.produce(&topic, 0, &batch(1)), Ok(1));
}
