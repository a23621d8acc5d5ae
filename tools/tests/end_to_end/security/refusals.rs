//! Which error a faulty request about access gets. Each expectation is also Kafka's answer.

use kafka_protocol::messages::alter_client_quotas_request::{EntityData, EntryData, OpData};
use kafka_protocol::messages::alter_user_scram_credentials_request::ScramCredentialDeletion;
use kafka_protocol::messages::delete_acls_request::DeleteAclsFilter;
use kafka_protocol::messages::describe_client_quotas_request::ComponentData;
use kafka_protocol::messages::*;

use super::{GROUP_DENIED, TOPIC_DENIED, driver, guarded};
use crate::driver::code::*;
use crate::driver::{Driver, Topic, text};

#[test]
fn a_deletion_of_acls_by_an_unknown_operation_is_refused() {
    let broker = guarded(&[]);
    let filter = |operation| {
        (DeleteAclsFilter::default().with_resource_type_filter(1))
            .with_pattern_type_filter(1)
            .with_permission_type(1)
            .with_operation(operation)
    };
    let request = DeleteAclsRequest::default().with_filters(vec![filter(1), filter(99)]);
    let results = driver(&broker, "root").call(3, &request).filter_results;
    assert_eq!(
        Vec::from_iter(results.iter().map(|it| it.error_code)),
        [0, INVALID_REQUEST]
    );
}

#[test]
fn a_denial_comes_before_other_faults_and_repeats_no_member_id() {
    let broker = guarded(&[]);
    let mut ann = driver(&broker, "ann");
    assert_eq!(
        ann.look_up(&Topic::unknown(), 0, -9).error_code,
        TOPIC_DENIED
    );
    let join = JoinGroupRequest::default().with_member_id(text("member"));
    let answer = ann.call(9, &join.with_group_id(text("group").into()));
    assert_eq!((answer.error_code, &*answer.member_id), (GROUP_DENIED, ""));
}

#[test]
fn a_users_first_faulty_change_gives_the_error() {
    const RESOURCE_NOT_FOUND: i16 = 91;
    let deletion = ScramCredentialDeletion::default().with_name(text("nobody"));
    let deletions = vec![deletion.with_mechanism(1); 2];
    let request = AlterUserScramCredentialsRequest::default().with_deletions(deletions);
    let answer = Driver::start().call(0, &request);
    assert_eq!(answer.results[0].error_code, RESOURCE_NOT_FOUND);
}

#[test]
fn any_quota_can_be_removed_and_an_entity_is_answered_once() {
    let mut driver = Driver::start();
    let entity = EntityData::default().with_entity_type(text("user"));
    let removal = OpData::default().with_key(text("request_percentage"));
    let entry = (EntryData::default().with_ops(vec![removal.with_remove(true)]))
        .with_entity(vec![entity.with_entity_name(Some(text("nobody")))]);
    for (times, code) in [(1, 0), (2, INVALID_REQUEST)] {
        let request = AlterClientQuotasRequest::default().with_entries(vec![entry.clone(); times]);
        let entries = driver.call(1, &request).entries;
        assert_eq!(
            Vec::from_iter(entries.iter().map(|it| it.error_code)),
            [code]
        );
    }
}

#[test]
fn a_filter_of_quotas_needs_known_types_that_go_together() {
    let mut driver = Driver::start();
    for (kinds, code) in [
        (&["ip"][..], 0),
        (&["planet"], UNSUPPORTED_VERSION),
        (&[""], INVALID_REQUEST),
        (&["ip", "user"], INVALID_REQUEST),
    ] {
        let any = ComponentData::default().with_match_type(2).with_match(None);
        let components = kinds
            .iter()
            .map(|it| any.clone().with_entity_type(text(it)));
        let request = DescribeClientQuotasRequest::default().with_components(components.collect());
        assert_eq!(driver.call(1, &request).error_code, code, "{kinds:?}");
    }
}
