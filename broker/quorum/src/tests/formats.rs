//! The golden files are the stored format and the protocol. A line may be added to one, and never
//! changed or removed. Commands, outcomes and images have theirs in `penstock-metadata`.

#[path = "../../../metadata/src/format/tests/assertions.rs"]
mod assertions;

use self::assertions::{assert_each_line_is_written_back, assert_has_every_variant};
use crate::rpc::messages::{
    AdminRequest, DiskFault, RaftMessage, Refusal, Request, RequestBody, Response, ResponseBody,
    SubmitResult, VoterRefusal,
};
use crate::store::format::{Proposal, Record, StoredSnapshot};

const RECORDS: &str = include_str!("../store/golden/records.jsonl");
const SNAPSHOTS: &str = include_str!("../store/golden/snapshots.jsonl");
const REQUESTS: &str = include_str!("../rpc/golden/requests.jsonl");
const RESPONSES: &str = include_str!("../rpc/golden/responses.jsonl");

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
