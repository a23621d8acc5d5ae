//! Splits a call on many partitions into one request for each leader, and joins the answers.

use std::collections::BTreeMap;

use super::error::{ErrorKind, RequestError, Result};
use super::metadata::PartitionId;
use super::routing::Router;
use super::versions::Routable;

/// Each partition's own outcome: one in trouble fails no other.
pub type PerPartition<T> = BTreeMap<PartitionId, Result<T>>;

impl Router {
    /// Sends each leader the request that `build` makes of its entries, which keep their order.
    /// A partition that fails has its leader looked up again by the next call.
    pub(super) fn send_to_leaders<'a, E, R: Routable, T>(
        &mut self,
        entries: Vec<(&'a PartitionId, E)>,
        build: impl Fn(Vec<(&'a PartitionId, E)>) -> R,
        read: impl Fn(R::Response) -> Result<PerPartition<T>>,
    ) -> PerPartition<T> {
        let leaders = self.leaders(&Vec::from_iter(entries.iter().map(|(id, _)| *id)));
        let mut outcomes = PerPartition::new();
        let mut shares = BTreeMap::<i32, Vec<_>>::new();
        for ((id, entry), leader) in entries.into_iter().zip(leaders) {
            match leader {
                Ok(leader) => shares.entry(leader).or_default().push((id, entry)),
                Err(cause) => drop(outcomes.insert(id.clone(), Err(cause))),
            }
        }
        let mut asked = BTreeMap::new();
        let mut requests = BTreeMap::new();
        for (leader, share) in shares {
            asked.insert(leader, Vec::from_iter(share.iter().map(|(id, _)| *id)));
            requests.insert(leader, build(share));
        }
        for (leader, response) in self.send_each(&requests) {
            let mut answers = response.and_then(&read);
            for &id in &asked[&leader] {
                let outcome = match &mut answers {
                    Ok(answers) => answers.remove(id),
                    Err(cause) => Some(Err(cause.clone())),
                };
                outcomes.extend(outcome.map(|outcome| (id.clone(), outcome)));
            }
        }
        for (id, _) in outcomes.iter().filter(|(_, outcome)| outcome.is_err()) {
            self.forget_leader(id);
        }
        outcomes
    }
}

/// The error for a partition that a response should have named.
pub(super) fn left_out() -> RequestError {
    RequestError::new(ErrorKind::Stale, "its leader said nothing of it")
}
