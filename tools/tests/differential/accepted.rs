//! The differences that are meant. Each is a row of `docs/compatibility.md`, which gives its reason.

use kafka_protocol::messages::ApiKey::{self, *};

use crate::compare::{Difference, NIL};
use crate::report::Exchange;

const ANY: &str = "*";

/// A row's first cell, and the cases that it covers.
type Row = (&'static str, &'static [Case]);

struct Case {
    requests: &'static [ApiKey],
    /// The text of the request must contain one of these, if there are any.
    given: &'static [&'static str],
    /// How the field's path ends, or the key in brackets of an entry that it is in.
    field: &'static str,
    /// The answers that each may give, with `|` between them.
    kafka: &'static str,
    penstock: &'static str,
}

const fn case(
    requests: &'static [ApiKey],
    given: &'static [&'static str],
    field: &'static str,
    (kafka, penstock): (&'static str, &'static str),
) -> Case {
    Case {
        requests,
        given,
        field,
        kafka,
        penstock,
    }
}

const ALTER_CONFIGS: &[ApiKey] = &[AlterConfigs, IncrementalAlterConfigs];
const SHOW_CONFIGS: &[ApiKey] = &[CreateTopics, DescribeConfigs];
const CODE: &str = ".error_code";

#[rustfmt::skip]
const ROWS: &[Row] = &[
    ("ApiVersions", &[
        case(&[ApiVersions], &[], ".api_keys", ("present", "absent")),
        case(&[ApiVersions], &[], ".api_keys.max_version", (ANY, ANY)),
        case(&[ApiVersions], &[], "_features", ("present", "absent")),
        case(&[ApiVersions], &[], ".finalized_features_epoch", (ANY, "0")),
        case(&[ApiVersions], &[], ".supported_features.min_version", ("0", "2")),
        case(&[ApiVersions], &["v3 "], ".supported_features", ("absent", "present")),
    ]),
    ("Wrong offset deltas in a batch", &[
        case(&[Produce], &["(offset deltas)"], CODE, ("0", "87")),
    ]),
    ("Records that don't decompress, or an unknown codec", &[
        case(&[Produce], &["(undecodable)"], CODE, ("-1", "87")),
    ]),
    ("A producer's own LogAppendTime flag", &[
        case(&[Produce], &["(log append time)"], CODE, ("0", "32")),
    ]),
    ("A refused batch", &[
        case(&[Produce], &[], ".log_start_offset", (ANY, "-1")),
    ]),
    ("A repeated batch, on a topic with CreateTime", &[
        case(&[Produce], &["sequence"], ".log_append_time_ms", ("present", "-1")),
    ]),
    ("A Fetch with a last fetched epoch", &[
        case(&[Fetch], &["last_fetched_epoch: 1"], CODE, ("1", "0")),
    ]),
    ("A committed Fetch with no room for a partition's first batch", &[
        case(&[Fetch], &["isolation_level: 1"], ".aborted_transactions", ("None", "[]")),
    ]),
    ("OffsetForLeaderEpoch for an epoch below −1", &[
        case(&[OffsetForLeaderEpoch], &[" leader_epoch: -2"], ".leader_epoch", ("-2", "-1")),
        case(&[OffsetForLeaderEpoch], &[" leader_epoch: -2"], ".end_offset", (ANY, "-1")),
    ]),
    ("The newest timestamp, after DeleteRecords", &[
        case(&[ListOffsets], &["(newest after a deletion)"], ".offset", (ANY, ANY)),
        case(&[ListOffsets], &["(newest after a deletion)"], ".timestamp", (ANY, ANY)),
        case(&[ListOffsets], &["(newest after a deletion)"], ".leader_epoch", ("0", "-1")),
    ]),
    ("Metadata that creates a topic", &[
        case(&[Metadata], &["allow_auto_topic_creation: true"], CODE, ("3", "0")),
    ]),
    ("Metadata 10 or 11 with topic ids", &[
        case(&[Metadata], &["(ids too early)"], "", (ANY, ANY)),
    ]),
    ("Metadata's allowed operations for an unknown topic id", &[
        case(&[Metadata], &["topic_id: ffffffff"], "_operations", ("-2147483648", "3576")),
    ]),
    ("Two new topics in one request whose names collide", &[
        case(&[CreateTopics], &["f.g"], CODE, ("0", "17")),
    ]),
    ("Appending to a setting that is no list, of a topic with an invalid name", &[
        case(&[IncrementalAlterConfigs], &["not valid", "2, resource_name: \"\""], CODE, ("40", "17|42")),
    ]),
    ("The default of `flush.messages`", &[
        case(SHOW_CONFIGS, &[], "[\"flush.messages\"]", ("\"9223372036854775807\"", "\"1\"")),
    ]),
    ("The cluster's `min.insync.replicas`", &[
        case(SHOW_CONFIGS, &[], "[\"min.insync.replicas\"]", ("3|present", "5|absent")),
        case(&[AlterConfigs], &["resource_type: 4, resource_name: \"\""], CODE, ("40", "0")),
    ]),
    ("A setting whose default Kafka has in hours", &[
        case(&[DescribeConfigs], &[], "[\"log.retention.ms\"]", ("None|absent", ANY)),
        case(&[DescribeConfigs], &[], "[\"log.roll.ms\"]", ("absent", "present")),
        case(&[DescribeConfigs], &[], "[\"log.roll.jitter.ms\"]", ("absent", "present")),
        case(&[DescribeConfigs], &[], "[\"log.flush.interval.ms\"]", ("absent", "present")),
    ]),
    ("The spelling of a setting's value", &[
        case(SHOW_CONFIGS, &[], ".value", ("\" 4096\"", "\"4096\"")),
        case(SHOW_CONFIGS, &[], ".value", ("\"1.0\"", "\"1\"")),
        case(SHOW_CONFIGS, &[], ".value", ("\"FALSE\"", "\"false\"")),
    ]),
    ("A topic's `max.decompressed.message.bytes`", &[
        case(&[DescribeConfigs], &[], "[\"max.decompressed.message.bytes\"]", ("present", "absent")),
    ]),
    ("A live broker setting with an unknown key, or one that has no effect here", &[
        case(ALTER_CONFIGS, &["no.such.key"], CODE, ("0|40", "42")),
    ]),
    ("An unknown resource type or operation among settings", &[
        case(&[DescribeConfigs], &["(unknown type)"], CODE, ("42", ANY)),
    ]),
    ("A reassignment of no topics", &[
        case(&[AlterPartitionReassignments], &["topics: []"], "_factor_change", ("true", "false")),
    ]),
    ("A quorum given by `controller.quorum.voters`", &[
        case(&[AddRaftVoter, RemoveRaftVoter], &[], CODE, ("35", "42|126|127")),
        case(&[DescribeQuorum], &[], ".replica_directory_id", (NIL, ANY)),
    ]),
    ("DescribeQuorum on a lone broker", &[
        case(&[DescribeQuorum], &[], ".nodes.listeners", ("present", "absent")),
    ]),
    ("An ACL or a filter with an unknown or indefinite type", &[
        case(&[CreateAcls, DescribeAcls, DeleteAcls], &["(vague)"], ".connection", ("closed", "absent")),
        case(&[CreateAcls], &["(vague)"], CODE, ("-1", "0|42")),
    ]),
    ("An ACL whose principal isn't a `User:`, or whose host isn't an address", &[
        case(&[CreateAcls], &["(never applies)"], CODE, ("0", "42")),
    ]),
    ("Both SCRAM mechanisms of a user in one request", &[
        case(&[AlterUserScramCredentials], &[], CODE, ("92", "0|33|91|93")),
    ]),
    ("A salted password of the wrong length", &[
        case(&[AlterUserScramCredentials], &["salted_password: b\"\""], CODE, ("-1", ANY)),
    ]),
    ("Setting a quota other than a byte rate", &[
        case(&[AlterClientQuotas], &["request_percentage"], CODE, ("0", "42")),
    ]),
    ("A classic request to a group of the consumer protocol", &[
        case(&[Heartbeat], &["group_instance_id: Some(\"instance\")"], CODE, ("82", "25")),
    ]),
    ("InitProducerId at a wrong epoch, while a transaction is open", &[
        case(&[InitProducerId], &["(wrong epoch)"], CODE, ("0", "47|90")),
    ]),
    ("A stable OffsetFetch of all topics, while a partition's first commit is pending", &[
        case(&[OffsetFetch], &["require_stable: true"], ".topics", ("absent", "present")),
        case(&[OffsetFetch], &["require_stable: true"], ".partitions", ("absent", "present")),
    ]),
    ("An OffsetFetch with an empty member id and no epoch", &[
        case(&[OffsetFetch], &["member_id: Some(\"\"), member_epoch: -"], CODE, ("25", "0")),
    ]),
    ("The start time after an abort with no transaction open", &[
        case(&[DescribeTransactions], &[], "_start_time_ms", ("present", "-1")),
    ]),
    ("WriteTxnMarkers from a client", &[
        case(&[WriteTxnMarkers], &["transaction_result: true"], CODE, (ANY, "42")),
        case(&[WriteTxnMarkers], &[], CODE, ("0", "47")),
    ]),
];

