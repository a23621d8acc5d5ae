//! What listings leave out, and how ACLs are kept.

use kafka_protocol::messages::delete_acls_request::DeleteAclsFilter;
use kafka_protocol::messages::*;

use super::rules::{commit, wake_coordinators};
use super::*;
use crate::batch::Batch;
use crate::broker::eventually;
use crate::driver::{Topic, code};

fn create(root: &mut Driver, name: &str) -> Topic {
    let topic = Topic::named(name);
    assert_eq!(root.try_create(7, topic.creatable(1, &[])).error_code, 0);
    root.wait_for_topic(&topic)
}

#[test]
fn listings_show_only_what_the_caller_may_see() {
    let broker = guarded(&[]);
    let (mut root, mut ann) = (driver(&broker, "root"), driver(&broker, "ann"));
    let [open, hidden] = ["a-open", "a-hidden"].map(|name| create(&mut root, name));
    wake_coordinators(&mut root);
    for name in ["mine", "theirs"] {
        assert_eq!(commit(&mut root, name, &["a-open", "a-hidden"]), [0, 0]);
        let request =
            InitProducerIdRequest::default().with_transactional_id(Some(text(name).into()));
        assert_eq!(
            root.call(4, &request.with_transaction_timeout_ms(1000))
                .error_code,
            0
        );
    }
    let acls = [
        "ann read topic a-*",
        "deny * all topic a-hidden",
        "ann read group m*",
        "ann write id mine",
    ];
    grant(&mut root, &acls);

    let all = MetadataRequest::default().with_topics(None);
    let topics = ann
        .call(12, &all.with_include_topic_authorized_operations(true))
        .topics;
    let (read, describe) = (1 << 3, 1 << 8);
    let seen = Vec::from_iter(
        topics
            .iter()
            .map(|it| (it.topic_id, it.topic_authorized_operations)),
    );
    assert_eq!(seen, [(open.id, read | describe)]);
    assert_eq!(ann.describe(&hidden).topic_id, uuid::Uuid::nil());
    assert_eq!(ann.describe(&Topic::unknown()).error_code, TOPIC_DENIED);
    let groups = ann.call(4, &ListGroupsRequest::default()).groups;
    assert!(groups.iter().map(|it| it.group_id.as_str()).eq(["mine"]));
    let ids = ann
        .call(0, &ListTransactionsRequest::default())
        .transaction_states;
    assert!(
        ids.iter()
            .map(|it| it.transactional_id.as_str())
            .eq(["mine"])
    );
    let offsets = OffsetFetchRequest::default().with_group_id(text("mine").into());
    let offsets = ann.call(7, &offsets.with_topics(None)).topics;
    assert!(offsets.iter().map(|it| &it.name).eq([&open.name]));
    assert_eq!(
        commit(&mut ann, "mine", &["a-hidden", "a-open"]),
        [TOPIC_DENIED, 0]
    );

    let mut beat = ConsumerGroupHeartbeatRequest::default()
        .with_group_id(text("matching").into())
        .with_member_id(text("m"))
        .with_rebalance_timeout_ms(60_000)
        .with_topic_partitions(Some(Vec::new()))
        .with_subscribed_topic_regex(Some(text("a-.*")));
    let assigned = eventually("an assignment", || {
        let response = ann.call(1, &beat);
        beat.member_epoch = response.member_epoch;
        Some(response.assignment?.topic_partitions).filter(|it| !it.is_empty())
    });
    assert!(assigned.iter().map(|it| it.topic_id).eq([open.id]));
    let request = ConsumerGroupDescribeRequest::default().with_group_ids(vec![beat.group_id]);
    let described = format!("{:?}", ann.call(1, &request));
    assert!(described.contains("a-open") && !described.contains("a-hidden"));
}

#[test]
fn acls_outlast_a_crash_and_their_removal_reaches_open_connections() {
    let mut broker = guarded(&[]);
    let mut root = driver(&broker, "root");
    let topic = create(&mut root, "orders");
    grant(
        &mut root,
        &[
            "ann write topic or*",
            "ann describe topic *",
            "ann read topic other",
        ],
    );
    broker.kill();
    broker.restart(&[]);

    let (mut root, mut ann) = (driver(&broker, "root"), driver(&broker, "ann"));
    assert_eq!(ann.produce(&topic, 0, &Batch::of(&["v"])), Ok(0));
    ann.new_producer_id();
    let covering = DeleteAclsFilter::default()
        .with_resource_type_filter(1)
        .with_resource_name_filter(Some(text("orders")))
        .with_pattern_type_filter(2)
        .with_principal_filter(None)
        .with_host_filter(None)
        .with_operation(1)
        .with_permission_type(1);
    let deleted = root.call(
        3,
        &DeleteAclsRequest::default().with_filters(vec![covering]),
    );
    let deleted = deleted.filter_results[0].matching_acls.iter();
    assert!(deleted.map(|it| it.resource_name.as_str()).eq(["*", "or"]));
    assert_eq!(
        ann.produce(&topic, 0, &Batch::of(&["v"])),
        Err(TOPIC_DENIED)
    );
    broker.wait_for_log(&["denied Write on Topic \"orders\" to \"User:ann\""]);
    assert_eq!(root.watermarks(&topic, 0), (0, 1));
}

#[test]
fn an_acl_that_could_never_apply_is_refused() {
    let (broker, sound) = (guarded(&[]), || acl("deny ann read topic t"));
    let creations = vec![
        sound().with_principal(text("ann")),
        sound().with_host(text("localhost")),
        sound().with_resource_name(text("")),
        sound().with_operation(1),
        sound().with_resource_pattern_type(2),
        acl("deny ann alter cluster mine"),
    ];
    let request = CreateAclsRequest::default().with_creations(creations);
    let results = driver(&broker, "root").call(3, &request).results;
    assert!(
        results
            .iter()
            .map(|it| it.error_code)
            .eq([code::INVALID_REQUEST; 6])
    );
}
