//! The settings of consumer groups and committed offsets, checked against each other.

use std::time::Duration;

use super::catalog::*;
use super::error::{ConfigError, quote};
use super::setting::Setting;
use super::values::Values;

/// A way for the broker to share partitions among a group's members.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Assignor {
    Uniform,
    Range,
}

impl Assignor {
    /// What a client calls it in `group.remote.assignor`.
    pub fn name(self) -> &'static str {
        match self {
            Assignor::Uniform => "uniform",
            Assignor::Range => "range",
        }
    }

    /// Reads its name, or that of Kafka's class.
    fn parse(given: &str) -> Option<Assignor> {
        let class = given.strip_prefix("org.apache.kafka.coordinator.group.assignor.");
        match (given, class) {
            ("uniform", _) | (_, Some("UniformAssignor")) => Some(Assignor::Uniform),
            ("range", _) | (_, Some("RangeAssignor")) => Some(Assignor::Range),
            _ => None,
        }
    }
}

#[derive(Clone, Debug)]
pub struct GroupSettings {
    pub offsets_partitions: i32,
    /// `None` is the smaller of 3 and the number of brokers.
    pub offsets_replication_factor: Option<i16>,
    pub offsets_segment_bytes: u32,
    pub commit_timeout: Duration,
    pub offset_metadata_max_bytes: usize,
    pub offsets_retention_ms: i64,
    pub offsets_retention_check: Duration,

    /// For each partition of the offsets topic.
    pub max_groups: usize,
    pub member_max_bytes: usize,
    pub group_max_bytes: usize,

    pub classic_min_session: Duration,
    pub classic_max_session: Duration,
    pub classic_initial_delay: Duration,
    pub classic_max_size: usize,
    pub classic_max_pending: usize,

    pub consumer_session: Duration,
    pub consumer_heartbeat_ms: i32,
    pub consumer_assignment_interval_ms: i64,
    pub consumer_max_size: usize,
    /// At least one. The first is the default.
    pub consumer_assignors: Vec<Assignor>,
}

pub(super) fn resolve(values: &Values) -> Result<GroupSettings, ConfigError> {
    for (lower, upper) in [
        (GROUP_MIN_SESSION, GROUP_MAX_SESSION),
        (CONSUMER_MIN_SESSION, CONSUMER_SESSION),
        (CONSUMER_SESSION, CONSUMER_MAX_SESSION),
        (CONSUMER_MIN_HEARTBEAT, CONSUMER_HEARTBEAT),
        (CONSUMER_HEARTBEAT, CONSUMER_MAX_HEARTBEAT),
        (CONSUMER_MIN_ASSIGNMENT, CONSUMER_ASSIGNMENT),
        (CONSUMER_ASSIGNMENT, CONSUMER_MAX_ASSIGNMENT),
    ] {
        if values.number(lower) > values.number(upper) {
            return Err(out_of_order(values, lower, false, upper));
        }
    }
    if values.number(CONSUMER_HEARTBEAT) >= values.number(CONSUMER_SESSION) {
        let error = out_of_order(values, CONSUMER_HEARTBEAT, true, CONSUMER_SESSION);
        return Err(error);
    }
    // The declared bounds make every cast exact.
    Ok(GroupSettings {
        offsets_partitions: values.number(OFFSETS_PARTITIONS) as i32,
        offsets_replication_factor: values.given_number(OFFSETS_REPLICAS).map(|n| n as i16),
        offsets_segment_bytes: values.number(OFFSETS_SEGMENT_BYTES) as u32,
        commit_timeout: values.duration(OFFSETS_COMMIT_TIMEOUT),
        offset_metadata_max_bytes: values.size(OFFSET_METADATA),
        offsets_retention_ms: values.number(OFFSETS_RETENTION) * 60_000,
        offsets_retention_check: values.duration(OFFSETS_RETENTION_CHECK),
        max_groups: values.size(MAX_GROUPS),
        member_max_bytes: values.size(MEMBER_BYTES),
        group_max_bytes: values.size(GROUP_BYTES),
        classic_min_session: values.duration(GROUP_MIN_SESSION),
        classic_max_session: values.duration(GROUP_MAX_SESSION),
        classic_initial_delay: values.duration(GROUP_INITIAL_DELAY),
        classic_max_size: values.size(GROUP_MAX_SIZE),
        classic_max_pending: values.size(GROUP_MAX_PENDING),
        consumer_session: values.duration(CONSUMER_SESSION),
        consumer_heartbeat_ms: values.number(CONSUMER_HEARTBEAT) as i32,
        consumer_assignment_interval_ms: values.number(CONSUMER_ASSIGNMENT),
        consumer_max_size: values.size(CONSUMER_MAX_SIZE),
        consumer_assignors: assignors(values)?,
    })
}

/// Blames the setting that was given, or the lower one if both were.
fn out_of_order(values: &Values, lower: &Setting, strictly: bool, upper: &Setting) -> ConfigError {
    let (blamed, relation, other) = match (values.given(lower), strictly) {
        (Some(_), false) => (lower, "at most", upper),
        (Some(_), true) => (lower, "less than", upper),
        (None, false) => (upper, "at least", lower),
        (None, true) => (upper, "more than", lower),
    };
    let key = other.broker.unwrap_or_default();
    let limit = values.number(other);
    let value = values.number(blamed);
    let text = format!("is {value}, and must be {relation} {key}, which is {limit}");
    values.refuse(blamed, text)
}

fn assignors(values: &Values) -> Result<Vec<Assignor>, ConfigError> {
    let parse = |name: &String| {
        Assignor::parse(name).ok_or_else(|| {
            let text = format!(
                "may list uniform and range, not {}: Java plug-ins can't be loaded",
                quote(name)
            );
            values.refuse(CONSUMER_ASSIGNORS, text)
        })
    };
    values.list(CONSUMER_ASSIGNORS).iter().map(parse).collect()
}
