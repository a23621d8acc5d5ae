//! Judges and reports what the soak's clients have seen.

use std::collections::BTreeMap;

use penstock_check::{GroupViolation, TransactionViolation};

use super::processor::output;
use super::shared::{Clients, LEDGER};
use crate::error::Error;
use crate::faults::test_cluster::TestCluster;

impl Clients {
    /// Call it once the clients have stopped.
    pub fn check(
        &self,
        cluster: &mut TestCluster<'_>,
    ) -> Result<(Vec<GroupViolation>, Vec<TransactionViolation>), Error> {
        let (_, position) = cluster.get("the last transaction to end", |_| self.take_over())?;
        let mut log = Vec::new();
        for partition in 0..3 {
            let records = cluster.get("the outputs to be read", |cluster| {
                cluster.session.read_all((LEDGER, partition))
            })?;
            let mut seen = self.seen();
            if !records.starts_with(&seen.audited[partition as usize]) {
                let text =
                    format!("what was read of {LEDGER}-{partition} isn't the start of its log");
                seen.misreadings.push(text);
            }
            log.extend(records.into_iter().map(|(_, record)| output(record)));
        }
        let seen = self.seen();
        let of_groups = seen
            .group
            .check()
            .into_iter()
            .map(|(_, violation)| violation);
        Ok((
            of_groups.collect(),
            seen.transactions
                .check(&log, &BTreeMap::from([(0, position)])),
        ))
    }

    pub fn misreadings(&self) -> Vec<String> {
        self.seen().misreadings.clone()
    }

    pub fn totals(&self) -> String {
        let [commits, transactions, outputs] = self.seen().progress;
        format!(
            "{commits} offsets and {transactions} transactions were committed, and {outputs} outputs read"
        )
    }

    pub fn history(&self) -> String {
        format!("{:?}", self.seen())
    }
}
