//! Asks a broker whether it serves.

use std::collections::BTreeSet;

use kafka_protocol::messages::MetadataRequest;
use penstock_client::{ClientError, Connector};

/// The ids of the brokers that the one at `address` names in its metadata.
///
/// That a connection opens proves nothing: Penstock binds its port early in a start, and a request
/// then waits until the broker accepts connections.
pub fn known_brokers(connector: &Connector, address: &str) -> Result<BTreeSet<usize>, ClientError> {
    let mut client = connector.connect(address)?;
    let version = client.negotiate::<MetadataRequest>(4..=12)?;
    let request = MetadataRequest::default().with_topics(Some(Vec::new()));
    let brokers = client.call(version, &request)?.brokers;
    Ok(brokers.iter().map(|it| it.node_id.0 as usize).collect())
}
