//! Faults at random, one at a time, under producers, a group and transactions.
//!
//! The cluster heals after each, so none goes beyond what three replicas, `min.insync.replicas=2`
//! and `flush.messages=1` promise to survive. The seed fixes the faults, and not their timing.

mod clients;
mod rot;

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{fs, thread};

use fastrand::Rng;
use penstock_check::{GroupViolation, TransactionViolation};
use rustix::process::Signal;

use self::clients::{Clients, LEDGER, ORDERS};
use super::harm::Harm;
use super::proxy::Line;
use super::rig::Rig;
use super::writer::{Manner, Writer};
use crate::error::{During, Error};
use crate::report::Folder;

#[derive(Clone, Copy, Debug)]
enum Fault {
    Kill,
    KillAll,
    Pause,
    CutFromPeers,
    CutFromClients,
    Delay,
    Wipe,
    RollingRestart,
    PowerCut,
    PowerCutAll,
    FullDisk,
    FlippedBit,
}

const ANYWHERE: [Fault; 8] = {
    use Fault::*;
    [
        Kill,
        KillAll,
        Pause,
        CutFromPeers,
        CutFromClients,
        Delay,
        Wipe,
        RollingRestart,
    ]
};
const ON_IMAGES: [Fault; 3] = [Fault::PowerCut, Fault::PowerCutAll, Fault::FullDisk];

pub(super) fn run(
    rig: &mut Rig<'_>,
    seed: u64,
    duration: Duration,
    out: &Path,
) -> Result<Harm, Error> {
    let configs = [
        ("min.insync.replicas", "2"),
        ("flush.messages", "1"),
        ("segment.bytes", "1048576"),
    ];
    let mut writers = Vec::new();
    for topic in [ORDERS, LEDGER] {
        rig.create(topic, &[&[1, 2, 3], &[2, 3, 1], &[3, 1, 2]], &configs)?;
    }
    for partition in 0..3 {
        writers.push(Writer::start(rig, (ORDERS, partition), Manner::SAFE)?);
    }
    let (clients, is_over) = (Clients::new(&rig.session), AtomicBool::new(false));
    let outcome = thread::scope(|scope| {
        clients.spawn(scope, &writers, &is_over);
        let outcome = torment(rig, Rng::with_seed(seed), duration, (&writers, &clients));
        is_over.store(true, Relaxed);
        outcome
    });
    let outcome = outcome.and_then(|()| judge(rig, &writers, &clients));
    if !matches!(outcome, Err(Error::Interrupted))
        && !outcome.as_ref().is_ok_and(|it| it.verify().is_ok())
    {
        let folder = Folder::open(out)?;
        let produced = Vec::from_iter(
            writers
                .iter()
                .map(|it| format!("{:?}", it.ledger().history)),
        );
        folder.save(
            "history.txt",
            format!("{}\n{}\n", produced.join("\n"), clients.history()),
        )?;
        folder.save("steps.txt", rig.steps.join("\n") + "\n")?;
        rig.keep_logs(out)?;
        rig.tell(format!("the history and the logs are in {}", out.display()));
    }
    outcome.map_err(|error| rig.explain(error))
}

fn torment(
    rig: &mut Rig<'_>,
    mut rng: Rng,
    duration: Duration,
    (writers, clients): (&[Writer], &Clients),
) -> Result<(), Error> {
    let mut faults = ANYWHERE.to_vec();
    faults.extend(ON_IMAGES.iter().filter(|_| rig.shape.has_images));
    // Kafka doesn't look for damage, so it would never heal.
    faults.extend((!rig.is_kafka()).then_some(Fault::FlippedBit));
    let began = Instant::now();
    loop {
        rig.until_in_sync()?;
        writers
            .iter()
            .try_for_each(|writer| writer.until_progress(rig))?;
        clients.until_progress(rig)?;
        if began.elapsed() >= duration {
            return Ok(());
        }
        let (fault, id) = (faults[rng.usize(..faults.len())], rng.usize(1..=3));
        inflict(rig, fault, id, &mut rng)?;
    }
}

fn inflict(rig: &mut Rig<'_>, fault: Fault, id: usize, rng: &mut Rng) -> Result<(), Error> {
    // Either side of the time in which a node is fenced or dropped from the ISR.
    let time = Duration::from_millis(rng.u64(..6000));
    let is_everywhere = matches!(
        fault,
        Fault::KillAll | Fault::PowerCutAll | Fault::RollingRestart
    );
    let ids = if is_everywhere { rig.all() } else { vec![id] };
    rig.tell(format!("{fault:?} of {ids:?} for {time:.1?}"));
    match fault {
        Fault::Kill | Fault::KillAll | Fault::Wipe | Fault::PowerCut | Fault::PowerCutAll => {
            match fault {
                Fault::PowerCut | Fault::PowerCutAll => rig.cut_power(&ids)?,
                Fault::Wipe => rig.end(&ids, Signal::KILL).and_then(|()| rig.wipe(id))?,
                _ => rig.end(&ids, Signal::KILL)?,
            }
            rig.pause(time)?;
            rig.restart(&ids)?;
        }
        Fault::RollingRestart => {
            for id in ids {
                rig.end(&[id], Signal::TERM)?;
                rig.pause(time / 3)?;
                rig.restart(&[id])?;
                rig.until_in_sync()?;
            }
        }
        Fault::Pause => {
            rig.signal(id, Signal::STOP);
            let paused = rig.pause(time);
            rig.signal(id, Signal::CONT);
            paused?;
        }
        Fault::CutFromPeers | Fault::CutFromClients | Fault::Delay => {
            match fault {
                Fault::CutFromPeers => rig.node(id).peers.set(Line::Cut),
                Fault::CutFromClients => rig.node(id).clients.set(Line::Cut),
                _ => rig.node(id).peers.set(Line::Slow(time / 20)),
            }
            let paused = rig.pause(time);
            rig.set_peers(Line::Open);
            rig.set_clients(Line::Open);
            paused?;
        }
        Fault::FlippedBit => rot::flip_and_heal(rig, id, rng.fork())?,
        Fault::FullDisk => {
            let filler = rig
                .node(id)
                .image
                .as_ref()
                .map(|image| image.fill())
                .transpose()?;
            rig.pause(time)?;
            filler
                .map(fs::remove_file)
                .transpose()
                .during("free a disk")?;
        }
    }
    Ok(())
}

fn judge(rig: &mut Rig<'_>, writers: &[Writer], clients: &Clients) -> Result<Harm, Error> {
    let mut harm = Harm::new();
    writers
        .iter()
        .try_for_each(|writer| writer.finish(rig, &mut harm))?;
    let (of_groups, of_transactions) = clients.check(rig)?;
    harm.commits_rewound = (of_groups.iter())
        .filter(|it| matches!(it, GroupViolation::Rewound { .. }))
        .count();
    harm.aborted_read = (of_transactions.iter())
        .filter(|it| matches!(it, TransactionViolation::Uncommitted(_)))
        .count();
    harm.list(of_groups);
    harm.list(of_transactions);
    rig.tell(clients.totals());
    (harm.scenario, harm.safe, harm.steps) = ("soak", true, rig.steps.clone());
    Ok(harm)
}
