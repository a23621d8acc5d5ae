//! `groups` and `groups-synced`: one large consumer group that forms, and then commits offsets.
//!
//! All members of a new group join at once. The group has settled when every partition has exactly
//! one owner and the shares are even. Then every member commits all of its partitions, again and
//! again. Penstock syncs every commit, and Kafka does so only in `groups-synced`.

mod member;
mod ownership;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Barrier, Mutex, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use penstock_client::Group;

use self::member::{Member, Protocol, failed};
use self::ownership::Ownership;
use super::catalog::Shape;
use super::load_plan::Load;
use super::pause::pause;
use super::runner::Runner;
use super::sample::Sample;
use super::testbed::Testbed;
use crate::error::Error;
use crate::load::Reading;
use crate::workload::Workload;

pub(super) const PROTOCOLS: &[Shape] = &[Shape::named("classic"), Shape::named("consumer")];

const MEMBERS: usize = 200;
const PARTITIONS: u32 = 1000;
const PATIENCE: Duration = Duration::from_secs(120);
/// How often members heartbeat until the group has settled. [`SETTINGS`] has it too.
const JOINING_HEARTBEAT: Duration = Duration::from_millis(100);
/// How often they do so afterwards, which keeps their sessions alive however long a run is.
const SETTLED_HEARTBEAT: Duration = Duration::from_secs(3);

/// With the default timers, the time to settle would be little but those.
const SETTINGS: &[(&str, &str)] = &[
    ("group.initial.rebalance.delay.ms", "0"),
    ("group.consumer.heartbeat.interval.ms", "100"),
    ("group.consumer.min.heartbeat.interval.ms", "100"),
    ("group.consumer.assignment.interval.ms", "0"),
];
const ONE_COPY: (&str, &str) = ("offsets.topic.replication.factor", "1");

/// What the threads of one run's members share.
struct GroupLoad<'a> {
    topic: &'a str,
    stop: &'a AtomicBool,
    /// Raised when the members are to stop what they are doing, as when one has failed.
    is_over: AtomicBool,
}

pub(super) fn groups(runner: &mut Runner<'_>, shape: Shape) -> Result<(), Error> {
    measure(runner, shape, &[ONE_COPY])
}

pub(super) fn groups_synced(runner: &mut Runner<'_>, shape: Shape) -> Result<(), Error> {
    let kafka_settings = &[ONE_COPY, ("log.flush.interval.messages", "1")];
    measure(runner, shape, kafka_settings)
}

/// Only a group makes the coordinator's code hot, so a JVM's first runs are its warm-up.
fn measure(
    runner: &mut Runner<'_>,
    shape: Shape,
    kafka_settings: &'static [(&'static str, &'static str)],
) -> Result<(), Error> {
    let protocol = match shape.name {
        "classic" => Protocol::Classic,
        _ => Protocol::Consumer,
    };
    let mut load = Load {
        settings: SETTINGS,
        kafka_settings,
        ..runner.load(1, 1)
    };
    load.workload.partitions = PARTITIONS;
    load.workload.timeout = PATIENCE;
    runner.rounds(|runner, side, _| runner.on(side, &load, |it| run(it, &load, protocol)))
}

/// The group has the name of its topic, so it is new too.
fn run(testbed: &mut Testbed<'_>, load: &Load, protocol: Protocol) -> Result<Vec<Sample>, Error> {
    let topic = testbed.create(load)?;
    let name = topic.name.to_string();
    testbed.topics.push(topic);
    let bootstrap = testbed.cluster.bootstrap();
    let group_load = GroupLoad {
        topic: &name,
        stop: testbed.stop,
        is_over: AtomicBool::new(false),
    };
    // Reading the offsets waits for the coordinator, whose start is no part of settling.
    let mut outsider = Group::new(&bootstrap, &name).with_patience(PATIENCE);
    outsider.committed().map_err(failed)?;
    let members = (0..MEMBERS).map(|_| Member::connect(protocol, &bootstrap, &name));
    let mut members = members.collect::<Result<Vec<_>, _>>()?;

    let settling = group_load.settle(&mut members)?;
    let reading = group_load.commit(&mut members, &load.workload, &testbed.cluster.pids())?;
    testbed.notes.observed.add(&reading, false);
    verify(&members, outsider.committed().map_err(failed)?)?;
    // A member that stayed would time out during a later run.
    members.into_iter().try_for_each(Member::leave)?;

    let generator_percent = reading.generator_cpu_s / reading.seconds * 100.0;
    Ok(vec![
        ("ms to settle", settling.as_secs_f64() * 1e3, None),
        ("commits a second", reading.records_per_s(), None),
        ("commits per CPU-second", reading.records_per_cpu_s(), None),
        ("generator CPU, % of a core", generator_percent, None),
    ])
}

