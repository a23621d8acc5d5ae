//! Looks topics up, creates them and deletes them.

use std::collections::BTreeMap;
use std::time::Duration;

use kafka_protocol::ResponseError::UnknownTopicOrPartition;
use kafka_protocol::messages::create_topics_request::{
    CreatableReplicaAssignment, CreatableTopic, CreatableTopicConfig,
};
use kafka_protocol::messages::{BrokerId, CreateTopicsRequest, DeleteTopicsRequest};

use super::error::{ErrorKind, RequestError, Result, check};
use super::metadata::{Partition, Topic, metadata_request, text};
use super::routing::Router;

/// A topic to create. What is left out is the cluster's to choose.
#[derive(Clone, Debug, Default)]
pub struct NewTopic<'a> {
    /// Its name.
    pub name: &'a str,
    /// How many partitions.
    pub partitions: Option<i32>,
    /// How many replicas of each.
    pub replicas: Option<i16>,
    /// Each partition's brokers, in place of the two counts.
    pub assignments: &'a [&'a [i32]],
    /// Its settings, as keys and values.
    pub settings: Vec<(&'a str, &'a str)>,
    /// Whether only to ask what the topic would be like.
    pub dry_run: bool,
}

/// What the cluster says of a new topic. It says nothing to a user who may not read the topic's
/// settings, nor before Kafka 2.4.
#[derive(Clone, Debug)]
pub struct CreatedTopic {
    /// How many partitions.
    pub partitions: Option<usize>,
    /// How many replicas of each.
    pub replicas: Option<usize>,
    /// The settings in force.
    pub settings: BTreeMap<String, String>,
}

impl Router {
    /// The named topics, or all of them if none is named, in order of name. It retries.
    pub fn topics(&mut self, names: &[String]) -> Result<Vec<Topic>> {
        self.retry(|router| {
            let found = router.metadata(Some(names).filter(|names| !names.is_empty()))?;
            let topics = found.into_iter().map(|(name, topic)| match topic {
                Err(cause) if cause.is(UnknownTopicOrPartition) => Err(RequestError::new(
                    ErrorKind::Other,
                    format!("topic {name} doesn't exist"),
                )),
                topic => topic,
            });
            topics.collect()
        })
    }

    /// One topic. It retries.
    pub fn topic(&mut self, name: &str) -> Result<Topic> {
        let found = self.topics(&[name.to_owned()])?.pop();
        found.ok_or_else(|| unmentioned(name))
    }

    /// Every partition of the cluster, in order. It retries.
    pub fn partitions(&mut self) -> Result<Vec<Partition>> {
        let topics = self.topics(&[])?.into_iter();
        Ok(topics.flat_map(|topic| topic.partitions).collect())
    }

    /// Creates a topic, as a [`Router::change`].
    pub fn create_topic(&mut self, topic: &NewTopic) -> Result<CreatedTopic> {
        let assignments = (0..).zip(topic.assignments).map(|(index, brokers)| {
            CreatableReplicaAssignment::default()
                .with_partition_index(index)
                .with_broker_ids(brokers.iter().copied().map(BrokerId).collect())
        });
        let configs = topic.settings.iter().map(|(key, value)| {
            CreatableTopicConfig::default()
                .with_name(text(key))
                .with_value(Some(text(value)))
        });
        let creatable = CreatableTopic::default()
            .with_name(text(topic.name))
            .with_num_partitions(topic.partitions.unwrap_or(-1))
            .with_replication_factor(topic.replicas.unwrap_or(-1))
            .with_assignments(assignments.collect())
            .with_configs(configs.collect());
        let request = CreateTopicsRequest::default()
            .with_topics(vec![creatable])
            .with_timeout_ms(self.change_timeout_ms())
            .with_validate_only(topic.dry_run);
        let result = self.change(&request)?.topics.pop();
        let result =
            result.ok_or_else(|| unmentioned(topic.name).with_kind(ErrorKind::OutcomeUnknown))?;
        check(result.error_code, result.error_message.as_ref())?;
        let settings = (result.configs.into_iter().flatten())
            .filter_map(|config| Some((config.name.to_string(), config.value?.to_string())));
        Ok(CreatedTopic {
            partitions: result.num_partitions.try_into().ok(),
            replicas: result.replication_factor.try_into().ok(),
            settings: settings.collect(),
        })
    }

    /// Deletes topics, as one [`Router::change`], and gives the outcome for each.
    pub fn delete_topics(&mut self, names: &[&str]) -> Result<BTreeMap<String, Result>> {
        let request = DeleteTopicsRequest::default()
            .with_topic_names(names.iter().map(|name| text(name)).collect())
            .with_timeout_ms(self.change_timeout_ms());
        let results = self.change(&request)?.responses.into_iter();
        let outcomes = results.map(|result| {
            let outcome = check(result.error_code, result.error_message.as_ref());
            (result.name.unwrap_or_default().to_string(), outcome)
        });
        Ok(outcomes.collect())
    }

    /// Waits up to 5 s for every broker to show `partitions` for a topic, with 0 for no topic, so
    /// that the next client finds what this one did.
    pub fn await_partitions(&mut self, name: &str, partitions: usize) {
        let request = metadata_request(Some(&[name.to_owned()]));
        let _ = self.retry_for(Duration::from_secs(5), |router| {
            let answers = router.send_to_all(&request).into_values().flatten();
            let mut topics = answers.flat_map(|answer| answer.topics);
            match topics.all(|topic| topic.partitions.len() == partitions) {
                true => Ok(()),
                false => Err(RequestError::new(ErrorKind::Stale, "a broker is behind")),
            }
        });
    }
}

fn unmentioned(name: &str) -> RequestError {
    let message = format!("the broker said nothing of topic {name}");
    RequestError::new(ErrorKind::Other, message)
}
