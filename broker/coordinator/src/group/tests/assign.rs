use std::collections::{BTreeMap, BTreeSet};

use penstock_config::Assignor::{Range, Uniform};
use proptest::collection::vec;
use proptest::prelude::*;

use crate::group::assign::problem::{Cohort, Problem, Slot};

fn problem(partitions: &[usize], wishes: &[Vec<usize>], previous: &[Vec<Slot>]) -> Problem {
    let mut cohorts = BTreeMap::<Vec<usize>, Vec<usize>>::new();
    for (member, topics) in wishes.iter().enumerate() {
        cohorts.entry(topics.clone()).or_default().push(member);
    }
    let mut previous = previous.to_vec();
    previous.resize(wishes.len(), Vec::new());
    let cohorts = cohorts
        .into_iter()
        .map(|(topics, members)| Cohort { members, topics });
    Problem {
        partitions: partitions.to_vec(),
        cohorts: cohorts.collect(),
        previous,
    }
}

fn assert_valid(partitions: &[usize], wishes: &[Vec<usize>], shares: &[Vec<Slot>]) {
    let wanted: BTreeSet<usize> = wishes.iter().flatten().copied().collect();
    let slots = |&topic: &usize| (0..partitions[topic]).map(move |index| (topic, index));
    let mut given = shares.concat();
    given.sort_unstable();
    assert_eq!(given, wanted.iter().flat_map(slots).collect::<Vec<_>>());
    for (share, topics) in shares.iter().zip(wishes) {
        assert!(share.iter().all(|(topic, _)| topics.contains(topic)));
    }
}

/// No member can shed a partition, through any chain of others, to one that has two fewer.
fn assert_balanced(wishes: &[Vec<usize>], shares: &[Vec<Slot>]) {
    for (source, share) in shares.iter().enumerate() {
        let mut seen = BTreeSet::new();
        let mut stack = vec![source];
        while let Some(member) = stack.pop() {
            assert!(
                shares[member].len() + 1 >= share.len(),
                "{source} to {member}"
            );
            for &(topic, _) in shares[member].iter().filter(|slot| seen.insert(slot.0)) {
                stack.extend((0..wishes.len()).filter(|&next| wishes[next].contains(&topic)));
            }
        }
    }
}

fn moves(before: &[Vec<Slot>], after: &[Vec<Slot>]) -> usize {
    let lost =
        |(old, new): (&Vec<Slot>, &Vec<Slot>)| old.iter().filter(|s| !new.contains(s)).count();
    before.iter().zip(after).map(lost).sum()
}

fn wishes() -> impl Strategy<Value = Vec<Vec<usize>>> {
    let topics = |mask: u8| (0..6).filter(|bit| mask >> bit & 1 == 1).collect();
    vec(
        (any::<u8>(), any::<u8>()).prop_map(move |(a, b)| topics(a & b)),
        1..12,
    )
}

proptest! {
    #[test]
    fn uniform_is_balanced_and_then_moves_nothing(
        partitions in vec(1..20_usize, 6), earlier in wishes(), wishes in wishes(),
    ) {
        let previous = problem(&partitions, &earlier, &[]).solve(Uniform);
        let shares = problem(&partitions, &wishes, &previous).solve(Uniform);
        assert_valid(&partitions, &wishes, &shares);
        assert_balanced(&wishes, &shares);
        assert_eq!(moves(&shares, &problem(&partitions, &wishes, &shares).solve(Uniform)), 0);
        assert_valid(&partitions, &wishes, &problem(&partitions, &wishes, &[]).solve(Range));
    }
}

#[test]
fn uniform_moves_only_a_newcomers_share_and_nothing_when_one_leaves() {
    let partitions = [100; 10];
    let mut shares = Vec::new();
    for members in (1..=200).chain((190..200).rev()) {
        let next = problem(&partitions, &vec![(0..10).collect(); members], &shares).solve(Uniform);
        let grew = members > shares.len() && members > 1;
        assert_eq!(moves(&shares, &next), if grew { 1000 / members } else { 0 });
        assert!(
            next.iter()
                .all(|share| share.len().abs_diff(1000 / members) <= 1)
        );
        shares = next;
    }
}

#[test]
fn uniform_balances_a_long_chain_of_subscriptions() {
    let partitions = [5; 200];
    let mut wishes: Vec<Vec<usize>> = (0..200).map(|one| vec![one, (one + 1) % 200]).collect();
    let hoard = (0..200).flat_map(|topic| (0..5).map(move |index| (topic, index)));
    wishes[0] = (0..200).collect();
    let shares = problem(&partitions, &wishes, &[hoard.collect()]).solve(Uniform);
    assert_valid(&partitions, &wishes, &shares);
    assert!(shares.iter().all(|share| share.len() == 5));
}

#[test]
fn range_cuts_equal_topics_alike() {
    let shares = problem(&[3, 3], &vec![vec![0, 1]; 2], &[]).solve(Range);
    assert_eq!(
        shares,
        [vec![(0, 0), (0, 1), (1, 0), (1, 1)], vec![(0, 2), (1, 2)]]
    );
}
