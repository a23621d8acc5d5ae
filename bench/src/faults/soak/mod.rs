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
use super::loss_report::LossReport;
use super::test_cluster::TestCluster;
use super::writer::{ProducerSettings, Writer};
use crate::error::Error;
use crate::report::Folder;

/// Only a larger segment gets an index.
const INDEXED_BYTES: usize = 64 << 10;

/// Which faults a soak has, and for how long.
pub(super) struct Plan<'a> {
    pub seed: u64,
    pub duration: Duration,
    /// With none, all that the cluster allows. Otherwise each of these at least once.
    pub names: &'a [String],
}

pub(super) fn run(
    cluster: &mut TestCluster<'_>,
    plan: &Plan<'_>,
    out: &Path,
) -> Result<LossReport, Error> {
    let faults = match plan.names {
        [] => Fault::possible(cluster),
        names => Fault::named(names, &Fault::possible(cluster))?,
    };
    // Kafka allows no less than 1 MiB. Small segments roll within seconds.
    let segment_bytes = if cluster.is_kafka() {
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
    let mut archive = Archive::write(cluster, &configs)?;
    let mut writers = Vec::new();
    for topic in [ORDERS, LEDGER] {
        cluster.create(topic, &[&[1, 2, 3], &[2, 3, 1], &[3, 1, 2]], &configs)?;
    }
    for partition in 0..3 {
        writers.push(Writer::start(
            cluster,
            (ORDERS, partition),
            ProducerSettings::SAFE,
        )?);
    }
    // Kafka removes tombstones by the clock alone, so a replica that is away may keep deleted keys.
    let table = (!cluster.is_kafka())
        .then(|| Table::create(cluster))
        .transpose()?;
    let table = table.as_ref();
    let (clients, is_over) = (Clients::new(&cluster.session), AtomicBool::new(false));
    let outcome = thread::scope(|scope| {
        clients.spawn(scope, &writers, &is_over);
        if let Some(table) = table {
            scope.spawn(|| table.write_until(&is_over));
        }
        let outcome = torment(
            cluster,
            plan,
            &faults,
            &writers,
            &clients,
            &mut archive,
            table,
        );
        is_over.store(true, Relaxed);
        outcome
    });
    let outcome = outcome.and_then(|()| table.map_or(Ok(()), |table| table.finish(cluster)));
    let outcome = outcome.and_then(|()| judge(cluster, &writers, &clients));
    if !matches!(outcome, Err(Error::Interrupted))
        && !outcome.as_ref().is_ok_and(|it| it.verify().is_ok())
    {
        // A failure to keep them must not hide the failure that they are about.
        cluster.tell(match keep(cluster, &writers, &clients, out) {
            Ok(()) => format!("the history and the logs are in {}", out.display()),
            Err(cause) => format!("the history and the logs are lost: {cause}"),
        });
    }
    outcome.map_err(|error| match cluster.session.served_damage() {
        Some(served) => Error::Broker(format!("a promise was broken: {served}; then: {error}")),
        None => cluster.explain(error),
    })
}

fn keep(
    cluster: &TestCluster<'_>,
    writers: &[Writer],
    clients: &Clients,
    out: &Path,
) -> Result<(), Error> {
    let folder = Folder::open(out)?;
    let produced = writers
        .iter()
        .map(|it| format!("{:?}\n", it.ledger().history));
    folder.save(
        "history.txt",
        String::from_iter(produced) + &clients.history() + "\n",
    )?;
    folder.save("steps.txt", cluster.steps.join("\n") + "\n")?;
    cluster.keep_logs(out)
}

fn torment(
    cluster: &mut TestCluster<'_>,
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
        cluster.until_in_sync()?;
        writers
            .iter()
            .try_for_each(|writer| writer.until_progress(cluster))?;
        clients.until_progress(cluster)?;
        archive.until_only_the_lost_are_missing(cluster)?;
        table.map_or(Ok(()), |table| table.check(cluster))?;
        // On a busy machine the first checks alone can take the whole duration.
        let is_done = began.elapsed() >= plan.duration && count >= plan.names.len().max(1);
        if is_done || cluster.session.served_damage().is_some() {
            break;
        }
        // Every kind has its turn before any has another.
        if round.is_empty() {
            round = faults.to_vec();
            rng.shuffle(&mut round);
        }
        let fault = round.pop().expect("a round has a fault");
        fault.inflict(cluster, rng.usize(1..=3), writers, archive, &mut rng.fork())?;
    }
    Ok(())
}

fn judge(
    cluster: &mut TestCluster<'_>,
    writers: &[Writer],
    clients: &Clients,
) -> Result<LossReport, Error> {
    let mut report = LossReport::new();
    writers
        .iter()
        .try_for_each(|writer| writer.finish(cluster, &mut report))?;
    let (of_groups, of_transactions) = clients.check(cluster)?;
    report.commits_rewound = (of_groups.iter())
        .filter(|it| matches!(it, GroupViolation::Rewound { .. }))
        .count();
    report.aborted_read = (of_transactions.iter())
        .filter(|it| matches!(it, TransactionViolation::Uncommitted(_)))
        .count();
    for violation in &of_transactions {
        use TransactionViolation::{Doubled, Lost, Partial};
        report.lost += usize::from(matches!(violation, Lost(_) | Partial(_)));
        report.duplicated += usize::from(matches!(violation, Doubled(_)));
    }
    report.list(cluster.session.served_damage());
    report.list(clients.misreadings());
    report.list(replicas::divergences(cluster, [ORDERS, LEDGER])?);
    report.list(of_groups);
    report.list(of_transactions);
    cluster.tell(clients.totals());
    (report.scenario, report.safe, report.steps) = ("soak", true, cluster.steps.clone());
    Ok(report)
}
