//! The creation, placement and deletion of topics.

use std::collections::BTreeMap;

use uuid::Uuid;

use crate::image::DELETED_IDS_KEPT;
use crate::*;

const LIMIT: usize = 100;

fn apply(image: &mut Image, command: Command) -> Outcome {
    image.apply(image.version + 1, &command)
}

fn register(image: &mut Image, node: i32) -> Outcome {
    let command = Command::RegisterBroker(Registration::after(image, NodeId(node)));
    apply(image, command)
}

fn cluster(brokers: i32) -> Image {
    let mut image = Image::default();
    for node in 1..=brokers {
        register(&mut image, node);
    }
    image
}

fn spread(partitions: i32, replication_factor: Option<i16>) -> Layout {
    Layout::Spread {
        partitions,
        replication_factor,
    }
}

fn assigned(partitions: &[(i32, &[i32])]) -> Layout {
    let nodes = |ids: &[i32]| ids.iter().copied().map(NodeId).collect();
    Layout::Assigned(partitions.iter().map(|(n, ids)| (*n, nodes(ids))).collect())
}

fn new_topic(name: &str, layout: Layout) -> NewTopic {
    NewTopic {
        id: Uuid::new_v4(),
        name: name.into(),
        layout,
        configs: BTreeMap::new(),
    }
}

fn submit(image: &mut Image, topic: NewTopic) -> Result<Uuid, Refusal> {
    let id = topic.id;
    let command = Command::CreateTopics {
        topics: vec![topic],
        max_partitions: LIMIT,
    };
    match apply(image, command) {
        Outcome::Topics(mut results) => results.remove(0).map(|()| id),
        other => panic!("{other:?}"),
    }
}

fn create(image: &mut Image, name: &str, layout: Layout) -> Result<Uuid, Refusal> {
    submit(image, new_topic(name, layout))
}

fn replicas(image: &Image, name: &str) -> Vec<Vec<i32>> {
    let ids = |partition: &Partition| partition.replicas.iter().map(|node| node.0).collect();
    image
        .topic(name)
        .unwrap()
        .partitions
        .iter()
        .map(ids)
        .collect()
}

#[test]
fn leaders_go_round_robin_across_topics() {
    let mut image = cluster(4);
    create(&mut image, "b", spread(2, Some(1))).unwrap();
    create(&mut image, "a", spread(3, Some(1))).unwrap();
    assert_eq!(replicas(&image, "b"), [[1], [2]]);
    assert_eq!(replicas(&image, "a"), [[3], [4], [1]]);
    assert!(image.topics().map(|topic| &*topic.name).eq(["a", "b"]));

    let mut lone = cluster(1);
    create(&mut lone, "a", spread(1, None)).unwrap();
    assert_eq!(replicas(&lone, "a"), [[1]]);
}

#[test]
fn replicas_are_even_and_a_brokers_partitions_fail_over_to_all_the_others() {
    for brokers in 3..=7 {
        let mut image = cluster(brokers);
        create(&mut image, "t", spread(12 * brokers, None)).unwrap();
        let placed = replicas(&image, "t");
        for node in 1..=brokers {
            let held = placed.iter().filter(|nodes| nodes.contains(&node)).count();
            assert!((35..=37).contains(&held), "{held} on {node} of {brokers}");
            let led: Vec<_> = placed.iter().filter(|nodes| nodes[0] == node).collect();
            assert_eq!(led.len(), 12);
            let successors: std::collections::BTreeSet<_> =
                led.iter().map(|nodes| nodes[1]).collect();
            assert!(
                successors.len() >= 2,
                "{node} of {brokers} fails over to {successors:?}"
            );
        }
    }
}

#[test]
fn a_partitions_replicas_are_in_different_racks() {
    let mut image = Image::default();
    for node in 1..=6 {
        let rack = Some(["a", "a", "a", "b", "b", "c"][node as usize - 1].to_owned());
        let registration = Registration {
            rack,
            ..Registration::after(&image, NodeId(node))
        };
        apply(&mut image, Command::RegisterBroker(registration));
    }
    create(&mut image, "t", spread(24, None)).unwrap();
    for partition in &image.topic("t").unwrap().partitions {
        let mut racks: Vec<_> = partition
            .replicas
            .iter()
            .map(|node| image.brokers[node].rack.as_deref().unwrap())
            .collect();
        racks.sort_unstable();
        assert_eq!(racks, ["a", "b", "c"]);
    }
}

#[test]
fn registering_again_renews_the_epochs_of_what_the_broker_leads() {
    let mut image = cluster(2);
    let id = create(&mut image, "t", spread(2, None)).unwrap();
    let before = image.clone();
    assert_eq!(
        register(&mut image, 1),
        Outcome::Registered { broker_epoch: 4 }
    );
    let epochs = |image: &Image| -> Vec<_> {
        assert_eq!(image.topic("t"), image.topic_by_id(id));
        let partitions = image.topic("t").unwrap().partitions.iter();
        partitions
            .map(|p| (p.leader_epoch.0, p.partition_epoch))
            .collect()
    };
    assert_eq!(epochs(&image), [(1, 1), (0, 1)]);
    assert_eq!(epochs(&before), [(0, 0), (0, 0)]);
    assert_eq!(image.brokers[&NodeId(1)].epoch, 4);
}

#[test]
fn names_follow_kafkas_rules() {
    for name in ["", ".", "..", "a/b", "a b", "é", "a\0", &"x".repeat(250)] {
        let result = create(&mut cluster(1), name, spread(1, None));
        assert!(matches!(result, Err(Refusal::InvalidName(_))), "{name:?}");
    }
    for name in ["...", "A-z_0.9", &"x".repeat(249)] {
        assert_eq!(check_topic_name(name), Ok(()));
    }
}

