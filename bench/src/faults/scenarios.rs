//! The ways to lose or double records, each in an unsafe form and a safe one.

use std::time::Duration;

use penstock_harness::Line;
use rustix::process::Signal;

use super::loss_report::LossReport;
use super::processors;
use super::test_cluster::{Shape, TestCluster};
use super::writer::{ProducerSettings, Writer};
use crate::error::Error;

const TOPIC: &str = "orders";
const ALL: &[i32] = &[1, 2, 3];
const MIN_ISR: &str = "min.insync.replicas";
/// How long the producer goes on in the state that does the harm.
const EXPOSURE: Duration = Duration::from_millis(700);

/// One scenario.
#[derive(Debug)]
pub struct FaultScenario {
    /// What `penstock faults run` calls it.
    pub name: &'static str,
    /// What happens in its unsafe form.
    pub fault: &'static str,
    /// What its safe form changes.
    pub safe: &'static str,
    pub(super) shape: Shape,
    pub(super) play: fn(&mut TestCluster<'_>, bool) -> Result<LossReport, Error>,
}

const ONE: Shape = Shape {
    brokers: 1,
    is_combined: true,
    has_images: false,
};
const THREE: Shape = Shape {
    brokers: 3,
    is_combined: false,
    ..ONE
};

/// Every scenario.
pub const SCENARIOS: &[FaultScenario] = &[
    FaultScenario {
        name: "acks-0",
        fault: "the broker dies under fire-and-forget sends",
        safe: "acks=all",
        shape: ONE,
        play: acks_0,
    },
    FaultScenario {
        name: "acks-1",
        fault: "the leader is cut off from its followers, and then dies",
        safe: "acks=all",
        shape: THREE,
        play: acks_1,
    },
    FaultScenario {
        name: "min-isr",
        fault: "the ISR shrinks to the leader, whose disk is then lost",
        safe: "min.insync.replicas=2",
        shape: THREE,
        play: min_isr,
    },
    FaultScenario {
        name: "unclean-election",
        fault: "a stale replica is elected",
        safe: "unclean.leader.election.enable=false",
        shape: Shape {
            brokers: 2,
            ..THREE
        },
        play: unclean_election,
    },
    FaultScenario {
        name: "power-cut",
        fault: "all nodes lose power under a lazy flush policy (needs root)",
        safe: "flush.messages=1",
        shape: Shape {
            is_combined: true,
            has_images: true,
            ..THREE
        },
        play: power_cut,
    },
    FaultScenario {
        name: "network-partition",
        fault: "sends expire while the producer is cut off, and it ignores the errors",
        safe: "a delivery.timeout.ms that outlasts the cut",
        shape: ONE,
        play: network_partition,
    },
    FaultScenario {
        name: "retry-duplicates",
        fault: "acknowledgements are dropped, and the producer retries",
        safe: "enable.idempotence=true",
        shape: ONE,
        play: retry_duplicates,
    },
    FaultScenario {
        name: "commit-first",
        fault: "a consumer commits, as auto-commit can, and dies before processing",
        safe: "committing after processing",
        shape: ONE,
        play: processors::commit_first,
    },
    FaultScenario {
        name: "reprocess",
        fault: "a processor dies between its output and its commit",
        safe: "a transaction around both",
        shape: ONE,
        play: processors::reprocess,
    },
];

fn begin(
    cluster: &mut TestCluster<'_>,
    replicas: &[i32],
    configs: &[(&str, &str)],
    settings: ProducerSettings,
) -> Result<Writer, Error> {
    cluster.create(TOPIC, &[replicas], configs)?;
    let writer = Writer::start(cluster, (TOPIC, 0), settings)?;
    let overrides = String::from_iter(
        configs
            .iter()
            .map(|(key, value)| format!(", {key}={value}")),
    );
    let acks = if settings.acks < 0 {
        "all".to_owned()
    } else {
        settings.acks.to_string()
    };
    cluster.tell(format!(
        "a producer writes to brokers {replicas:?} with acks={acks}{overrides}"
    ));
    Ok(writer)
}

fn end(cluster: &mut TestCluster<'_>, writer: &Writer) -> Result<LossReport, Error> {
    cluster.until_led(TOPIC)?;
    cluster.until_in_sync()?;
    cluster.tell("every replica is in sync, and the producer writes some more");
    let mut report = LossReport::new();
    writer.finish(cluster, &mut report).map(|()| report)
}

fn choose<T>(is_safe: bool, safe: T, risky: T) -> T {
    if is_safe { safe } else { risky }
}

fn kill_leader(cluster: &mut TestCluster<'_>, writer: &Writer) -> Result<(), Error> {
    writer.until_exposed(cluster)?;
    cluster.end(&[1], Signal::KILL)?;
    cluster.set_peers(Line::Open);
    cluster.tell("broker 1, the leader, is killed");
    Ok(())
}

fn isolate_leader(cluster: &mut TestCluster<'_>) -> Result<(), Error> {
    cluster.set_peers(Line::Cut);
    cluster.tell("the brokers are cut off from one another");
    cluster.until_replicas(TOPIC, "only the leader is in sync", |it| it.isr == [1])
}

fn acks_0(cluster: &mut TestCluster<'_>, is_safe: bool) -> Result<LossReport, Error> {
    let writer = begin(
        cluster,
        &[1],
        &[],
        choose(
            is_safe,
            ProducerSettings::SAFE,
            ProducerSettings {
                acks: 0,
                ..ProducerSettings::PLAIN
            },
        ),
    )?;
    cluster.signal(1, Signal::STOP);
    cluster.tell("the broker hangs");
    kill_leader(cluster, &writer)?;
    cluster.restart(&[1])?;
    end(cluster, &writer)
}

fn acks_1(cluster: &mut TestCluster<'_>, is_safe: bool) -> Result<LossReport, Error> {
    let settings = choose(
        is_safe,
        ProducerSettings::SAFE,
        ProducerSettings {
            acks: 1,
            ..ProducerSettings::PLAIN
        },
    );
    let writer = begin(cluster, ALL, &[(MIN_ISR, "2")], settings)?;
    cluster.set_peers(Line::Cut);
    cluster.tell("the brokers are cut off from one another");
    kill_leader(cluster, &writer)?;
    cluster.until_replicas(TOPIC, "a follower leads", |it| it.leader > Some(1))?;
    cluster.restart(&[1])?;
    end(cluster, &writer)
}

fn min_isr(cluster: &mut TestCluster<'_>, is_safe: bool) -> Result<LossReport, Error> {
    let writer = begin(
        cluster,
        ALL,
        &[(MIN_ISR, choose(is_safe, "2", "1"))],
        choose(is_safe, ProducerSettings::SAFE, ProducerSettings::PLAIN),
    )?;
    isolate_leader(cluster)?;
    kill_leader(cluster, &writer)?;
    cluster.until_replicas(TOPIC, "it no longer leads", |it| it.leader != Some(1))?;
    cluster.wipe(1)?;
    cluster.tell("it returns with an empty disk");
    cluster.restart(&[1])?;
    end(cluster, &writer)
}

fn unclean_election(cluster: &mut TestCluster<'_>, is_safe: bool) -> Result<LossReport, Error> {
    let configs = [
        (MIN_ISR, "1"),
        (
            "unclean.leader.election.enable",
            choose(is_safe, "false", "true"),
        ),
    ];
    let writer = begin(
        cluster,
        &[1, 2],
        &configs,
        choose(is_safe, ProducerSettings::SAFE, ProducerSettings::PLAIN),
    )?;
    isolate_leader(cluster)?;
    kill_leader(cluster, &writer)?;
    let (what, leader) = choose(
        is_safe,
        ("nobody leads", None),
        ("the stale follower leads", Some(2)),
    );
    cluster.until_replicas(TOPIC, what, |it| it.leader == leader)?;
    cluster.pause(EXPOSURE)?;
    cluster.tell("broker 1 returns");
    cluster.restart(&[1])?;
    end(cluster, &writer)
}

fn power_cut(cluster: &mut TestCluster<'_>, is_safe: bool) -> Result<LossReport, Error> {
    let configs = [
        (MIN_ISR, "2"),
        (
            "flush.messages",
            choose(is_safe, "1", "9223372036854775807"),
        ),
    ];
    let writer = begin(
        cluster,
        ALL,
        &configs,
        choose(is_safe, ProducerSettings::SAFE, ProducerSettings::PLAIN),
    )?;
    cluster.pause(EXPOSURE)?;
    cluster.cut_power(&cluster.all())?;
    cluster.tell("every node has lost power, and starts again");
    cluster.restart(&cluster.all())?;
    end(cluster, &writer)
}

fn network_partition(cluster: &mut TestCluster<'_>, is_safe: bool) -> Result<LossReport, Error> {
    let hasty = ProducerSettings {
        delivery_timeout: EXPOSURE / 7,
        ..ProducerSettings::PLAIN
    };
    let writer = begin(
        cluster,
        &[1],
        &[],
        choose(is_safe, ProducerSettings::SAFE, hasty),
    )?;
    writer.suffer(cluster, |cluster| cluster.set_clients(Line::Cut))?;
    cluster.tell("the producer is cut off");
    cluster.pause(2 * EXPOSURE)?;
    cluster.set_clients(Line::Open);
    end(cluster, &writer)
}

fn retry_duplicates(cluster: &mut TestCluster<'_>, is_safe: bool) -> Result<LossReport, Error> {
    let writer = begin(
        cluster,
        &[1],
        &[],
        choose(is_safe, ProducerSettings::SAFE, ProducerSettings::PLAIN),
    )?;
    writer.suffer(cluster, |cluster| cluster.set_clients(Line::Mute))?;
    cluster.tell("an acknowledgement was dropped, and the producer tries again");
    cluster.set_clients(Line::Open);
    end(cluster, &writer)
}
