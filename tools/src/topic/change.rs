//! `penstock topic create`, `alter` and `delete`.
//!
//! Whatever can be checked is checked before the user is asked, and before anything changes.

use clap::value_parser;
use kafka_protocol::ResponseError::TopicAlreadyExists;
use kafka_protocol::messages::CreatePartitionsRequest;
use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use penstock_client::{Edit, NewTopic, RequestError, Resource, Router, Topic, check, text};
use serde_json::json;

use super::show::{Extent, extents};
use crate::error::{Error, Result};
use crate::key_value::setting;
use crate::terminal::{Consent, Format, Table, count, or_dash, warn};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  penstock topic create orders
  penstock topic create orders --partitions 6 --replicas 3 --config retention.ms=86400000")]
pub struct Create {
    /// The topic
    name: String,
    /// How many partitions [default: the cluster's]
    #[arg(long, short, value_name = "N", value_parser = value_parser!(i32).range(1..))]
    partitions: Option<i32>,
    /// How many replicas of each [default: the cluster's]
    #[arg(long, short, alias = "replication-factor")]
    #[arg(value_name = "N", value_parser = value_parser!(i16).range(1..))]
    replicas: Option<i16>,
    /// A setting of the topic; may be repeated
    #[arg(long = "config", short, value_name = "KEY=VALUE", value_parser = setting)]
    configs: Vec<(String, String)>,
    /// Succeed, changing nothing, if it exists
    #[arg(long)]
    if_not_exists: bool,
}

impl Create {
    pub fn run(self, router: &mut Router, format: Format) -> Result {
        let name = &self.name;
        let (is_new, partitions, replicas) = match self.create(router) {
            Ok((partitions, replicas)) => {
                router.await_partitions(name, partitions);
                (true, partitions, replicas)
            }
            Err(error) if self.if_not_exists && error.is(TopicAlreadyExists) => {
                let topic = router.topic(name)?;
                (false, topic.partitions.len(), topic.replicas())
            }
            Err(error) => return Err(error.context(format!("cannot create topic {name}")).into()),
        };
        let outcome = json!({"name": name, "created": is_new, "partitions": partitions, "replicas": replicas});
        format.show(&outcome, |_| {
            let (partitions, replicas) =
                (count(partitions, "partition"), count(replicas, "replica"));
            match is_new {
                true => format!("Created topic {name}, with {partitions} of {replicas}."),
                false => format!("Topic {name} exists already, with {partitions} of {replicas}."),
            }
        })
    }

    fn create(&self, router: &mut Router) -> std::result::Result<(usize, usize), RequestError> {
        let settings = self.configs.iter().map(|(key, value)| (&**key, &**value));
        let created = router.create_topic(&NewTopic {
            name: &self.name,
            partitions: self.partitions,
            replicas: self.replicas,
            settings: settings.collect(),
            ..NewTopic::default()
        })?;
        match (created.partitions, created.replicas) {
            (Some(partitions), Some(replicas)) => Ok((partitions, replicas)),
            // The broker keeps these from a user who may not read the topic's settings.
            _ => (router.topic(&self.name)).map(|topic| (topic.partitions.len(), topic.replicas())),
        }
    }
}

#[derive(clap::Args)]
#[group(skip)]
#[command(group = clap::ArgGroup::new("change").required(true).multiple(true))]
#[command(after_help = "\
To change the number of replicas, use penstock rebalance --replicas.

Examples:
  penstock topic alter orders --config min.insync.replicas=2 --unset flush.ms
  penstock topic alter orders --partitions 12")]
pub struct Alter {
    /// The topic
    name: String,
    /// Add partitions until there are this many; keys will then map differently
    #[arg(long, short, group = "change", value_name = "N", value_parser = value_parser!(i32).range(1..))]
    partitions: Option<i32>,
    /// Give a setting this value; may be repeated
    #[arg(long = "config", short, group = "change", value_name = "KEY=VALUE", value_parser = setting)]
    configs: Vec<(String, String)>,
    /// Put a setting back to the cluster's value; may be repeated
    #[arg(long, group = "change", value_name = "KEY")]
    unset: Vec<String>,
    #[command(flatten)]
    consent: Consent,
}

