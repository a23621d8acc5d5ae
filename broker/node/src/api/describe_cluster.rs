//! DescribeCluster.

use kafka_protocol::messages::describe_cluster_response::DescribeClusterBroker;
use kafka_protocol::messages::{BrokerId, DescribeClusterRequest, DescribeClusterResponse};
use penstock_auth::Resource;
use penstock_metadata::{BrokerState, Image};

use super::caller::Caller;
use super::codec::text;
use crate::connection::Connection;
use crate::context::Context;
use crate::env::Env;
use crate::failure::Failure;

const BROKER_ENDPOINT: i8 = 1;
const CONTROLLER_ENDPOINT: i8 = 2;

pub(super) async fn handle<E: Env>(
    caller: &Caller<'_, E>,
    request: DescribeClusterRequest,
) -> DescribeClusterResponse {
    let context = caller.context;
    let mut response = DescribeClusterResponse::default();
    if request.endpoint_type != BROKER_ENDPOINT {
        let failure = match request.endpoint_type {
            CONTROLLER_ENDPOINT => Failure::MismatchedEndpoint,
            other => Failure::UnsupportedEndpoint(other),
        };
        return response
            .with_error_code(failure.code())
            .with_error_message(failure.message());
    }
    if request.include_cluster_authorized_operations {
        response.cluster_authorized_operations = caller.operations(Resource::CLUSTER);
    }
    let image = &context.view().image;
    response
        .with_cluster_id(text(image.public_cluster_id()))
        .with_controller_id(controller(context, image))
        .with_brokers(brokers(
            image,
            caller.connection.listener(),
            request.include_fenced_brokers,
        ))
}

/// Where a client should send admin requests. Any broker passes them on to the quorum.
pub(super) fn controller<E: Env>(context: &Context<E>, image: &Image) -> BrokerId {
    let active = image
        .brokers
        .iter()
        .filter(|(_, broker)| broker.state == BrokerState::Active);
    let nearest = active
        .map(|(id, _)| *id)
        .min_by_key(|id| *id != context.node.id);
    BrokerId(nearest.unwrap_or(context.node.id).0)
}

/// The brokers that have this listener, each with the address it advertises for it.
pub(super) fn brokers(
    image: &Image,
    listener: &str,
    fenced_too: bool,
) -> Vec<DescribeClusterBroker> {
    let reachable = image.brokers.iter().filter_map(|(id, broker)| {
        let is_fenced = broker.state == BrokerState::Fenced;
        let endpoint = broker
            .endpoint(listener)
            .filter(|_| fenced_too || !is_fenced)?;
        let entry = DescribeClusterBroker::default()
            .with_is_fenced(is_fenced)
            .with_broker_id(BrokerId(id.0))
            .with_host(text(&endpoint.host))
            .with_port(endpoint.port.into())
            .with_rack(broker.rack.as_deref().map(text));
        Some(entry)
    });
    reachable.collect()
}
