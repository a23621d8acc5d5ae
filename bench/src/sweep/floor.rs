//! The least safety that a sweep may recommend to a running cluster: what that cluster has, in each
//! respect for which the sweep was given no list.

use super::loss::Durability;
use super::results::Row;
use super::scenario::Scenario;
use super::setting::Setting;
use crate::cluster::TopicDefaults;
use crate::workload::Acks;

/// The default allows anything, as is right for brokers that the lab starts.
#[derive(Debug, Default)]
pub(super) struct Floor {
    needs_all_acks: bool,
    /// The cluster's flush policy, unless another may take its place.
    flush: Option<TopicDefaults>,
    /// Whether the number of replicas is a guess, and so no part of the recommendation.
    pub(super) keeps_replication: bool,
}

impl Floor {
    pub(super) fn new(defaults: &TopicDefaults, scenario: &Scenario) -> Floor {
        let lists_flush = scenario.has("flush-messages") || scenario.has("flush-ms");
        Floor {
            needs_all_acks: !scenario.has("acks"),
            flush: (!lists_flush).then(|| defaults.clone()),
            keeps_replication: !defaults.are_known && !scenario.has("replicas"),
        }
    }

    /// The options with which a row that is below the floor could be recommended.
    pub(super) fn options_needed_by(&self, row: &Row) -> Vec<&'static str> {
        let is_lazier = self.flush.as_ref().is_some_and(|defaults| {
            let unset = Setting::default();
            let cluster = Durability::new(&unset, &defaults.durability);
            !Durability::new(&row.setting, &row.durability).syncs_as_often_as(&cluster)
        });
        let needs = [
            (
                "--acks",
                self.needs_all_acks && row.setting.acks != Acks::All,
            ),
            ("--flush-messages or --flush-ms", is_lazier),
        ];
        Vec::from_iter(needs.iter().filter(|need| need.1).map(|need| need.0))
    }
}
