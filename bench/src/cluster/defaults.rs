//! What a running cluster gives a topic that asks for nothing. Finding that out creates no topic.

use std::collections::BTreeMap;

use kafka_protocol::messages::CreateTopicsRequest;
use penstock_client::{Connector, ErrorKind, NewTopic, Route};

use super::topic::{Topic, durability_of, router};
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
        let mut router = router(bootstrap, connector);
        router.refresh_brokers()?;
        let unknown = TopicDefaults {
            replicas: router.brokers().len().clamp(1, 3) as u16,
            are_known: false,
            durability: BTreeMap::new(),
        };
        // Before version 5 the response holds no defaults.
        let version = router.version(Route::Controller, &CreateTopicsRequest::default());
        if !version.is_ok_and(|version| version >= 5) {
            return Ok(unknown);
        }
        let told = router.create_topic(&NewTopic {
            name: &Topic::new(bootstrap).name,
            partitions: Some(1),
            dry_run: true,
            ..NewTopic::default()
        });
        let told = match told {
            Err(cause) if matches!(cause.kind(), ErrorKind::Refused(_)) => return Ok(unknown),
            told => told?,
        };
        Ok(match told.replicas {
            Some(replicas @ 1..) => TopicDefaults {
                replicas: replicas as u16,
                are_known: true,
                durability: durability_of(told),
            },
            _ => unknown,
        })
    }
}
