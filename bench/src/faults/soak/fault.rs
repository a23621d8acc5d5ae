//! The soak's faults. Each is over, though not always healed, when it returns.

use std::fs;
use std::time::Duration;

use fastrand::Rng;
use penstock_harness::Line;
use rustix::process::Signal;

use super::archive::Archive;
use super::clients::ORDERS;
use super::{damage, table};
use crate::error::{During, Error};
use crate::faults::test_cluster::TestCluster;
use crate::faults::writer::Writer;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Fault {
    Kill,
    KillAll,
    Pause,
    /// Other nodes' connections to it break. Its own to them still work.
    CutFromPeers,
    /// The same for the quorum's connections too, and they hang.
    Unreachable,
    /// No broker can replicate to any other.
    CutAllPeers,
    CutFromClients,
    DroppedAnswers,
    Delay,
    Wipe,
    RollingRestart,
    PowerCut,
    PowerCutAll,
    FullDisk,
    HungDisk,
    FlippedBit,
    /// In every replica of a partition, but each batch keeps a sound copy.
    FlippedBits,
    /// The same batch in every replica.
    LastCopy,
    /// In one replica of the compacted partition.
    FlippedCompactedBit,
    DamagedMove,
    LostSegment,
    BadIndex,
    BadCheckpoint,
    BadJournal,
}

use Fault::*;

impl Fault {
    pub fn possible(cluster: &TestCluster<'_>) -> Vec<Fault> {
        let mut faults = vec![Kill, KillAll, Pause, Wipe, RollingRestart, Delay];
        faults.extend([CutFromPeers, Unreachable, CutAllPeers]);
        faults.extend([CutFromClients, DroppedAnswers]);
        if cluster.shape.has_images {
            faults.extend([PowerCut, PowerCutAll]);
        }
        // Kafka doesn't look for damage, stops when its only disk is full, and waits for a hung one.
        if !cluster.is_kafka() {
            faults.extend([FlippedBit, FlippedBits, LastCopy, DamagedMove]);
            faults.push(FlippedCompactedBit);
            faults.extend([LostSegment, BadIndex, BadCheckpoint, BadJournal]);
            if cluster.shape.has_images {
                faults.extend([FullDisk, HungDisk]);
            }
        }
        faults
    }

    /// Those that `names` lists, by the names that the steps show.
    pub fn named(names: &[String], possible: &[Fault]) -> Result<Vec<Fault>, Error> {
        let find = |name: &String| {
            let mut all = possible.iter().copied();
            all.find(|it| format!("{it:?}").eq_ignore_ascii_case(name))
                .ok_or_else(|| Error::Options(format!("--fault {name} is none of {possible:?}")))
        };
        names.iter().map(find).collect()
    }

    pub fn inflict(
        self,
        cluster: &mut TestCluster<'_>,
        id: usize,
        writers: &[Writer],
        archive: &mut Archive,
        rng: &mut Rng,
    ) -> Result<(), Error> {
        // Either side of the time in which a node is fenced or dropped from the ISR.
        let time = Duration::from_millis(rng.u64(..6000));
        let ids = match self {
            KillAll | CutAllPeers | PowerCutAll | RollingRestart | FlippedBits | LastCopy => {
                cluster.all()
            }
            _ => vec![id],
        };
        cluster.tell(format!("{self:?} of {ids:?} for {time:.1?}"));
        let node = cluster.node(id);
        match self {
            Kill | KillAll => cluster.end(&ids, Signal::KILL)?,
            Wipe => cluster
                .end(&ids, Signal::KILL)
                .and_then(|()| cluster.wipe(id))?,
            PowerCut | PowerCutAll => cluster.cut_power(&ids)?,
            Pause => cluster.signal(id, Signal::STOP),
            CutFromPeers => node.peers.set(Line::Cut),
            Unreachable => {
                node.peers.set(Line::Stalled);
                node.quorum.set(Line::Stalled);
            }
            CutAllPeers => cluster.set_peers(Line::Cut),
            CutFromClients => node.clients.set(Line::Cut),
            DroppedAnswers => node.clients.set(Line::Mute),
            Delay => node.peers.set(Line::Slow(time / 20)),
            RollingRestart => return roll(cluster, time / 3),
            FullDisk => return fill(cluster, id, writers, time),
            HungDisk => return hang(cluster, id, writers, time),
            FlippedBit => return damage::flip_one(cluster, id, rng),
            FlippedBits => return damage::flip_several(cluster, id, rng),
            LastCopy => return archive.lose_a_batch(cluster, id, rng),
            FlippedCompactedBit => return table::flip_a_bit(cluster, id, rng),
            DamagedMove => return damage::flip_and_move(cluster, id, rng),
            LostSegment => return damage::remove_segment(cluster, id, rng),
            BadIndex | BadCheckpoint => {
                return damage::spoil_side_file(cluster, id, self == BadIndex, rng);
            }
            BadJournal => return damage::flip_in_journal(cluster, id, rng),
        }
        let paused = cluster.pause(time);
        cluster.set_peers(Line::Open);
        cluster.set_clients(Line::Open);
        cluster.node(id).quorum.set(Line::Open);
        cluster.signal(id, Signal::CONT);
        match self {
            Kill | KillAll | Wipe | PowerCut | PowerCutAll => {
                paused.and_then(|()| cluster.restart(&ids))
            }
            _ => paused,
        }
    }
}

fn roll(cluster: &mut TestCluster<'_>, absence: Duration) -> Result<(), Error> {
    cluster.all().into_iter().try_for_each(|id| {
        cluster.end(&[id], Signal::TERM)?;
        cluster.pause(absence)?;
        cluster.restart(&[id])?;
        cluster.until_in_sync()
    })
}

fn fill(
    cluster: &mut TestCluster<'_>,
    id: usize,
    writers: &[Writer],
    time: Duration,
) -> Result<(), Error> {
    let image = cluster.node(id).image.as_ref();
    let filler = image.expect("the cluster has images").fill()?;
    do_without(cluster, id, writers, time)?;
    fs::remove_file(filler).during("free a disk")
}

fn hang(
    cluster: &mut TestCluster<'_>,
    id: usize,
    writers: &[Writer],
    time: Duration,
) -> Result<(), Error> {
    let image = cluster.node(id).image.as_ref();
    let _frozen = image.expect("the cluster has images").freeze()?;
    do_without(cluster, id, writers, time)
}

/// The node must step aside, and the others take writes while its disk is still bad.
fn do_without(
    cluster: &mut TestCluster<'_>,
    id: usize,
    writers: &[Writer],
    time: Duration,
) -> Result<(), Error> {
    cluster.until(&format!("node {id} to leave an in-sync set"), |cluster| {
        let all = cluster.session.partitions(Some(ORDERS)).unwrap_or_default();
        all.iter().any(|it| !it.isr.contains(&(id as i32)))
    })?;
    (writers.iter()).try_for_each(|writer| writer.until_progress(cluster))?;
    cluster.pause(time)
}
