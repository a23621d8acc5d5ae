//! Turns a scenario into a plan: fills in its defaults, and crosses its lists.

use super::loss::Durability;
use super::plan::{Plan, SINGLE_KEYS};
use super::scenario::Scenario;
use super::setting::{LIST_KEYS, Setting};
use crate::cluster::TopicDefaults;
use crate::error::Error;

const MOST_SETTINGS: usize = 1000;

/// With nothing else to go on: each ack level and five flush policies, in under three minutes.
const SURVEY: [(&str, &str); 5] = [
    ("rate", "5000, top"),
    ("repeats", "2"),
    ("duration", "1s"),
    ("warmup", "250ms"),
    ("time-limit", "170s"),
];
const POLICIES: [(&str, &str); 2] = [
    ("flush-messages", "1, 1000, never"),
    ("flush-ms", "unset, 100"),
];

impl Scenario {
    /// `cluster` is what the brokers give a topic, where they are running already.
    pub(super) fn plan(&self, cluster: Option<&TopicDefaults>) -> Result<Plan, Error> {
        let has = |key| self.has(key);
        let is_survey = !has("p99")
            && self
                .entries
                .iter()
                .all(|entry| SINGLE_KEYS.contains(&&*entry.key));
        let replicas = cluster.map_or(3, |it| it.replicas).to_string();
        let mut defaults = Vec::from_iter(cluster.map(|_| ("replicas", replicas.as_str())));
        if is_survey || has("p99") {
            defaults.push(("acks", if is_survey { "0, 1, all" } else { "1, all" }));
            defaults.push(("replicas", replicas.as_str()));
            if !has("flush-messages") && !has("flush-ms") {
                defaults.extend(POLICIES);
                let unset = Setting::default();
                if cluster.is_some_and(|it| Durability::new(&unset, &it.durability).is_periodic()) {
                    defaults.push(("flush-messages", "1, unset, 1000, never"));
                }
            }
        }
        if is_survey {
            // Whoever chooses the length of the runs doesn't want them cut short.
            let is_timed = ["repeats", "duration", "warmup", "power-cut"]
                .into_iter()
                .any(has);
            defaults.extend(
                SURVEY
                    .into_iter()
                    .filter(|(key, _)| !is_timed || *key != "time-limit"),
            );
        }
        let mut full = self.clone();
        for (key, values) in defaults.into_iter().filter(|(key, _)| !has(key)) {
            full.set(key, values)?;
        }
        full.cross()
    }

    fn cross(mut self) -> Result<Plan, Error> {
        // Brokers' settings have no place in the list, so they change slowest.
        (self.entries).sort_by_key(|entry| LIST_KEYS.iter().position(|key| *key == entry.key));
        let (mut plan, mut crossed) = (Plan::default(), vec![Setting::default()]);
        for entry in &self.entries {
            if SINGLE_KEYS.contains(&&*entry.key) {
                plan.set(&entry.key, &entry.values[0])
                    .map_err(|cause| entry.refuse(&cause))?;
                continue;
            }
            if crossed.len() * entry.values.len() > MOST_SETTINGS {
                return Err(
                    entry.refuse(&format!("the lists make over {MOST_SETTINGS} combinations"))
                );
            }
            for mut setting in std::mem::take(&mut crossed) {
                for value in &entry.values {
                    setting
                        .set(&entry.key, value)
                        .map_err(|cause| entry.refuse(&cause))?;
                    crossed.push(setting.clone());
                }
            }
        }
        for setting in crossed.into_iter().map(Setting::simplified) {
            setting.workload(&plan.base).validate()?;
            if !plan.settings.contains(&setting) {
                plan.settings.push(setting);
            }
        }
        let rate = plan.settings[0].rate;
        let has_one_rate =
            rate.is_some() && plan.settings.iter().all(|setting| setting.rate == rate);
        match self.find("p99") {
            Some(budget) if !has_one_rate => {
                Err(budget.refuse("a budget needs one rate, in records a second"))
            }
            _ => Ok(plan),
        }
    }
}
