//! The golden files are the stored format and the protocol. A line may be added to one, and never
//! changed or removed. Commands, outcomes and images have theirs in `penstock-metadata`.

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::rpc::messages::{
    AdminRequest, DiskFault, RaftMessage, Refusal, Request, RequestBody, Response, ResponseBody,
    SubmitResult, VoterRefusal,
};
use crate::store::format::{Proposal, Record, StoredSnapshot};

const RECORDS: &str = include_str!("../store/golden/records.jsonl");
const SNAPSHOTS: &str = include_str!("../store/golden/snapshots.jsonl");
const REQUESTS: &str = include_str!("../rpc/golden/requests.jsonl");
const RESPONSES: &str = include_str!("../rpc/golden/responses.jsonl");

/// A field that is renamed or dropped is missing from what is written back.
fn assert_each_line_is_written_back<T: Serialize + DeserializeOwned>(golden: &str) {
    for line in golden.lines() {
        let value: T = serde_json::from_str(line).unwrap_or_else(|error| panic!("{error}: {line}"));
        assert_eq!(serde_json::to_string(&value).unwrap(), line);
    }
}

/// Serde lists an enum's variants only in the error for an unknown one.
fn assert_has_every_variant<T: DeserializeOwned>(golden: &str) {
    let error = serde_json::from_str::<T>(r#""?""#)
        .err()
        .unwrap()
        .to_string();
    let variants = Vec::from_iter(error.split('`').skip(3).step_by(2));
    assert!(variants.len() >= 2, "{error}");
    for variant in variants {
        let is_pinned = golden.contains(&format!("\"{variant}\""));
        assert!(is_pinned, "add a line with {variant} to the golden file");
    }
}

#[test]
fn log_records_keep_their_form() {
    assert_each_line_is_written_back::<Record>(RECORDS);
    assert_has_every_variant::<Record>(RECORDS);
    assert_has_every_variant::<Proposal>(RECORDS);
}

#[test]
fn snapshots_keep_their_form() {
    assert_each_line_is_written_back::<StoredSnapshot>(SNAPSHOTS);
}

#[test]
fn requests_keep_their_form() {
    assert_each_line_is_written_back::<Request>(REQUESTS);
    assert_has_every_variant::<RequestBody>(REQUESTS);
    assert_has_every_variant::<RaftMessage>(REQUESTS);
    assert_has_every_variant::<AdminRequest>(REQUESTS);
}

#[test]
fn responses_keep_their_form() {
    assert_each_line_is_written_back::<Response>(RESPONSES);
    assert_has_every_variant::<ResponseBody>(RESPONSES);
    assert_has_every_variant::<SubmitResult>(RESPONSES);
    assert_has_every_variant::<Refusal>(RESPONSES);
    assert_has_every_variant::<VoterRefusal>(RESPONSES);
    assert_has_every_variant::<DiskFault>(RESPONSES);
}
