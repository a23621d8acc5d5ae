//! Counts what a setting really loses when every broker's power is cut under its load.
//!
//! This is a pass of its own, because a loop device would distort the latencies of the timed one.

use std::fs;
use std::sync::atomic::AtomicBool;

use rustix::process::Signal;
use tempfile::TempDir;

use crate::cluster::{Cluster, Image, Launch, Topic};
use crate::error::{During, Error};
use crate::load::{CrashLoss, Pass};

/// Room for the journals of many shards.
const IMAGE_BYTES: u64 = 16 << 30;
/// The cut comes early once this much is sent, since each image has to be copied.
const MOST_BYTES: u64 = 256 << 20;

/// A folder for each broker, on a disk whose power can be cut.
pub(super) struct Disks {
    // They are unmounted before their folder goes.
    images: Vec<Image>,
    launch: Launch,
    _home: TempDir,
}

impl Disks {
    pub(super) fn mount(launch: &Launch) -> Result<Disks, Error> {
        let home = TempDir::with_prefix_in("penstock-", &launch.dir);
        let home = home.during(format_args!("make a folder in {}", launch.dir.display()))?;
        let mut launch = launch.clone();
        (launch.dir, launch.keep_data) = (home.path().to_owned(), true);
        let mount = |id| {
            let root = Launch::folder(home.path(), id);
            fs::create_dir(&root).during(format_args!("make {}", root.display()))?;
            Image::mount(&root, IMAGE_BYTES).map_err(Error::from)
        };
        let images = (1..=launch.brokers.into()).map(mount);
        Ok(Disks {
            images: images.collect::<Result<_, _>>()?,
            launch,
            _home: home,
        })
    }

    pub(super) fn cut_under(self, pass: Pass<'_>, stop: &AtomicBool) -> Result<CrashLoss, Error> {
        let (workload, mut cluster) = (pass.workload, Cluster::start(&self.launch, stop)?);
        let mut topic = Topic::new(&cluster.bootstrap());
        (topic.create(workload, stop)).map_err(|error| cluster.explain(error))?;
        // An image and its copy exist together for a moment.
        let bytes = MOST_BYTES.min(workload.max_disk / (u64::from(workload.replicas) + 1));
        let kill = move || {
            cluster.signal(Signal::KILL);
            drop(cluster);
        };
        let revive = |topic: &mut Topic| {
            Image::cut_power(self.images.iter())?;
            let mut cluster = Cluster::start(&self.launch, stop)?;
            match topic.rejoin(&cluster.bootstrap(), workload, stop) {
                Ok(()) => Ok(cluster),
                Err(error) => Err(cluster.explain(error)),
            }
        };
        pass.run_until_crash(&mut topic, bytes, kill, revive, stop)
    }
}
