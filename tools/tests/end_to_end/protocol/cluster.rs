//! DescribeCluster.

use kafka_protocol::messages::{DescribeClusterRequest, MetadataRequest};

use crate::driver::{Driver, code};

#[test]
fn every_version_agrees_with_metadata() {
    let mut driver = Driver::start();
    let metadata = driver.call(12, &MetadataRequest::default());
    for version in 0..=2 {
        let response = driver.call(version, &DescribeClusterRequest::default());
        assert_eq!((response.error_code, response.endpoint_type), (0, 1));
        assert_eq!(Some(&response.cluster_id), metadata.cluster_id.as_ref());
        assert_eq!(response.cluster_id.len(), 22, "a UUID in base64");
        assert_eq!(response.controller_id, metadata.controller_id);
        assert_eq!(response.cluster_authorized_operations, i32::MIN);
        let [broker] = &response.brokers[..] else {
            panic!("expected one broker: {response:?}");
        };
        assert_eq!(format!("{}:{}", broker.host, broker.port), driver.address);
        assert_eq!(
            (broker.broker_id, broker.is_fenced),
            (metadata.brokers[0].node_id, false)
        );
    }
}

#[test]
fn without_access_control_every_cluster_operation_is_authorized() {
    let request =
        DescribeClusterRequest::default().with_include_cluster_authorized_operations(true);
    assert_eq!(
        Driver::start()
            .call(2, &request)
            .cluster_authorized_operations,
        0b1_1111_1010_0000
    );
}

#[test]
fn a_brokers_listener_describes_only_brokers() {
    let mut driver = Driver::start();
    for (endpoint_type, error) in [
        (2, code::MISMATCHED_ENDPOINT_TYPE),
        (9, code::UNSUPPORTED_ENDPOINT_TYPE),
    ] {
        let response = driver.call(
            1,
            &DescribeClusterRequest::default().with_endpoint_type(endpoint_type),
        );
        assert_eq!((response.error_code, response.brokers), (error, vec![]));
    }
}
