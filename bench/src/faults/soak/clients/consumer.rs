//! The soak's group member, which reads the orders and commits its offsets.

use kafka_protocol::ResponseError;
use penstock_check::{Commit, CommitOutcome, Place};
use penstock_client::Group;

use super::shared::{Clients, ORDERS, PATIENCE, Step};
use crate::error::Error;
use crate::faults::records::Fetched;
use crate::faults::session::Session;
use crate::faults::writer::Writer;

const READERS: &str = "readers";

impl Clients {
    /// Reads each partition from its committed offset, and commits. `sent` has the highest offsets
    /// that were ever sent, since the checker tells commits apart by their offsets.
    pub(super) fn consume(
        &self,
        kept: &mut Option<Group>,
        session: &mut Session,
        sent: &mut [i64; 3],
        writers: &[Writer],
    ) -> Step {
        let mut member = match kept.take() {
            Some(member) => member,
            None => {
                let mut member = self.group(READERS).with_session_timeout(PATIENCE / 2);
                member.join(&[ORDERS])?;
                member
            }
        };
        member.heartbeat()?;
        let asked_at = self.began.elapsed();
        let offsets = member.committed()?;
        for (index, writer) in (0..).zip(writers) {
            let from = offsets.get(&(ORDERS.into(), index)).copied();
            self.seen().group.fetched(index, asked_at, from);
            let Some(found) = self.fetch_orders(session, index, from.unwrap_or(0)) else {
                continue;
            };
            for (offset, record) in found.records {
                writer.ledger().history.read(
                    record,
                    Place {
                        leader_epoch: 0,
                        offset,
                    },
                );
            }
            if found.next > sent[index as usize] {
                sent[index as usize] = found.next;
                self.commit(&mut member, index, found.next)?;
            }
        }
        *kept = Some(member);
        Ok(())
    }

    /// This topic has no markers, so its offsets have no gaps.
    fn fetch_orders(&self, session: &mut Session, index: i32, from: i64) -> Option<Fetched> {
        let found = session.fetch((ORDERS, index), from);
        let is_wrong = match &found {
            Ok(found) => !(found.records.iter().map(|it| it.0)).eq(from..found.next),
            Err(Error::Refused(code)) => *code == ResponseError::OffsetOutOfRange.code(),
            Err(_) => false,
        };
        if is_wrong {
            let text = format!("a fetch of {ORDERS}-{index} from offset {from} missed records");
            self.seen().misreadings.push(text);
        }
        found.ok()
    }

    fn commit(&self, member: &mut Group, partition: i32, offset: i64) -> Step {
        let sent = self.began.elapsed();
        let answer = member.commit(&[(ORDERS, partition, offset)]);
        // Even a refusal may be the answer to a retry of a commit that took effect.
        let outcome = answer.as_ref().map_or(CommitOutcome::Unknown, |()| {
            CommitOutcome::Acknowledged(self.began.elapsed())
        });
        let mut seen = self.seen();
        seen.group.committed(
            partition,
            Commit {
                member: 0,
                generation: 0,
                offset,
                sent,
                outcome,
            },
        );
        seen.progress[0] += usize::from(answer.is_ok());
        Ok(answer?)
    }
}