impl Alter {
    pub fn run(self, router: &mut Router, format: Format) -> Result {
        let name = &self.name;
        let failed = |cause: Error| cause.context(format!("cannot alter topic {name}"));
        let had = router.topic(name)?.partitions.len() as i32;
        let set = self
            .configs
            .iter()
            .map(|(key, value)| (&**key, Some(&**value)));
        let edits: Vec<Edit> = set
            .chain(self.unset.iter().map(|key| (&**key, None)))
            .collect();
        let edit = |router: &mut Router, dry_run| match edits.is_empty() {
            true => Ok(()),
            false => {
                (router.edit_settings(Resource::Topic(name), &edits, dry_run)).map_err(Error::from)
            }
        };

        let mut done = Vec::new();
        let wanted = self.partitions.unwrap_or(had);
        if wanted < had {
            let cause = format!("it has {had} partitions, and they can't be taken away");
            return Err(failed(Error::new(cause)));
        } else if wanted > had {
            edit(router, true).map_err(failed)?;
            self.grow(router, wanted, true).map_err(failed)?;
            warn(format!(
                "with {wanted} partitions instead of {had}, most keys will map to other partitions. \
                 Records stay where they are, so a key's new records may be read before its old \
                 ones. This can't be undone."
            ));
            self.consent.ask("add the partitions")?;
            self.grow(router, wanted, false).map_err(failed)?;
            router.await_partitions(name, wanted as usize);
            done.push(format!("Topic {name} now has {wanted} partitions."));
        } else if edits.is_empty() {
            done.push(format!(
                "Topic {name} has {} already.",
                count(had, "partition")
            ));
        }
        edit(router, false).map_err(|cause| match wanted > had {
            true => cause.context("the partitions were added, but the settings weren't changed"),
            false => failed(cause),
        })?;
        done.extend(edits.iter().map(|edit| match edit {
            (key, Some(value)) => format!("Set {key}={value} on topic {name}."),
            (key, None) => format!("Unset {key} on topic {name}."),
        }));
        let set = serde_json::Value::from_iter(self.configs.iter().cloned());
        let outcome = json!({"name": name, "partitions": wanted, "set": set, "unset": self.unset});
        format.show(&outcome, |_| done.join("\n"))
    }

    fn grow(&self, router: &mut Router, partitions: i32, dry_run: bool) -> Result {
        let topic = CreatePartitionsTopic::default()
            .with_name(text(&self.name))
            .with_count(partitions)
            .with_assignments(None);
        let request = CreatePartitionsRequest::default()
            .with_topics(vec![topic])
            .with_validate_only(dry_run)
            .with_timeout_ms(router.change_timeout_ms());
        for result in router.change(&request)?.results {
            check(result.error_code, result.error_message.as_ref())?;
        }
        Ok(())
    }
}

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  penstock topic delete orders
  penstock topic delete scratch-1 scratch-2 --if-exists --yes")]
pub struct Delete {
    /// The topics
    #[arg(required = true, value_name = "NAME")]
    names: Vec<String>,
    /// Pass over those that don't exist
    #[arg(long)]
    if_exists: bool,
    #[command(flatten)]
    consent: Consent,
}

impl Delete {
    pub fn run(self, router: &mut Router, format: Format) -> Result {
        let mut topics = router.topics(if self.if_exists { &[] } else { &self.names })?;
        topics.retain(|topic| self.names.contains(&topic.name));
        if let Some(Topic { name, .. }) = topics.iter().find(|topic| topic.is_internal) {
            let refusal = format!("topic {name} is the cluster's own, so nothing was deleted");
            return Err(Error::new(refusal));
        }
        let names = Vec::from_iter(topics.iter().map(|topic| topic.name.as_str()));
        if !topics.is_empty() {
            format.preview(contents(router, &topics))?;
            self.consent
                .ask(&format!("delete {} for good", count(names.len(), "topic")))?;
            delete(router, &names)?;
        }
        format.show(&json!({"deleted": names}), |_| match names.is_empty() {
            true => "There is nothing to delete.".to_owned(),
            false => format!("Deleted {}.", names.join(", ")),
        })
    }
}

fn contents(router: &mut Router, topics: &[Topic]) -> Table<3> {
    let mut table = Table::new(["topic", "partitions", "records at most"]);
    for topic in topics {
        let span = |extent: &Extent| Some(extent.end_offset? - extent.start_offset?);
        let records: Option<i64> = extents(router, topic).iter().map(span).sum();
        table.row([&topic.name, &topic.partitions.len(), &or_dash(records)]);
    }
    table
}

fn delete(router: &mut Router, names: &[&str]) -> Result {
    let mut deleted = Vec::new();
    let mut failures = Vec::new();
    for (name, outcome) in router.delete_topics(names)? {
        match outcome {
            Ok(()) => {
                router.await_partitions(&name, 0);
                deleted.push(name);
            }
            Err(cause) => failures.push(format!("cannot delete topic {name}: {cause}")),
        }
    }
    if failures.is_empty() {
        return Ok(());
    } else if !deleted.is_empty() {
        failures.push(format!("deleted {}", deleted.join(", ")));
    }
    Err(Error::new(failures.join("; ")))
}
