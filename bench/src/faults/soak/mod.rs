//! Faults at random, one at a time, under producers, a group and transactions.
//!
//! The cluster heals after each, so none goes beyond what three replicas, `min.insync.replicas=2`
//! and `flush.messages=1` promise to survive. The seed fixes the faults, and not their timing.

mod clients;
mod fault;
mod files;

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use fastrand::Rng;
use penstock_check::{GroupViolation, TransactionViolation};

use self::clients::{Clients, LEDGER, ORDERS};
use self::fault::Fault;
use super::harm::Harm;
use super::rig::Rig;
use super::writer::{Manner, Writer};
use crate::error::Error;
use crate::report::Folder;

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
        // A failure to keep them must not hide the failure that they are about.
        rig.tell(match keep(rig, &writers, &clients, out) {
            Ok(()) => format!("the history and the logs are in {}", out.display()),
            Err(cause) => format!("the history and the logs are lost: {cause}"),
        });
    }
    outcome.map_err(|error| rig.explain(error))
}

fn keep(rig: &Rig<'_>, writers: &[Writer], clients: &Clients, out: &Path) -> Result<(), Error> {
    let folder = Folder::open(out)?;
    let produced = writers
        .iter()
        .map(|it| format!("{:?}\n", it.ledger().history));
    folder.save(
        "history.txt",
        String::from_iter(produced) + &clients.history() + "\n",
    )?;
    folder.save("steps.txt", rig.steps.join("\n") + "\n")?;
    rig.keep_logs(out)
}

fn torment(
    rig: &mut Rig<'_>,
    mut rng: Rng,
    duration: Duration,
    (writers, clients): (&[Writer], &Clients),
) -> Result<(), Error> {
    let faults = Fault::possible(rig);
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
        fault.inflict(rig, id, writers, &mut rng)?;
    }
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
    for violation in &of_transactions {
        use TransactionViolation::{Doubled, Lost, Partial};
        harm.lost += usize::from(matches!(violation, Lost(_) | Partial(_)));
        harm.duplicated += usize::from(matches!(violation, Doubled(_)));
    }
    harm.list(clients.misreadings());
    harm.list(files::divergences(rig, [ORDERS, LEDGER])?);
    harm.list(of_groups);
    harm.list(of_transactions);
    rig.tell(clients.totals());
    (harm.scenario, harm.safe, harm.steps) = ("soak", true, rig.steps.clone());
    Ok(harm)
}
