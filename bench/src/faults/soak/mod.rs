//! Faults at random, one at a time, under producers, a group, transactions and compaction.
//!
//! The cluster heals after each, so none goes beyond what three replicas, `min.insync.replicas=2`
//! and `flush.messages=1` promise to survive. Only the archive loses batches, and only those with no
//! sound copy left. The seed fixes the faults, and not their timing.

mod archive;
mod clients;
mod damage;
mod disk;
mod fault;
mod replicas;
mod table;

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use fastrand::Rng;
use penstock_check::{GroupViolation, TransactionViolation};

use self::archive::Archive;
use self::clients::{Clients, LEDGER, ORDERS};
use self::fault::Fault;
use self::table::Table;
use super::harm::Harm;
use super::rig::Rig;
use super::writer::{Manner, Writer};
use crate::error::Error;
use crate::report::Folder;

/// Only a larger segment gets an index.
const INDEXED_BYTES: usize = 64 << 10;

/// Which faults a soak has, and for how long.
pub(super) struct Plan<'a> {
    pub seed: u64,
    pub duration: Duration,
    /// With none, all that the rig allows. Otherwise each of these at least once.
    pub names: &'a [String],
}

pub(super) fn run(rig: &mut Rig<'_>, plan: &Plan<'_>, out: &Path) -> Result<Harm, Error> {
    let faults = match plan.names {
        [] => Fault::possible(rig),
        names => Fault::named(names, &Fault::possible(rig))?,
    };
    // Kafka allows no less than 1 MiB. Small segments roll within seconds.
    let segment_bytes = if rig.is_kafka() {
        1 << 20
    } else {
        INDEXED_BYTES * 3 / 2
    };
    let segment_bytes = segment_bytes.to_string();
    let configs = [
        ("min.insync.replicas", "2"),
        ("flush.messages", "1"),
        ("segment.bytes", &segment_bytes),
    ];
    let mut archive = Archive::write(rig, &configs)?;
    let mut writers = Vec::new();
    for topic in [ORDERS, LEDGER] {
        rig.create(topic, &[&[1, 2, 3], &[2, 3, 1], &[3, 1, 2]], &configs)?;
    }
    for partition in 0..3 {
        writers.push(Writer::start(rig, (ORDERS, partition), Manner::SAFE)?);
    }
    // Kafka removes tombstones by the clock alone, so a replica that is away may keep deleted keys.
    let table = (!rig.is_kafka()).then(|| Table::create(rig)).transpose()?;
    let table = table.as_ref();
    let (clients, is_over) = (Clients::new(&rig.session), AtomicBool::new(false));
    let outcome = thread::scope(|scope| {
        clients.spawn(scope, &writers, &is_over);
        if let Some(table) = table {
            scope.spawn(|| table.write_until(&is_over));
        }
        let outcome = torment(rig, plan, &faults, &writers, &clients, &mut archive, table);
        is_over.store(true, Relaxed);
        outcome
    });
    let outcome = outcome.and_then(|()| table.map_or(Ok(()), |table| table.finish(rig)));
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
    outcome.map_err(|error| match rig.session.served_damage() {
        Some(served) => Error::Broker(format!("a promise was broken: {served}; then: {error}")),
        None => rig.explain(error),
    })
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
    plan: &Plan<'_>,
    faults: &[Fault],
    writers: &[Writer],
    clients: &Clients,
    archive: &mut Archive,
    table: Option<&Table>,
) -> Result<(), Error> {
    let mut rng = Rng::with_seed(plan.seed);
    let began = Instant::now();
    let mut round = Vec::new();
    for count in 0.. {
        rig.until_in_sync()?;
        writers
            .iter()
            .try_for_each(|writer| writer.until_progress(rig))?;
        clients.until_progress(rig)?;
        archive.until_only_the_lost_are_missing(rig)?;
        table.map_or(Ok(()), |table| table.check(rig))?;
        // On a busy machine the first checks alone can take the whole duration.
        let is_done = began.elapsed() >= plan.duration && count >= plan.names.len().max(1);
        if is_done || rig.session.served_damage().is_some() {
            break;
        }
        // Every kind has its turn before any has another.
        if round.is_empty() {
            round = faults.to_vec();
            rng.shuffle(&mut round);
        }
        let fault = round.pop().expect("a round has a fault");
        fault.inflict(rig, rng.usize(1..=3), writers, archive, &mut rng.fork())?;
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
    for violation in &of_transactions {
        use TransactionViolation::{Doubled, Lost, Partial};
        harm.lost += usize::from(matches!(violation, Lost(_) | Partial(_)));
        harm.duplicated += usize::from(matches!(violation, Doubled(_)));
    }
    harm.list(rig.session.served_damage());
    harm.list(clients.misreadings());
    harm.list(replicas::divergences(rig, [ORDERS, LEDGER])?);
    harm.list(of_groups);
    harm.list(of_transactions);
    rig.tell(clients.totals());
    (harm.scenario, harm.safe, harm.steps) = ("soak", true, rig.steps.clone());
    Ok(harm)
}
