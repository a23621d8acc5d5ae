//! The planner, over many made-up clusters.

use std::collections::BTreeSet;

use penstock_client::{Partition, PartitionId};
use rand::prelude::*;

use super::plan::{Goal, Move};

fn topic(name: &str, lists: impl IntoIterator<Item = Vec<i32>>) -> Vec<Partition> {
    Vec::from_iter((0..).zip(lists).map(|(index, replicas)| Partition {
        id: PartitionId::new(name, index),
        leader_epoch: 0,
        leader: Some(replicas[0]),
        in_sync: replicas.clone(),
        replicas,
    }))
}

fn onto(brokers: impl IntoIterator<Item = i32>) -> Goal {
    Goal {
        brokers: brokers.into_iter().map(|id| (id, None)).collect(),
        ..Goal::default()
    }
}

fn after(partitions: &[Partition], moves: &[Move]) -> Vec<Partition> {
    let mut partitions = partitions.to_vec();
    for one in moves {
        let partition = partitions
            .iter_mut()
            .find(|partition| partition.id == one.id);
        partition.unwrap().replicas = one.to.clone();
    }
    partitions
}

fn loads(partitions: &[Partition], goal: &Goal) -> Vec<usize> {
    let load = |id| {
        partitions
            .iter()
            .filter(|one| one.replicas.contains(id))
            .count()
    };
    goal.brokers.keys().map(load).collect()
}

fn copies(moves: &[Move]) -> usize {
    moves.iter().flat_map(Move::added).count()
}

fn random_cluster(random: &mut StdRng, brokers: i32) -> Vec<Partition> {
    let ids = Vec::from_iter(1..=brokers);
    Vec::from_iter((0..random.random_range(1..8)).flat_map(|name| {
        let (partitions, replicas) = (random.random_range(1..20), random.random_range(1..=3));
        let list = |_| ids.choose_multiple(random, replicas).copied().collect();
        topic(&name.to_string(), Vec::from_iter((0..partitions).map(list)))
    }))
}

#[test]
fn a_new_broker_gets_its_share_and_nothing_else_is_copied() {
    let rotation = |index| Vec::from_iter((0..3).map(|step| (index + step) % 3 + 1));
    let (partitions, goal) = (topic("t", (0..12).map(rotation)), onto(1..=4));
    let moves = goal.plan(&partitions).unwrap();
    let partitions = after(&partitions, &moves);
    assert_eq!((loads(&partitions, &goal), copies(&moves)), (vec![9; 4], 9));
    let led = |id| {
        partitions
            .iter()
            .filter(|one| one.replicas[0] == id)
            .count()
    };
    assert_eq!([1, 2, 3, 4].map(led), [3; 4]);
}

#[test]
fn spreading_evens_out_each_topic_and_the_whole_and_then_rests() {
    for seed in 0..300 {
        let random = &mut StdRng::seed_from_u64(seed);
        let (before, goal) = (
            random_cluster(random, 4),
            onto(1..=random.random_range(4..8)),
        );
        let spread = after(&before, &goal.plan(&before).unwrap());
        for some in spread
            .chunk_by(|a, b| a.id.topic == b.id.topic)
            .chain([&spread[..]])
        {
            let loads = loads(some, &goal);
            let gap = loads.iter().max().unwrap() - loads.iter().min().unwrap();
            assert!(gap <= 1, "seed {seed}: {loads:?}");
        }
        for (old, new) in before.iter().zip(&spread) {
            let distinct = BTreeSet::from_iter(&new.replicas).len();
            assert_eq!(
                [distinct, new.replicas.len()],
                [old.replicas.len(); 2],
                "seed {seed}"
            );
        }
        assert_eq!(goal.plan(&spread).unwrap(), [], "seed {seed}");
    }
}

#[test]
fn draining_copies_only_what_the_broker_held() {
    for seed in 0..100 {
        let before = random_cluster(&mut StdRng::seed_from_u64(seed), 5);
        let goal = Goal {
            drain: vec![5],
            ..onto(1..=4)
        };
        let moves = goal.plan(&before).unwrap();
        let held = loads(&before, &onto([5]))[0];
        assert_eq!((moves.len(), copies(&moves)), (held, held), "seed {seed}");
        assert_eq!(
            loads(&after(&before, &moves), &onto([5])),
            [0],
            "seed {seed}"
        );
    }
}

#[test]
fn replicas_end_up_in_as_many_racks_as_there_are() {
    let rack = |id: &i32| Some((id % 3).to_string());
    for seed in 0..100 {
        let before = random_cluster(&mut StdRng::seed_from_u64(seed), 4);
        let brokers = (1..=7).map(|id| (id, rack(&id))).collect();
        let goal = Goal {
            brokers,
            ..Goal::default()
        };
        for partition in after(&before, &goal.plan(&before).unwrap()) {
            let racks = BTreeSet::from_iter(partition.replicas.iter().map(rack));
            assert_eq!(racks.len(), partition.replicas.len(), "seed {seed}");
        }
    }
}

#[test]
fn fewer_replicas_keep_those_that_are_in_sync() {
    let mut partitions = topic("t", [vec![1, 2, 3]]);
    partitions[0].in_sync = vec![2];
    let goal = Goal {
        replicas: Some(1),
        ..onto(1..=3)
    };
    assert_eq!(goal.plan(&partitions).unwrap()[0].to, [2]);
}

#[test]
fn a_plan_that_cannot_be_met_says_why() {
    let partitions = topic("t", [vec![1, 2, 3]]);
    let refusal = |goal: Goal| goal.plan(&partitions).unwrap_err().to_string();
    assert!(refusal(onto([1, 2, 4])).contains("broker 3, which holds t-0, is down"));
    let goal = Goal {
        drain: vec![3],
        ..onto(1..=2)
    };
    assert!(refusal(goal).contains("needs 3 replicas, with only 2 brokers"));
}
