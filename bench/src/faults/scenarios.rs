//! The ways to lose or double records, each in an unsafe form and a safe one.

use std::time::Duration;

use rustix::process::Signal;

use super::harm::Harm;
use super::processors;
use super::proxy::Line;
use super::rig::{Rig, Shape};
use super::writer::{Manner, Writer};
use crate::error::Error;

const TOPIC: &str = "orders";
const ALL: &[i32] = &[1, 2, 3];
const MIN_ISR: &str = "min.insync.replicas";
/// How long the producer goes on in the state that does the harm.
const EXPOSURE: Duration = Duration::from_millis(700);

/// One scenario.
#[derive(Debug)]
pub struct Story {
    /// What `penstock faults run` calls it.
    pub name: &'static str,
    /// What happens in its unsafe form.
    pub harm: &'static str,
    /// What its safe form changes.
    pub safe: &'static str,
    pub(super) shape: Shape,
    pub(super) play: fn(&mut Rig<'_>, bool) -> Result<Harm, Error>,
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
pub const SCENARIOS: &[Story] = &[
    Story {
        name: "acks-0",
        harm: "the broker dies under fire-and-forget sends",
        safe: "acks=all",
        shape: ONE,
        play: acks_0,
    },
    Story {
        name: "acks-1",
        harm: "the leader is cut off from its followers, and then dies",
        safe: "acks=all",
        shape: THREE,
        play: acks_1,
    },
    Story {
        name: "min-isr",
        harm: "the ISR shrinks to the leader, whose disk is then lost",
        safe: "min.insync.replicas=2",
        shape: THREE,
        play: min_isr,
    },
    Story {
        name: "unclean-election",
        harm: "a stale replica is elected",
        safe: "unclean.leader.election.enable=false",
        shape: Shape {
            brokers: 2,
            ..THREE
        },
        play: unclean_election,
    },
    Story {
        name: "power-cut",
        harm: "all nodes lose power under a lazy flush policy (needs root)",
        safe: "flush.messages=1",
        shape: Shape {
            is_combined: true,
            has_images: true,
            ..THREE
        },
        play: power_cut,
    },
    Story {
        name: "network-partition",
        harm: "sends expire while the producer is cut off, and it ignores the errors",
        safe: "a delivery.timeout.ms that outlasts the cut",
        shape: ONE,
        play: network_partition,
    },
    Story {
        name: "retry-duplicates",
        harm: "acknowledgements are dropped, and the producer retries",
        safe: "enable.idempotence=true",
        shape: ONE,
        play: retry_duplicates,
    },
    Story {
        name: "commit-first",
        harm: "a consumer commits, as auto-commit can, and dies before processing",
        safe: "committing after processing",
        shape: ONE,
        play: processors::commit_first,
    },
    Story {
        name: "reprocess",
        harm: "a processor dies between its output and its commit",
        safe: "a transaction around both",
        shape: ONE,
        play: processors::reprocess,
    },
];

fn begin(
    rig: &mut Rig<'_>,
    replicas: &[i32],
    configs: &[(&str, &str)],
    manner: Manner,
) -> Result<Writer, Error> {
    rig.create(TOPIC, &[replicas], configs)?;
    let writer = Writer::start(rig, (TOPIC, 0), manner)?;
    let settings = String::from_iter(
        configs
            .iter()
            .map(|(key, value)| format!(", {key}={value}")),
    );
    let acks = if manner.acks < 0 {
        "all".to_owned()
    } else {
        manner.acks.to_string()
    };
    rig.tell(format!(
        "a producer writes to brokers {replicas:?} with acks={acks}{settings}"
    ));
    Ok(writer)
}

fn end(rig: &mut Rig<'_>, writer: &Writer) -> Result<Harm, Error> {
    rig.until_led(TOPIC)?;
    rig.until_in_sync()?;
    rig.tell("every replica is in sync, and the producer writes some more");
    let mut harm = Harm::new();
    writer.finish(rig, &mut harm).map(|()| harm)
}

fn choose<T>(is_safe: bool, safe: T, risky: T) -> T {
    if is_safe { safe } else { risky }
}

fn kill_leader(rig: &mut Rig<'_>, writer: &Writer) -> Result<(), Error> {
    writer.until_exposed(rig)?;
    rig.end(&[1], Signal::KILL)?;
    rig.set_peers(Line::Open);
    rig.tell("broker 1, the leader, is killed");
    Ok(())
}

fn isolate_leader(rig: &mut Rig<'_>) -> Result<(), Error> {
    rig.set_peers(Line::Cut);
    rig.tell("the brokers are cut off from one another");
    rig.until_replicas(TOPIC, "only the leader is in sync", |it| it.isr == [1])
}

fn acks_0(rig: &mut Rig<'_>, is_safe: bool) -> Result<Harm, Error> {
    let writer = begin(
        rig,
        &[1],
        &[],
        choose(
            is_safe,
            Manner::SAFE,
            Manner {
                acks: 0,
                ..Manner::PLAIN
            },
        ),
    )?;
    rig.signal(1, Signal::STOP);
    rig.tell("the broker hangs");
    kill_leader(rig, &writer)?;
    rig.restart(&[1])?;
    end(rig, &writer)
}

fn acks_1(rig: &mut Rig<'_>, is_safe: bool) -> Result<Harm, Error> {
    let manner = choose(
        is_safe,
        Manner::SAFE,
        Manner {
            acks: 1,
            ..Manner::PLAIN
        },
    );
    let writer = begin(rig, ALL, &[(MIN_ISR, "2")], manner)?;
    rig.set_peers(Line::Cut);
    rig.tell("the brokers are cut off from one another");
    kill_leader(rig, &writer)?;
    rig.until_replicas(TOPIC, "a follower leads", |it| it.leader > Some(1))?;
    rig.restart(&[1])?;
    end(rig, &writer)
}

fn min_isr(rig: &mut Rig<'_>, is_safe: bool) -> Result<Harm, Error> {
    let writer = begin(
        rig,
        ALL,
        &[(MIN_ISR, choose(is_safe, "2", "1"))],
        choose(is_safe, Manner::SAFE, Manner::PLAIN),
    )?;
    isolate_leader(rig)?;
    kill_leader(rig, &writer)?;
    rig.until_replicas(TOPIC, "it no longer leads", |it| it.leader != Some(1))?;
    rig.wipe(1)?;
    rig.tell("it returns with an empty disk");
    rig.restart(&[1])?;
    end(rig, &writer)
}

fn unclean_election(rig: &mut Rig<'_>, is_safe: bool) -> Result<Harm, Error> {
    let configs = [
        (MIN_ISR, "1"),
        (
            "unclean.leader.election.enable",
            choose(is_safe, "false", "true"),
        ),
    ];
    let writer = begin(
        rig,
        &[1, 2],
        &configs,
        choose(is_safe, Manner::SAFE, Manner::PLAIN),
    )?;
    isolate_leader(rig)?;
    kill_leader(rig, &writer)?;
    let (what, leader) = choose(
        is_safe,
        ("nobody leads", None),
        ("the stale follower leads", Some(2)),
    );
    rig.until_replicas(TOPIC, what, |it| it.leader == leader)?;
    rig.pause(EXPOSURE)?;
    rig.tell("broker 1 returns");
    rig.restart(&[1])?;
    end(rig, &writer)
}

fn power_cut(rig: &mut Rig<'_>, is_safe: bool) -> Result<Harm, Error> {
    let configs = [
        (MIN_ISR, "2"),
        (
            "flush.messages",
            choose(is_safe, "1", "9223372036854775807"),
        ),
    ];
    let writer = begin(
        rig,
        ALL,
        &configs,
        choose(is_safe, Manner::SAFE, Manner::PLAIN),
    )?;
    rig.pause(EXPOSURE)?;
    rig.cut_power(&rig.all())?;
    rig.tell("every node has lost power, and starts again");
    rig.restart(&rig.all())?;
    end(rig, &writer)
}

fn network_partition(rig: &mut Rig<'_>, is_safe: bool) -> Result<Harm, Error> {
    let hasty = Manner {
        delivery_timeout: EXPOSURE / 7,
        ..Manner::PLAIN
    };
    let writer = begin(rig, &[1], &[], choose(is_safe, Manner::SAFE, hasty))?;
    writer.suffer(rig, |rig| rig.set_clients(Line::Cut))?;
    rig.tell("the producer is cut off");
    rig.pause(2 * EXPOSURE)?;
    rig.set_clients(Line::Open);
    end(rig, &writer)
}

fn retry_duplicates(rig: &mut Rig<'_>, is_safe: bool) -> Result<Harm, Error> {
    let writer = begin(rig, &[1], &[], choose(is_safe, Manner::SAFE, Manner::PLAIN))?;
    writer.suffer(rig, |rig| rig.set_clients(Line::Mute))?;
    rig.tell("an acknowledgement was dropped, and the producer tries again");
    rig.set_clients(Line::Open);
    end(rig, &writer)
}
