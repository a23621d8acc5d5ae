//! Sends and receives the messages between replicas.

use bytes::Bytes;
use penstock_engine::LeaderEpoch;
use penstock_metadata::LogIntegrity;
use penstock_replication::{Envelope, Lane, Message, Peer, Records, Step};

use super::replica::Replica;
use super::state::{State, Status};
use crate::env::Env;
use crate::env::Transport;

/// The replication stream that a message belongs to.
#[derive(Clone, Copy)]
pub(super) struct StreamId {
    pub leader_epoch: LeaderEpoch,
    pub number: u64,
}

impl StreamId {
    /// For a message that belongs to no leader epoch and no stream.
    pub const NONE: StreamId = StreamId {
        leader_epoch: LeaderEpoch(-1),
        number: 0,
    };

    pub fn of(envelope: &Envelope) -> StreamId {
        StreamId {
            leader_epoch: envelope.leader_epoch,
            number: envelope.stream,
        }
    }
}

impl<E: Env> Replica<E> {
    /// Takes a message from another replica. One that isn't for this incarnation in this leader
    /// epoch is dropped, as is any while the log is opening: the leader repeats what matters.
    pub fn receive(&self, envelope: &Envelope, records: Bytes) {
        let state = &mut *self.state.borrow_mut();
        if envelope.to_epoch == self.shared.broker_epoch
            && self.receive_mending(state, envelope, &records)
        {
            return;
        }
        let is_current = envelope.leader_epoch == state.metadata.leader_epoch
            && envelope.to_epoch == self.shared.broker_epoch;
        let Some(log) = state.log().filter(|_| is_current).cloned() else {
            self.answer_if_impaired(state, envelope);
            if is_current && matches!(state.status, Status::Offline(_)) {
                self.answer_offline(state, envelope);
            }
            return;
        };
        if let Some(leader) = &mut state.leader {
            state
                .actions
                .extend(leader.receive(envelope, &*log, self.shared.now()));
        } else if state.metadata.leader == Some(envelope.from) {
            // This replica may have led, and crashed before its log had forgotten what lay beyond
            // its end. It must not be emptied for that.
            if state.follower.stream() == 0
                && !state
                    .metadata
                    .has_withdrawn(self.shared.node, LogIntegrity::Suspect)
            {
                log.forget_beyond_end();
            }
            match state.follower.receive(
                envelope,
                records,
                &*log,
                &state.metadata,
                self.shared.node,
            ) {
                Step::Nothing => {}
                Step::Append(batches) => {
                    if batches
                        .into_iter()
                        .try_for_each(|batch| log.append_copy(batch))
                        .inspect_err(|error| self.note_append_error(error))
                        .is_err()
                    {
                        state.follower.give_up(None);
                    }
                }
                Step::Truncate(truncation) => self.close_for_truncation(state, &log, truncation),
            }
        }
        self.notify.notify_one();
    }

    /// Tells the leader that this replica's log is offline.
    fn answer_offline(&self, state: &State<E::Disk>, envelope: &Envelope) {
        if state.metadata.leader == Some(envelope.from) {
            let leader = Peer::of(envelope.from, &self.shared.image.borrow());
            self.send(
                leader,
                Lane::Answers,
                StreamId::of(envelope),
                Message::Broken { corrupt: None },
                Records::Memory(Vec::new()),
            );
        }
    }

    pub(super) fn send(
        &self,
        to: Peer,
        lane: Lane,
        stream: StreamId,
        message: Message,
        records: Records<E::File>,
    ) {
        let envelope = Envelope {
            partition: self.id,
            leader_epoch: stream.leader_epoch,
            from: self.shared.node,
            from_epoch: self.shared.broker_epoch,
            to_epoch: to.epoch,
            stream: stream.number,
            message,
        };
        self.shared
            .transport
            .send_replication(to.node, lane, envelope, records);
    }
}

#[cfg(test)]
mod tests {
    use penstock_engine::{Cleanup, LeaderEpoch, Offset};
    use penstock_metadata::LogEnd;
    use penstock_replication::{CopyOutcome, Message, Push};

    /// In postcard, a variant is its index and a signed number `n` from 0 to 63 is the byte `2n`.
    #[track_caller]
    fn assert_bytes(message: Message, bytes: &[u8]) {
        assert_eq!(
            postcard::to_extend(&message, Vec::<u8>::new()).unwrap(),
            bytes
        );
        assert_eq!(postcard::from_bytes::<Message>(bytes).unwrap(), message);
    }

    fn cleanup() -> Cleanup {
        let mut cleanup = Cleanup::default();
        cleanup.start = Offset(5);
        cleanup.compacted = Offset(6);
        cleanup.compacted_everywhere = Offset(7);
        cleanup.reach = Offset(8);
        cleanup
    }

    #[test]
    fn a_leaders_messages_have_the_bytes_of_version_2() {
        assert_bytes(Message::Probe { partition_epoch: 1 }, &[0, 2]);
        let truncate = Message::Truncate {
            epoch: LeaderEpoch(1),
            end: Offset(2),
        };
        assert_bytes(truncate, &[1, 2, 4]);
        assert_bytes(Message::Reset { start: Offset(3) }, &[2, 6]);
        let push = Push {
            base: Offset(1),
            next: Offset(2),
            epoch: LeaderEpoch(3),
            high_watermark: Offset(4),
            cleanup: cleanup(),
        };
        assert_bytes(Message::Push(push), &[3, 2, 4, 6, 8, 10, 12, 14, 16]);
    }

    #[test]
    fn a_followers_messages_have_the_bytes_of_version_2() {
        let end = LogEnd {
            epoch: Some(LeaderEpoch(1)),
            offset: Offset(3),
        };
        assert_bytes(Message::Position(end), &[4, 1, 2, 6]);
        assert_bytes(Message::Ack { held: Offset(1) }, &[5, 2]);
        assert_bytes(Message::Cleaned(cleanup()), &[6, 10, 12, 14, 16]);
        assert_bytes(Message::Broken { corrupt: None }, &[7, 0]);
        let corrupt = Some(Offset(1));
        assert_bytes(Message::Broken { corrupt }, &[7, 1, 2]);
        assert_bytes(Message::Impaired(true), &[8, 1]);
    }

    #[test]
    fn messages_about_copies_have_the_bytes_of_version_2() {
        let from = Offset(1);
        let until = Offset(2);
        assert_bytes(Message::WantCopy { from, until }, &[9, 2, 4]);
        for (outcome, index) in [
            (CopyOutcome::Found, 0),
            (CopyOutcome::Damaged, 1),
            (CopyOutcome::Absent, 2),
            (CopyOutcome::Unknown, 3),
        ] {
            let copy = Message::Copy {
                from,
                until,
                outcome,
            };
            assert_bytes(copy, &[10, 2, 4, index]);
        }
    }
}
