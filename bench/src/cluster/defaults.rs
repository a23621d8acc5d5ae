//! What a running cluster gives a topic that asks for nothing. Finding that out creates no topic.

use std::collections::BTreeMap;

use kafka_protocol::messages::CreateTopicsRequest;
use kafka_protocol::messages::create_topics_request::CreatableTopic;
use penstock_client::Connector;

use super::topic::{ADMIN_TIMEOUT_MS, Topic, durability_of, metadata};
use crate::error::Error;

#[derive(Clone, Debug)]
pub(crate) struct TopicDefaults {
    /// If the cluster doesn't tell, the number of its brokers, up to three.
    pub(crate) replicas: u16,
    /// Whether the cluster told. Kafka does from 2.4 on, to those who may describe settings.
    pub(crate) are_known: bool,
    /// As [`Topic::durability`].
    pub(crate) durability: BTreeMap<String, String>,
}

impl TopicDefaults {
    pub(crate) fn of(bootstrap: &str, connector: &Connector) -> Result<TopicDefaults, Error> {
        let mut topic = Topic::new(bootstrap);
        topic.connector = connector.clone();
        let mut client = topic.controller()?;
        let brokers = metadata(&mut client, None)?.brokers.len();
        let unknown = TopicDefaults {
            replicas: brokers.clamp(1, 3) as u16,
            are_known: false,
            durability: BTreeMap::new(),
        };
        let Ok(version) = client.negotiate::<CreateTopicsRequest>(5..=7) else {
            return Ok(unknown);
        };
        let asked = CreatableTopic::default()
            .with_name(topic.name)
            .with_num_partitions(1)
            .with_replication_factor(-1);
        let request = CreateTopicsRequest::default()
            .with_topics(vec![asked])
            .with_timeout_ms(ADMIN_TIMEOUT_MS)
            .with_validate_only(true);
        let mut results = client.call(version, &request)?.topics.into_iter();
        let told = results.find(|it| it.error_code == 0 && it.replication_factor > 0);
        Ok(told.map_or(unknown, |result| TopicDefaults {
            replicas: result.replication_factor as u16,
            are_known: true,
            durability: durability_of(result),
        }))
    }
}
