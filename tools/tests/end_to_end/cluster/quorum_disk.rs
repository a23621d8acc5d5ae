//! The disk under the quorum's leader fills, or dies.

use super::PATIENT;
use super::nodes::{Cluster, Role};
use crate::batch::Batch;
use crate::broker::wait_until;
use crate::image::Image;

const ON_IMAGE: i32 = 1;

/// A cluster whose quorum is led by a controller with its folder on `image`.
fn led_from(image: &Image) -> Cluster {
    let folder = format!("log.dirs={}", image.root().join("data").display());
    let mut cluster = Cluster::of(&[
        (Role::Controller, &[PATIENT, &folder]),
        (Role::Both, &[PATIENT]),
        (Role::Both, &[PATIENT]),
    ]);
    wait_until("the node on the image to lead", || {
        let leader = cluster.quorum_leader();
        if leader != ON_IMAGE {
            cluster.terminate(leader);
            cluster.restart(&[leader]);
        }
        leader == ON_IMAGE
    });
    cluster
}

fn assert_hands_over_after(fault: impl Fn(&Image)) {
    let Some(image) = Image::mount_or_skip() else {
        return;
    };
    let cluster = led_from(&image);
    fault(&image);
    // The node with the bad disk must name the new leader too, so it still runs.
    wait_until("another voter to lead", || {
        cluster.quorum_leader() != ON_IMAGE
    });
    let topic = cluster.create(&[&[2, 3]], &[]);
    let batch = Batch::of(&["v"]);
    assert_eq!(cluster.leader(&topic, 0).produce(&topic, 0, &batch), Ok(0));
}

#[test]
fn a_quorum_leader_whose_disk_is_full_hands_over() {
    assert_hands_over_after(|image| drop(image.fill()));
}

#[test]
fn a_quorum_leader_whose_disk_is_dead_hands_over() {
    assert_hands_over_after(Image::fail);
}
