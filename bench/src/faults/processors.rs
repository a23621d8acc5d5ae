//! The scenarios in which a consumer dies. It takes its input in three rounds, and dies in the
//! second, without a word to the broker. A successor goes on from the group's offset.

use std::time::Duration;

use penstock_check::{History, RecordId};
use penstock_client::{Group, Transactor};
use penstock_engine::format::{BatchBuilder, Compression};

use super::loss_report::LossReport;
use super::records::value_of;
use super::session::Place;
use super::test_cluster::TestCluster;
use super::writer::{ProducerSettings, Writer};
use crate::error::Error;

const INPUT: Place<'_> = ("orders", 0);
const OUTPUT: Place<'_> = ("invoices", 0);
const GROUP: &str = "billing";
const SESSION: Duration = Duration::from_secs(3);
const TRANSACTION: Duration = Duration::from_secs(60);

type Records = [(i64, RecordId)];

pub(super) fn commit_first(
    cluster: &mut TestCluster<'_>,
    is_safe: bool,
) -> Result<LossReport, Error> {
    let input = fill(cluster)?;
    let (first, second) = rounds(&input);
    let mut member = join(cluster)?;
    let mut processed = first.to_vec();
    commit(&mut member, first)?;
    if !is_safe {
        commit(&mut member, second)?;
    }
    drop(member);
    let before = if is_safe {
        "committing or processing them"
    } else {
        "processing them, having committed"
    };
    cluster.tell(format!(
        "a consumer takes {} records, and dies before {before}",
        second.len()
    ));

    let mut successor = join(cluster)?;
    let rest = resume(cluster, &mut successor, &input)?;
    processed.extend(rest);
    commit(&mut successor, rest)?;
    Ok(judge(&input, &processed, first, rest))
}

pub(super) fn reprocess(cluster: &mut TestCluster<'_>, is_safe: bool) -> Result<LossReport, Error> {
    let input = fill(cluster)?;
    cluster.create(OUTPUT.0, &[&[1]], &[])?;
    let (first, second) = rounds(&input);
    let mut processor = Processor::start(cluster, is_safe)?;
    processor.write(cluster, first)?;
    processor.commit(first)?;
    processor.write(cluster, second)?;
    drop(processor);
    cluster.tell(format!(
        "a processor writes {} outputs, and dies before its commit",
        second.len()
    ));

    let mut successor = Processor::start(cluster, is_safe)?;
    let rest = resume(cluster, &mut successor.group, &input)?;
    successor.write(cluster, rest)?;
    successor.commit(rest)?;
    let output = cluster.get("the output to be read", |cluster| {
        cluster.session.read_all(OUTPUT)
    })?;
    Ok(judge(&input, &output, first, rest))
}

struct Processor {
    group: Group,
    transactor: Option<Transactor>,
}

impl Processor {
    fn start(cluster: &mut TestCluster<'_>, is_transactional: bool) -> Result<Processor, Error> {
        let bootstrap = cluster.session.bootstrap();
        if !is_transactional {
            return Ok(Processor {
                group: join(cluster)?,
                transactor: None,
            });
        }
        Ok(Processor {
            transactor: Some(Transactor::init(&bootstrap, GROUP, TRANSACTION).map_err(refused)?),
            group: Group::new(&bootstrap, GROUP),
        })
    }

    fn write(&mut self, cluster: &mut TestCluster<'_>, inputs: &Records) -> Result<(), Error> {
        let outputs = Vec::from_iter(
            inputs
                .iter()
                .map(|(_, record)| (OUTPUT.1, value_of(*record))),
        );
        if let Some(transactor) = &mut self.transactor {
            return transactor.send(OUTPUT.0, &outputs).map_err(refused);
        }
        let mut batch = BatchBuilder::new(Compression::None);
        for (_, value) in &outputs {
            batch.push(-1, None, Some(value));
        }
        cluster.get("the output to have a leader", |cluster| {
            cluster.session.fetch(OUTPUT, 0)
        })?;
        cluster
            .session
            .produce(OUTPUT, -1, batch.finish())
            .map(drop)
    }

    fn commit(&mut self, inputs: &Records) -> Result<(), Error> {
        match &mut self.transactor {
            None => commit(&mut self.group, inputs),
            Some(transactor) => (transactor.send_offset(GROUP, INPUT.0, INPUT.1, end_of(inputs)))
                .and_then(|()| transactor.commit())
                .map_err(refused),
        }
    }
}

fn fill(cluster: &mut TestCluster<'_>) -> Result<Vec<(i64, RecordId)>, Error> {
    cluster.create(INPUT.0, &[&[1]], &[])?;
    let mut report = LossReport::new();
    report.safe = true;
    Writer::start(cluster, INPUT, ProducerSettings::SAFE)?.finish(cluster, &mut report)?;
    report.verify()?;
    let input = cluster.get("the input to be read", |cluster| {
        cluster.session.read_all(INPUT)
    })?;
    cluster.tell(format!("a topic has {} records", input.len()));
    Ok(input)
}

fn rounds(input: &Records) -> (&Records, &Records) {
    input[..input.len() / 3 * 2].split_at(input.len() / 3)
}

fn join(cluster: &TestCluster<'_>) -> Result<Group, Error> {
    let mut member = Group::new(&cluster.session.bootstrap(), GROUP).with_session_timeout(SESSION);
    match member.join(&[INPUT.0]).map_err(refused)?.get(INPUT.0) {
        Some(partitions) if !partitions.is_empty() => Ok(member),
        _ => Err(Error::Broker(
            "the group's only live member got no partition".into(),
        )),
    }
}

fn resume<'a>(
    cluster: &mut TestCluster<'_>,
    group: &mut Group,
    input: &'a Records,
) -> Result<&'a Records, Error> {
    let offsets = group.committed().map_err(refused)?;
    let from = offsets
        .get(&(INPUT.0.into(), INPUT.1))
        .copied()
        .unwrap_or(0);
    cluster.tell(format!("its successor goes on from offset {from}"));
    Ok(&input[input.partition_point(|(offset, _)| *offset < from)..])
}

fn commit(member: &mut Group, records: &Records) -> Result<(), Error> {
    member
        .commit(&[(INPUT.0, INPUT.1, end_of(records))])
        .map_err(refused)
}

fn end_of(records: &Records) -> i64 {
    records.last().map_or(0, |(offset, _)| offset + 1)
}

/// Each input must take effect once.
fn judge(input: &Records, effects: &Records, before: &Records, after: &Records) -> LossReport {
    let (mut history, mut report) = (History::default(), LossReport::new());
    for (_, record) in input {
        history.sent(*record);
        history.presumed(*record);
    }
    let effects = Vec::from_iter((0..).zip(effects.iter().map(|(_, record)| *record)));
    report.add(&history.check(0, &effects));
    (report.acknowledged_before, report.acknowledged_after) = (before.len(), after.len());
    report
}

fn refused(cause: impl std::fmt::Display) -> Error {
    Error::Broker(cause.to_string())
}
