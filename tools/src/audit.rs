//! `penstock audit`: what each topic's settings can lose, and the command that fixes it.
//!
//! The rules hold for Kafka too. They differ in one place: Kafka applies `flush.ms` later, from a
//! scheduler, so there not even `flush.ms=0` makes an acknowledgement wait for the disk.

use std::collections::{BTreeMap, BTreeSet};

use penstock_client::{Broker, Router, Settings, Topic};
use serde::Serialize;

use crate::error::{Error, Kind, Result};
use crate::remote;
use crate::terminal::{Format, count};

const MIN_ISR: &str = "min.insync.replicas";
const UNCLEAN: &str = "unclean.leader.election.enable";
const FLUSH_MESSAGES: &str = "flush.messages";
const FLUSH_MS: &str = "flush.ms";
/// A broker setting that only Penstock has.
const PENSTOCKS_OWN: &str = "num.shards";
const SAFE_REPLICAS: usize = 3;

#[derive(clap::Args)]
#[command(after_help = "\
It changes nothing. The exit status is 3 if there is a finding.

Examples:
  penstock audit
  penstock audit orders payments --json
  penstock audit --bootstrap kafka.example.com:9092 --allow lazy-flush")]
pub struct Options {
    /// The topics [default: all, with the cluster's own]
    #[arg(value_name = "TOPIC")]
    topics: Vec<String>,
    /// Risks that you accept, separated by commas
    #[arg(long, value_name = "RULES", value_delimiter = ',')]
    allow: Vec<Rule>,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    remote: remote::Options,
}

#[derive(Clone, Copy, PartialEq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
enum Rule {
    /// Fewer than three replicas
    FewReplicas,
    /// A partition has all its replicas in one of several racks
    OneRack,
    /// min.insync.replicas is below 2
    LowMinInsync,
    /// min.insync.replicas leaves no replica to spare
    HighMinInsync,
    /// A replica that is behind may become the leader
    UncleanElection,
    /// Records are acknowledged before they are synced
    LazyFlush,
}

#[derive(Serialize)]
struct Finding {
    rule: Rule,
    /// What is set.
    cause: String,
    /// What can happen.
    risk: String,
    fix: String,
}

#[derive(Serialize)]
struct Audited<'a> {
    topic: &'a str,
    findings: Vec<Finding>,
}

/// One topic, and what the rules need to know around it.
struct Subject<'a> {
    topic: &'a Topic,
    settings: &'a Settings,
    brokers: &'a BTreeMap<i32, Broker>,
    is_penstock: bool,
    bootstrap: &'a str,
}

pub fn run(options: &Options) -> Result {
    let mut router = options.remote.connect()?;
    let topics = router.topics(&options.topics)?;
    let names = topics.iter().map(|topic| &topic.name);
    let settings = router.topic_settings(names, &[MIN_ISR, UNCLEAN, FLUSH_MESSAGES, FLUSH_MS])?;
    let (is_penstock, bootstrap) = (is_penstock(&mut router), options.remote.flag());
    let audited = Vec::from_iter(topics.iter().map(|topic| {
        let subject = Subject {
            topic,
            settings: &settings[&topic.name],
            brokers: router.brokers(),
            is_penstock,
            bootstrap: &bootstrap,
        };
        let mut findings = subject.findings();
        findings.retain(|finding| !options.allow.contains(&finding.rule));
        let topic = &topic.name;
        Audited { topic, findings }
    }));
    options
        .format
        .show(&audited, |audited| for_people(audited))?;
    match audited
        .iter()
        .filter(|one| !one.findings.is_empty())
        .count()
    {
        0 => Ok(()),
        risky => {
            let summary = format!("risks in {risky} of {}", count(audited.len(), "topic"));
            Err(Error::of(Kind::Found, summary))
        }
    }
}

/// When in doubt it isn't, which can only add findings.
fn is_penstock(router: &mut Router) -> bool {
    let brokers = Vec::from_iter(router.brokers().keys().copied());
    let mut answers = (brokers.iter()).flat_map(|&id| router.broker_settings(id, &[PENSTOCKS_OWN]));
    (answers.next()).is_some_and(|settings| settings.0.contains_key(PENSTOCKS_OWN))
}