#[test]
fn a_name_and_its_lookalikes_are_taken_until_the_topic_is_deleted() {
    let mut image = cluster(1);
    let id = create(&mut image, "a.b_c", spread(1, None)).unwrap();
    let same = create(&mut image, "a.b_c", spread(1, None));
    assert_eq!(same, Err(Refusal::TopicExists("a.b_c".into())));
    let alike = create(&mut image, "a_b.c", spread(1, None));
    assert!(matches!(alike, Err(Refusal::InvalidName(_))));

    let outcome = apply(&mut image, Command::DeleteTopics(vec![id, id]));
    assert_eq!(
        outcome,
        Outcome::Topics(vec![Ok(()), Err(Refusal::UnknownTopicId)])
    );
    assert!(image.topic("a.b_c").is_none() && image.topic_by_id(id).is_none());
    create(&mut image, "a_b.c", spread(1, None)).unwrap();
}

#[test]
fn a_topic_id_is_not_used_twice() {
    let mut image = cluster(1);
    let id = create(&mut image, "a", spread(1, None)).unwrap();
    let again = NewTopic {
        id,
        ..new_topic("b", spread(1, None))
    };
    let taken = Err(Refusal::TopicExists(id.to_string()));
    assert_eq!(submit(&mut image, again.clone()), taken);
    apply(&mut image, Command::DeleteTopics(vec![id]));
    assert_eq!(submit(&mut image, again), taken);
}

#[test]
fn impossible_counts_are_refused() {
    let mut image = cluster(2);
    for count in [0, -1, i32::MIN] {
        let result = create(&mut image, "t", spread(count, None));
        assert_eq!(result, Err(Refusal::InvalidPartitions(count)));
    }
    for wanted in [0, -2, 3] {
        let result = create(&mut image, "t", spread(1, Some(wanted)));
        assert_eq!(
            result,
            Err(Refusal::InvalidReplicationFactor { wanted, brokers: 2 })
        );
    }
    let result = create(&mut cluster(0), "t", spread(1, None));
    assert!(matches!(
        result,
        Err(Refusal::InvalidReplicationFactor { .. })
    ));
    assert_eq!(image.topics().count(), 0);
}

#[test]
fn the_partition_limit_covers_all_topics() {
    let mut image = cluster(1);
    let big = create(&mut image, "big", spread(99, None)).unwrap();
    for layout in [
        spread(2, None),
        spread(i32::MAX, None),
        assigned(&[(0, &[1]), (1, &[1])]),
    ] {
        let result = create(&mut image, "t", layout);
        assert!(matches!(result, Err(Refusal::TooManyPartitions { .. })));
    }
    create(&mut image, "last", spread(1, None)).unwrap();
    apply(&mut image, Command::DeleteTopics(vec![big]));
    create(&mut image, "t", spread(99, None)).unwrap();
}

#[test]
fn a_manual_assignment_is_checked_and_kept() {
    let mut image = cluster(2);
    for layout in [
        assigned(&[]),
        assigned(&[(0, &[])]),
        assigned(&[(1, &[1])]),
        assigned(&[(0, &[1]), (0, &[1])]),
        assigned(&[(0, &[1]), (1, &[1, 2])]),
        assigned(&[(0, &[3])]),
        assigned(&[(0, &[1, 1])]),
    ] {
        let result = create(&mut image, "t", layout.clone());
        assert!(
            matches!(result, Err(Refusal::InvalidAssignment(_))),
            "{layout:?}"
        );
    }
    create(&mut image, "t", assigned(&[(1, &[1, 2]), (0, &[2, 1])])).unwrap();
    assert_eq!(replicas(&image, "t"), [[2, 1], [1, 2]]);
    assert_eq!(
        image.topic("t").unwrap().partitions[0].leader,
        Some(NodeId(2))
    );
}

#[test]
fn old_deletions_are_forgotten_but_never_the_latest() {
    let mut image = cluster(1);
    let topics: Vec<_> = (0..=DELETED_IDS_KEPT)
        .map(|n| new_topic(&n.to_string(), spread(1, None)))
        .collect();
    let ids: Vec<_> = topics.iter().map(|topic| topic.id).collect();
    apply(
        &mut image,
        Command::CreateTopics {
            topics,
            max_partitions: usize::MAX,
        },
    );
    apply(&mut image, Command::DeleteTopics(ids.clone()));
    assert!(ids.iter().all(|id| image.was_deleted(*id)));

    let unknown = Uuid::new_v4();
    apply(&mut image, Command::DeleteTopics(vec![unknown]));
    assert!(!image.was_deleted(unknown) && !image.was_deleted(ids[0]));
    assert!(image.was_deleted(ids[1]));
}

#[test]
fn a_stored_image_carries_on_where_it_left_off() {
    let mut image = cluster(2);
    let gone = create(&mut image, "gone", spread(1, None)).unwrap();
    create(&mut image, "a.b", spread(3, None)).unwrap();
    apply(&mut image, Command::DeleteTopics(vec![gone]));
    assert_eq!(
        apply(&mut image, Command::AllocateProducerIds),
        Outcome::ProducerIds(0..1000)
    );

    let mut loaded: Image = serde_json::from_slice(&serde_json::to_vec(&image).unwrap()).unwrap();
    assert_eq!(loaded, image);
    assert_eq!(
        apply(&mut loaded, Command::AllocateProducerIds),
        Outcome::ProducerIds(1000..2000)
    );
}
