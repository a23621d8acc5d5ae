//! ApiVersions, which lists the requests and versions in the guard's table.

use kafka_protocol::messages::api_versions_response::{
    ApiVersion, FinalizedFeatureKey, SupportedFeatureKey,
};
use kafka_protocol::messages::{ApiKey, ApiVersionsRequest, ApiVersionsResponse};
use penstock_protocol::{Head, ServedApi, served};

use super::codec::encode;
use crate::connection::Reply;
use crate::failure::Failure;

const FIRST_SOFTWARE_NAME_VERSION: i16 = 3;
const FIRST_FEATURES_VERSION: i16 = 3;
/// Tells producers to take a new epoch for each transaction, and to let Produce add partitions.
const TRANSACTION_VERSION: (&str, i16) = ("transaction.version", 2);

pub(super) fn handle(version: i16, request: &ApiVersionsRequest) -> ApiVersionsResponse {
    let software = [
        &request.client_software_name,
        &request.client_software_version,
    ];
    if version >= FIRST_SOFTWARE_NAME_VERSION && !software.iter().all(|name| is_plain(name)) {
        let failure = Failure::InvalidRequest("the client's software name is malformed".into());
        return ApiVersionsResponse::default().with_error_code(failure.code());
    }
    let response = ApiVersionsResponse::default().with_api_keys(advertised().collect());
    if version < FIRST_FEATURES_VERSION {
        return response;
    }
    let (name, level) = TRANSACTION_VERSION;
    let supported = SupportedFeatureKey::default().with_name(name.into());
    let finalized = FinalizedFeatureKey::default().with_name(name.into());
    response
        .with_supported_features(vec![
            supported.with_min_version(level).with_max_version(level),
        ])
        .with_finalized_features_epoch(0)
        .with_finalized_features(vec![
            finalized
                .with_min_version_level(level)
                .with_max_version_level(level),
        ])
}

/// The reply to a version that isn't served. It has the layout of version 0, which every client
/// reads, and says which versions to try instead.
pub(super) fn unsupported<F>(correlation_id: i32) -> Reply<F> {
    let head = Head {
        api: ApiKey::ApiVersions,
        served: ServedApi::ApiVersions,
        version: 0,
        correlation_id,
        body_start: 0,
        flexible: false,
    };
    let own = advertised().filter(|range| range.api_key == ApiKey::ApiVersions as i16);
    let failure = Failure::Unsupported("this version of ApiVersions is not served");
    let response = ApiVersionsResponse::default().with_error_code(failure.code());
    encode(&head, &response.with_api_keys(own.collect()))
}

fn advertised() -> impl Iterator<Item = ApiVersion> {
    served().map(|(api, versions)| {
        // librdkafka before 2.11.1 stops compressing unless it sees Produce version 0.
        let lowest = if api == ApiKey::Produce {
            0
        } else {
            *versions.start()
        };
        let range = ApiVersion::default().with_api_key(api as i16);
        range
            .with_min_version(lowest)
            .with_max_version(*versions.end())
    })
}

/// Letters and digits, with dots and hyphens between them.
fn is_plain(name: &str) -> bool {
    let is_alphanumeric = |letter: char| letter.is_ascii_alphanumeric();
    name.starts_with(is_alphanumeric)
        && name.ends_with(is_alphanumeric)
        && name
            .chars()
            .all(|letter| is_alphanumeric(letter) || matches!(letter, '.' | '-'))
}
