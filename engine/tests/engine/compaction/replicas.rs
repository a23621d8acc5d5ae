//! Three replicas that compact at their own pace, lead in turn, stay away and lose their disks.

use bytes::Bytes;
use fastrand::Rng;
use penstock_engine::format::Batch;
use penstock_engine::{LeaderEpoch, LogConfig, Offset, Outdated, ReadLimit};

use super::model::Model;
use super::{compact, compacted, eager};
use crate::fixture::*;

struct Replica {
    fixture: Fixture,
    log: Running,
    config: LogConfig,
    /// Whether it has lost a disk.
    is_new: bool,
}

impl Replica {
    fn new(rng: &mut Rng) -> Replica {
        let fixture = Fixture::with(rng.u64(..), |it| it.compaction_bytes = rng.usize(100..600));
        let config = compacted(rng.u32(400..2000), eager());
        let log = open(&fixture, &config);
        Replica {
            fixture,
            log,
            config,
            is_new: true,
        }
    }

    fn end(&self) -> Offset {
        self.log.ends().log_end_offset
    }

    fn cut_power(self) -> Replica {
        let fixture = self.fixture.cut_power();
        let log = open(&fixture, &self.config);
        Replica {
            fixture,
            log,
            ..self
        }
    }

    /// Takes up to `pushes` pushes from the leader.
    fn copy(&self, leader: &Replica, pushes: usize, seen: &mut Seen) -> Result<(), Outdated> {
        for _ in 0..pushes {
            self.log.follow(&leader.log.cleanup(), leader.end())?;
            let (fixture, from) = (&leader.fixture, self.end());
            let read = leader
                .log
                .read_stored(from, END, ReadLimit::WholeBatches(300));
            let Some(slice) = fixture.wait(read).unwrap() else {
                break;
            };
            if slice.base_offset < from {
                let rest = fixture.wait(leader.log.rest_of_gap(&slice, from));
                self.log.append_copy(rest.unwrap()).unwrap();
                seen.gaps_entered += 1;
                continue;
            }
            let mut bytes = Bytes::from(
                fixture
                    .wait(bytes_of(fixture.store.disk(), &slice))
                    .unwrap(),
            );
            while let Some(batch) = Batch::split(&mut bytes).unwrap() {
                self.log.append_copy(batch).unwrap();
            }
        }
        self.fixture.hold(&self.log);
        Ok(())
    }

    fn check(&self, model: &Model) -> super::model::Records {
        let checked = model.check(self.fixture.store.disk(), &self.log);
        self.fixture.wait(checked).unwrap()
    }
}

fn open(fixture: &Fixture, config: &LogConfig) -> Running {
    fixture
        .try_open_in(LeaderEpoch(i32::MAX), NAME, config)
        .unwrap()
}

#[derive(Default)]
struct Seen {
    gaps_entered: u32,
    rebuilds: u32,
}

/// If `counts_the_absent` is false, the leader forgets a replica while it is away, as it does one
/// that is removed, or that will come back from a backup.
fn run(seed: u64, counts_the_absent: bool, seen: &mut Seen) {
    let (mut rng, mut model) = (Rng::with_seed(seed), Model::default());
    // The first leads.
    let mut replicas: Vec<_> = (0..3).map(|_| Replica::new(&mut rng)).collect();
    replicas.iter_mut().for_each(|it| it.is_new = false);
    let mut epoch = LeaderEpoch(0);
    for step in 0..240 {
        let is_away = (30..150).contains(&step);
        let present = if is_away { 2 } else { 3 };
        let (one, follower) = (rng.usize(..present), rng.usize(1..present));
        match rng.u8(..20) {
            0..5 => {
                for _ in 0..3 {
                    model.append_any(&replicas[0].log, epoch, &mut rng);
                }
                replicas[0].fixture.hold(&replicas[0].log);
            }
            5..11 => {
                let pushes = [2, 1000][rng.usize(..2)];
                if replicas[follower].copy(&replicas[0], pushes, seen).is_err() {
                    assert!(!counts_the_absent || replicas[follower].is_new);
                    replicas[follower] = Replica::new(&mut rng);
                    seen.rebuilds += 1;
                }
            }
            11..16 => compact(&replicas[one].fixture, &replicas[one].log),
            16 if rng.u8(..3) == 0 => replicas[follower] = Replica::new(&mut rng),
            17 => {
                let restarted = replicas.remove(one).cut_power();
                replicas.insert(one, restarted);
            }
            _ if replicas[follower].end() == replicas[0].end() => {
                replicas.swap(0, follower);
                epoch.0 += 1;
                replicas[0].check(&model);
            }
            _ => {}
        }
        let counted = &replicas[..if counts_the_absent { 3 } else { present }];
        let least = counted.iter().map(|it| it.log.cleanup().compacted).min();
        replicas[0].log.note_compacted_everywhere(least.unwrap());
    }

    model.end_transactions(&replicas[0].log, epoch);
    replicas[0].fixture.hold(&replicas[0].log);
    for _ in 0..3 {
        for follower in 1..3 {
            while replicas[follower].copy(&replicas[0], 1000, seen).is_err() {
                replicas[follower] = Replica::new(&mut rng);
            }
        }
        for replica in &replicas {
            compact(&replica.fixture, &replica.log);
        }
        let least = replicas.iter().map(|it| it.log.cleanup().compacted).min();
        replicas[0].log.note_compacted_everywhere(least.unwrap());
    }
    for replica in &replicas {
        assert_eq!(replica.check(&model), model.last_values(END));
    }
}

#[test]
fn deletions_wait_for_a_replica_that_is_long_absent() {
    let mut seen = Seen::default();
    each_seed(12, |seed| run(seed, true, &mut seen));
    assert!(seen.gaps_entered > 0);
}

#[test]
fn a_replica_that_nobody_waited_for_is_rebuilt() {
    let mut seen = Seen::default();
    each_seed(12, |seed| run(seed, false, &mut seen));
    assert!(seen.rebuilds > 0);
}

#[test]
fn a_partial_copy_that_leads_forgets_what_it_was_told_of_later_offsets() {
    let (mut rng, mut model) = (Rng::with_seed(1), Model::default());
    let [leader, copy] = [(); 2].map(|()| Replica::new(&mut rng));
    for _ in 0..300 {
        model.append_any(&leader.log, LeaderEpoch(0), &mut rng);
    }
    leader.fixture.hold(&leader.log);
    compact(&leader.fixture, &leader.log);
    let compacted = leader.log.cleanup().compacted;
    leader.log.note_compacted_everywhere(compacted);
    copy.log
        .follow(&leader.log.cleanup(), leader.end())
        .unwrap();
    assert!(copy.log.cleanup().reach > copy.end());

    copy.log.forget_beyond_end();
    let cleanup = copy.log.cleanup();
    assert_eq!(
        [cleanup.reach, cleanup.compacted_everywhere],
        [copy.end(); 2]
    );
}

#[test]
fn a_copy_waits_until_a_crash_would_leave_it_known_as_partial() {
    let fixture = Fixture::new(1);
    let config = compacted(1000, eager());
    let log = open(&fixture, &config);
    let mut leaders = log.cleanup();
    leaders.reach = Offset(9);
    log.follow(&leaders, Offset(20)).unwrap();
    assert!(!log.may_copy_until(Offset(1)));
    fixture.until(|| log.may_copy_until(Offset(1)));
    assert_eq!(
        open(&fixture.cut_power(), &config).cleanup().reach,
        Offset(9)
    );
}