fn verify(members: &[Member], stored: BTreeMap<(String, i32), i64>) -> Result<(), Error> {
    let stored = stored.into_iter().map(|(key, offset)| (key.1, offset));
    let acknowledged = members.iter().flat_map(Member::committed);
    if BTreeMap::from_iter(stored) == BTreeMap::from_iter(acknowledged) {
        return Ok(());
    }
    let cause = "the stored offsets are not the last that were acknowledged";
    Err(Error::Broker(cause.to_owned()))
}

impl GroupLoad<'_> {
    /// Has all members join at once, and gives the time until their shares were even.
    fn settle(&self, members: &mut [Member]) -> Result<Duration, Error> {
        let ownership = Mutex::new(Ownership::new(members.len(), PARTITIONS as usize));
        let ownership = || ownership.lock().expect("no member panics");
        let start = Barrier::new(members.len());
        let began = OnceLock::new();
        let take_part = |number: usize, member: &mut Member| {
            start.wait();
            let began = began.get_or_init(Instant::now);
            while self.goes_on() {
                let is_rebalancing = member.poll(self.topic)?;
                ownership().set(number, member.partitions(), member.epoch())?;
                if is_rebalancing {
                    continue;
                } else if ownership().is_stable() {
                    break;
                } else if began.elapsed() > PATIENCE {
                    let cause = format!("the group did not settle in {PATIENCE:?}");
                    return Err(Error::Broker(cause));
                }
                thread::sleep(JOINING_HEARTBEAT);
            }
            Ok(())
        };
        self.on_threads(members, take_part, || Ok(()))?;
        let cause = "the group rebalanced again after it had settled";
        let settled_at = ownership().settled_at();
        let settled_at = settled_at.ok_or_else(|| Error::Broker(cause.to_owned()))?;
        Ok(settled_at - *began.get().expect("the members have begun"))
    }

    /// Has every member keep one commit in flight. The reading's records are commits.
    fn commit(
        &self,
        members: &mut [Member],
        workload: &Workload,
        broker_pids: &[u32],
    ) -> Result<Reading, Error> {
        let commits = AtomicU64::new(0);
        let began = Instant::now();
        let keep_committing = |_, member: &mut Member| {
            let mut polled = Instant::now();
            loop {
                member.commit(self.topic)?;
                commits.fetch_add(1, Relaxed);
                if !self.goes_on() {
                    return Ok(());
                } else if polled.elapsed() >= SETTLED_HEARTBEAT {
                    polled = Instant::now();
                    if member.poll(self.topic)? {
                        let cause = "the group rebalanced while it was committing";
                        return Err(Error::Broker(cause.to_owned()));
                    }
                }
            }
        };
        let read_after = |time: Duration| -> Result<Reading, Error> {
            pause(time, self.stop)?;
            Ok(Reading {
                seconds: began.elapsed().as_secs_f64(),
                records: commits.load(Relaxed),
                ..Reading::of_processes(broker_pids)?
            })
        };
        self.on_threads(members, keep_committing, || {
            let [first, last] = [workload.warmup, workload.duration].map(read_after);
            self.is_over.store(true, Relaxed);
            Ok(last?.since(first?))
        })
    }

    /// Runs `work` for each member on a thread of its own, and `meanwhile` on this one.
    fn on_threads<T>(
        &self,
        members: &mut [Member],
        work: impl Fn(usize, &mut Member) -> Result<(), Error> + Sync,
        meanwhile: impl FnOnce() -> Result<T, Error>,
    ) -> Result<T, Error> {
        let work = |number, member: &mut Member| {
            work(number, member).inspect_err(|_| self.is_over.store(true, Relaxed))
        };
        let found = thread::scope(|scope| {
            let threads = (members.iter_mut().enumerate())
                .map(|(number, member)| scope.spawn(move || work(number, member)));
            let threads = Vec::from_iter(threads);
            let found = meanwhile();
            let mut threads = threads.into_iter();
            threads.try_for_each(|thread| thread.join().expect("no member panics"))?;
            found
        });
        pause(Duration::ZERO, self.stop).and(found)
    }

    fn goes_on(&self) -> bool {
        !self.is_over.load(Relaxed) && !self.stop.load(Relaxed)
    }
}