impl Subject<'_> {
    fn findings(&self) -> Vec<Finding> {
        let rules = [
            Subject::few_replicas,
            Subject::one_rack,
            Subject::min_insync,
            Subject::unclean_election,
            Subject::lazy_flush,
        ];
        rules.iter().filter_map(|rule| rule(self)).collect()
    }

    fn few_replicas(&self) -> Option<Finding> {
        let replicas = self.topic.replicas();
        let risk = match replicas {
            SAFE_REPLICAS.. => return None,
            2 => "With one broker down, writes either stop or rest on a single disk.",
            _ => "One failed disk loses every record of its partitions.",
        };
        Some(Finding {
            rule: Rule::FewReplicas,
            cause: count(replicas, "replica"),
            risk: risk.to_owned(),
            fix: self.more_replicas(),
        })
    }

    fn one_rack(&self) -> Option<Finding> {
        let rack = |id: &i32| self.brokers.get(id)?.rack.as_ref();
        let is_in_one = |ids: &[i32]| {
            ids.len() > 1
                && rack(&ids[0]).is_some()
                && ids.iter().all(|id| rack(id) == rack(&ids[0]))
        };
        let racks = BTreeSet::from_iter(self.brokers.keys().filter_map(rack));
        let exposed = self
            .topic
            .partitions
            .iter()
            .filter(|one| is_in_one(&one.replicas));
        let exposed = exposed.count();
        (racks.len() > 1 && exposed > 0).then(|| Finding {
            rule: Rule::OneRack,
            cause: format!(
                "{} with every replica in one rack",
                count(exposed, "partition")
            ),
            risk: "Losing that rack loses every record there.".to_owned(),
            fix: self.command(&format!("rebalance --topic {}", self.topic.name)),
        })
    }

    /// With one replica there is no better value, and that is a finding already.
    fn min_insync(&self) -> Option<Finding> {
        let replicas = self.topic.replicas();
        let minimum = self.settings.number(MIN_ISR).unwrap_or(1);
        let (rule, risk) = match minimum {
            _ if replicas < 2 => return None,
            ..2 => (
                Rule::LowMinInsync,
                "When the followers fall behind, acks=all rests on the leader alone, and its \
                 disk takes acknowledged records with it.",
            ),
            _ if minimum as usize >= replicas => (
                Rule::HighMinInsync,
                "One slow or restarting broker stops every acks=all write.",
            ),
            _ => return None,
        };
        let alter = self.alter(&format!(
            "{MIN_ISR}={}",
            (replicas as i64 - 1).min(minimum).max(2)
        ));
        Some(Finding {
            rule,
            cause: format!("{MIN_ISR}={minimum} with {replicas} replicas"),
            risk: risk.to_owned(),
            fix: match replicas {
                SAFE_REPLICAS.. => alter,
                _ if minimum == 2 => self.more_replicas(),
                _ => format!("{} && {alter}", self.more_replicas()),
            },
        })
    }

    fn unclean_election(&self) -> Option<Finding> {
        let is_enabled = self.settings.text(UNCLEAN)?.eq_ignore_ascii_case("true");
        is_enabled.then(|| Finding {
            rule: Rule::UncleanElection,
            cause: format!("{UNCLEAN}=true"),
            risk: "A replica that is behind may become the leader, and every record that it lacks \
                   is lost, even one that was acknowledged and read."
                .to_owned(),
            fix: self.alter(&format!("{UNCLEAN}=false")),
        })
    }

    fn lazy_flush(&self) -> Option<Finding> {
        let limit = |key| self.settings.number(key).filter(|value| *value < i64::MAX);
        let (messages, ms) = (limit(FLUSH_MESSAGES), limit(FLUSH_MS));
        let binding_ms = ms.filter(|_| self.is_penstock);
        let lost = match (messages, binding_ms) {
            (Some(..=1), _) | (_, Some(0)) => return None,
            (Some(messages), _) => {
                format!(
                    "up to {} of each partition",
                    count(messages - 1, "acknowledged record")
                )
            }
            (None, Some(ms)) => format!("what was acknowledged in the last {ms} ms and two syncs"),
            (None, None) => {
                "every acknowledged record that the kernel hasn't written back".to_owned()
            }
        };
        let set = [(FLUSH_MESSAGES, messages), (FLUSH_MS, ms)].into_iter();
        let set = Vec::from_iter(set.filter_map(|(key, value)| Some(format!("{key}={}", value?))));
        let whom = if self.topic.replicas() > 1 {
            " that reaches every replica"
        } else {
            ""
        };
        let mut risk = format!("A power cut{whom} loses {lost}.");
        if ms != binding_ms {
            risk += " Kafka applies flush.ms later, from a scheduler that is off by default.";
        }
        Some(Finding {
            rule: Rule::LazyFlush,
            cause: if set.is_empty() {
                "no flush limit".to_owned()
            } else {
                set.join(", ")
            },
            risk,
            fix: self.alter(&format!("{FLUSH_MESSAGES}=1")),
        })
    }

    fn more_replicas(&self) -> String {
        let name = &self.topic.name;
        let command = self.command(&format!(
            "rebalance --topic {name} --replicas {SAFE_REPLICAS}"
        ));
        match SAFE_REPLICAS.saturating_sub(self.brokers.len()) {
            0 => command,
            missing => format!("start {}, then: {command}", count(missing, "more broker")),
        }
    }

    fn alter(&self, setting: &str) -> String {
        self.command(&format!(
            "topic alter {} --config {setting}",
            self.topic.name
        ))
    }

    fn command(&self, words: &str) -> String {
        format!("penstock {words} {}", self.bootstrap)
    }
}

fn for_people(audited: &[Audited]) -> String {
    let mut parts = Vec::new();
    for Audited { topic, findings } in audited.iter().filter(|one| !one.findings.is_empty()) {
        let lines = findings.iter().map(
            |Finding {
                 cause, risk, fix, ..
             }| { format!("\n  {cause}\n    {risk}\n    Fix: {fix}") },
        );
        parts.push(format!("{topic}{}", String::from_iter(lines)));
    }
    let sound = audited.len() - parts.len();
    if audited.is_empty() {
        parts.push("There are no topics.".to_owned());
    } else if sound > 0 {
        parts.push(format!("No findings for {}.", count(sound, "topic")));
    }
    parts.join("\n\n")
}
