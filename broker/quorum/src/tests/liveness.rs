//! Fencing decisions, on a clock that the test moves.

use penstock_metadata::Registration;

use super::*;
use crate::liveness::{Actions, Event, Liveness};

const FENCE: Command = Command::Fence {
    node: NODE,
    epoch: 1,
};
const UNFENCE: Command = Command::Unfence {
    node: NODE,
    epoch: 1,
};
const REFUSED: Event = Event::Refused {
    node: NODE,
    epoch: 1,
};

/// A new leader of a cluster with one broker, in epoch 1.
struct Leader {
    liveness: Liveness,
    image: Image,
    now: Duration,
}

impl Leader {
    fn new() -> Leader {
        let mut image = Image::default();
        image.apply(
            1,
            &Command::RegisterBroker(Registration::after(&image, NODE)),
        );
        let now = Duration::ZERO;
        let liveness = Liveness::new(Duration::from_secs(2), now, &image);
        Leader {
            liveness,
            image,
            now,
        }
    }

    fn step(&mut self, event: Event) -> Actions {
        self.liveness.step(self.now, &self.image, event)
    }

    fn hear(&mut self, epoch: i64, version: u64) -> Vec<Command> {
        self.step(Event::Heartbeat {
            node: NODE,
            epoch,
            version,
        })
        .commands
    }

    fn commit(&mut self, command: &Command) {
        self.image.apply(self.image.version + 1, command);
    }

    /// Meets every deadline up to `end_ms`, and returns the commands with their times.
    fn run_until(&mut self, end_ms: u64) -> Vec<(u128, Command)> {
        let end = Duration::from_millis(end_ms);
        let mut commands = Vec::new();
        loop {
            let actions = self.step(Event::Timer);
            assert!(actions.deadline > self.now);
            commands.extend(
                actions
                    .commands
                    .into_iter()
                    .map(|c| (self.now.as_millis(), c)),
            );
            if self.now == end {
                return commands;
            }
            self.now = actions.deadline.min(end);
        }
    }
}

#[test]
fn a_session_of_silence_fences_until_the_image_shows_it() {
    let mut leader = Leader::new();
    assert_eq!(leader.run_until(1999), []);
    leader.hear(1, 1);
    assert_eq!(leader.run_until(4600), [(3999, FENCE), (4499, FENCE)]);
    leader.commit(&FENCE);
    assert_eq!(leader.run_until(9000), []);
}

#[test]
fn a_stopping_broker_is_fenced_like_any_other() {
    let mut leader = Leader::new();
    leader.commit(&Command::ShutDown {
        node: NODE,
        epoch: 1,
    });
    assert_eq!(leader.hear(1, 2), []);
    assert_eq!(leader.run_until(2000), [(2000, FENCE)]);
}

#[test]
fn a_new_registration_has_a_new_session_which_the_old_epoch_cannot_renew() {
    let mut leader = Leader::new();
    leader.run_until(1000);
    leader.commit(&Command::RegisterBroker(Registration::after(
        &leader.image,
        NODE,
    )));
    leader.run_until(2500);
    leader.hear(1, 2);
    assert_eq!(leader.step(REFUSED).commands, []);
    assert_eq!(
        leader.run_until(3000),
        [(
            3000,
            Command::Fence {
                node: NODE,
                epoch: 2
            }
        )]
    );
}

#[test]
fn a_paused_leader_gives_a_whole_session() {
    let mut leader = Leader::new();
    leader.now = Duration::from_secs(10);
    assert_eq!(leader.run_until(12_000), [(12_000, FENCE)]);
}

#[test]
fn a_refusal_fences_only_a_broker_that_is_in_doubt() {
    let mut leader = Leader::new();
    assert_eq!(leader.step(Event::Timer).probes, [(NODE, 1)]);
    leader.hear(1, 1);
    assert_eq!(leader.step(REFUSED).commands, []);
    assert_eq!(leader.step(Event::Disconnected(NODE)).probes, [(NODE, 1)]);
    leader.now = leader.step(Event::Timer).deadline;
    assert_eq!(leader.step(Event::Timer).probes, [(NODE, 1)]);
    assert_eq!(leader.step(REFUSED).commands, [FENCE]);
}

#[test]
fn a_broker_is_unfenced_once_it_has_seen_its_fencing() {
    let mut leader = Leader::new();
    leader.commit(&FENCE);
    assert_eq!(leader.hear(1, 1), []);
    assert_eq!(leader.hear(0, 2), []);
    assert_eq!(leader.hear(1, 2), [UNFENCE]);
    assert_eq!(leader.hear(1, 2), []);
    assert_eq!(leader.run_until(3000), []);
    leader.commit(&UNFENCE);
    assert_eq!(leader.run_until(5000), [(5000, FENCE)]);
}