/// The row that accepts this difference.
pub fn row(exchange: &Exchange<'_>, difference: &Difference) -> Option<&'static str> {
    let is_among =
        |answers: &str, given: &str| answers.split('|').any(|it| it == ANY || it == given);
    let covers = |case: &Case| {
        case.requests.contains(&exchange.api)
            && (case.given.is_empty() || case.given.iter().any(|it| exchange.request.contains(it)))
            && (difference.field.ends_with(case.field)
                || difference.path.contains(case.field) && case.field.starts_with('['))
            && is_among(case.kafka, &difference.kafka)
            && is_among(case.penstock, &difference.penstock)
    };
    let found = ROWS.iter().find(|(_, cases)| cases.iter().any(covers));
    found.map(|(row, _)| *row)
}

#[test]
fn each_is_in_the_docs_with_a_reason() {
    let page = include_str!("../../../docs/compatibility.md");
    let (_, differences) = page.split_once("## Different answers").unwrap();
    for (row, _) in ROWS {
        let start = format!("| {row} |");
        let line = differences.lines().find(|line| line.starts_with(&start));
        let line = line.unwrap_or_else(|| panic!("docs/compatibility.md has no row for: {row}"));
        let cells = line.split('|').filter(|cell| !cell.trim().is_empty());
        assert_eq!(cells.count(), 4, "{line}");
    }
}
