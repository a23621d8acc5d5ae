//! The soak's faults. Each is over, though not always healed, when it returns.

use std::fs;
use std::time::Duration;

use fastrand::Rng;
use rustix::process::Signal;

use super::files;
use crate::error::{During, Error};
use crate::faults::proxy::Line;
use crate::faults::rig::Rig;
use crate::faults::writer::Writer;

#[derive(Clone, Copy, Debug)]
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
    FlippedBit,
}

use Fault::*;

impl Fault {
    pub fn possible(rig: &Rig<'_>) -> Vec<Fault> {
        let mut faults = vec![Kill, KillAll, Pause, Wipe, RollingRestart, Delay];
        faults.extend([CutFromPeers, Unreachable, CutAllPeers]);
        faults.extend([CutFromClients, DroppedAnswers]);
        if rig.shape.has_images {
            faults.extend([PowerCut, PowerCutAll]);
        }
        // Kafka doesn't look for damage, and stops when its only disk is full.
        if !rig.is_kafka() {
            faults.push(FlippedBit);
            faults.extend(rig.shape.has_images.then_some(FullDisk));
        }
        faults
    }

    pub fn inflict(
        self,
        rig: &mut Rig<'_>,
        id: usize,
        writers: &[Writer],
        rng: &mut Rng,
    ) -> Result<(), Error> {
        // Either side of the time in which a node is fenced or dropped from the ISR.
        let time = Duration::from_millis(rng.u64(..6000));
        let ids = match self {
            KillAll | CutAllPeers | PowerCutAll | RollingRestart => rig.all(),
            _ => vec![id],
        };
        rig.tell(format!("{self:?} of {ids:?} for {time:.1?}"));
        let node = rig.node(id);
        match self {
            Kill | KillAll => rig.end(&ids, Signal::KILL)?,
            Wipe => rig.end(&ids, Signal::KILL).and_then(|()| rig.wipe(id))?,
            PowerCut | PowerCutAll => rig.cut_power(&ids)?,
            Pause => rig.signal(id, Signal::STOP),
            CutFromPeers => node.peers.set(Line::Cut),
            Unreachable => {
                node.peers.set(Line::Stalled);
                node.quorum.set(Line::Stalled);
            }
            CutAllPeers => rig.set_peers(Line::Cut),
            CutFromClients => node.clients.set(Line::Cut),
            DroppedAnswers => node.clients.set(Line::Mute),
            Delay => node.peers.set(Line::Slow(time / 20)),
            RollingRestart => return roll(rig, time / 3),
            FullDisk => return fill(rig, id, writers, time),
            FlippedBit => return files::flip_until_found(rig, id, rng.fork()),
        }
        let paused = rig.pause(time);
        rig.set_peers(Line::Open);
        rig.set_clients(Line::Open);
        rig.node(id).quorum.set(Line::Open);
        rig.signal(id, Signal::CONT);
        match self {
            Kill | KillAll | Wipe | PowerCut | PowerCutAll => {
                paused.and_then(|()| rig.restart(&ids))
            }
            _ => paused,
        }
    }
}

fn roll(rig: &mut Rig<'_>, absence: Duration) -> Result<(), Error> {
    rig.all().into_iter().try_for_each(|id| {
        rig.end(&[id], Signal::TERM)?;
        rig.pause(absence)?;
        rig.restart(&[id])?;
        rig.until_in_sync()
    })
}

fn fill(rig: &mut Rig<'_>, id: usize, writers: &[Writer], time: Duration) -> Result<(), Error> {
    let failures = || writers.iter().map(|it| it.ledger().failures).sum::<usize>();
    let (image, before) = (rig.node(id).image.as_ref(), failures());
    let filler = image.expect("the rig has images").fill()?;
    rig.until("a write to meet the full disk", |_| failures() > before)?;
    rig.pause(time)?;
    fs::remove_file(filler).during("free a disk")
}
