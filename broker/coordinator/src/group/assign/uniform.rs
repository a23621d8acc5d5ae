//! The uniform assignor: loads as even as the subscriptions allow, and few partitions moved.
//!
//! A pool's partitions are interchangeable, so balancing decides only how many each member holds
//! of each pool. It starts from what they have, gives out the rest, levels each pool, and then
//! passes partitions along chains of members where no single move helps. Only then are partitions
//! named, and a member keeps as many of its own as its count allows.

use std::cmp::Reverse;
use std::collections::{BTreeSet, VecDeque};

use super::problem::{Pool, Problem, Slot};

const LEVELLING_PASSES: usize = 16;
/// The steps that the search for chains may take. When they run out, the result is still valid,
/// and the next run carries on from it.
const CHAIN_STEPS: usize = 20_000_000;

/// A member as one of a pool's subscribers.
#[derive(Clone, Copy)]
struct Subscriber {
    pool: usize,
    /// The member's index in the pool's `members`.
    place: usize,
}

struct Counts<'a> {
    pools: &'a [Pool],
    /// How many partitions each subscriber has, by pool and then by place.
    held: Vec<Vec<usize>>,
    /// How many partitions each member has in all.
    loads: Vec<usize>,
}

pub(super) fn assign(problem: &Problem) -> Vec<Vec<Slot>> {
    let pools = problem.pools();
    let mut owners: Vec<Vec<Option<usize>>> =
        (problem.partitions.iter().map(|&count| vec![None; count])).collect();
    for (member, slots) in problem.previous.iter().enumerate() {
        for &(topic, partition) in slots {
            if let Some(owner) = owners[topic].get_mut(partition) {
                *owner = Some(member);
            }
        }
    }
    // Each pool's partitions, with the place of the subscriber that had each.
    let stock = |pool: &Pool| {
        let mut stock = Vec::new();
        for &topic in &pool.topics {
            for (partition, owner) in owners[topic].iter().enumerate() {
                let place = owner.and_then(|owner| pool.members.binary_search(&owner).ok());
                stock.push(((topic, partition), place));
            }
        }
        stock
    };
    let stocks: Vec<_> = pools.iter().map(stock).collect();

    let mut counts = Counts {
        pools: &pools,
        held: (pools.iter().map(|pool| vec![0; pool.members.len()])).collect(),
        loads: vec![0; problem.previous.len()],
    };
    for (pool, stock) in stocks.iter().enumerate() {
        for place in stock.iter().filter_map(|(_, place)| *place) {
            counts.give(Subscriber { pool, place });
        }
    }
    for (pool, stock) in stocks.iter().enumerate() {
        let unowned = stock.iter().filter(|(_, place)| place.is_none());
        counts.fill(pool, unowned.count());
    }
    counts.balance();

    let mut shares = vec![Vec::new(); problem.previous.len()];
    for ((pool, stock), quotas) in pools.iter().zip(stocks).zip(counts.held) {
        deal(stock, quotas, |place, slot| {
            shares[pool.members[place]].push(slot);
        });
    }
    shares
}

/// Names each subscriber's partitions, spreading them over the pool's topics.
fn deal(
    mut stock: Vec<(Slot, Option<usize>)>,
    mut quotas: Vec<usize>,
    mut give: impl FnMut(usize, Slot),
) {
    stock.sort_unstable_by_key(|&((topic, partition), _)| (partition, topic));
    let mut free = Vec::new();
    for (slot, place) in stock {
        match place {
            Some(place) if quotas[place] > 0 => {
                quotas[place] -= 1;
                give(place, slot);
            }
            _ => free.push(slot),
        }
    }
    free.sort_unstable();
    let mut queue: VecDeque<usize> = (0..quotas.len()).filter(|&at| quotas[at] > 0).collect();
    for slot in free {
        let place = queue.pop_front().expect("quotas add up to the partitions");
        give(place, slot);
        quotas[place] -= 1;
        if quotas[place] > 0 {
            queue.push_back(place);
        }
    }
}

impl Counts<'_> {
    fn member(&self, subscriber: Subscriber) -> usize {
        self.pools[subscriber.pool].members[subscriber.place]
    }

    fn give(&mut self, subscriber: Subscriber) {
        let member = self.member(subscriber);
        self.held[subscriber.pool][subscriber.place] += 1;
        self.loads[member] += 1;
    }

    fn take(&mut self, subscriber: Subscriber) {
        let member = self.member(subscriber);
        self.held[subscriber.pool][subscriber.place] -= 1;
        self.loads[member] -= 1;
    }

    /// The load and place of each of a pool's subscribers.
    fn by_load(&self, pool: usize) -> BTreeSet<(usize, usize)> {
        let loads = self.pools[pool].members.iter().map(|&one| self.loads[one]);
        loads.zip(0..).collect()
    }

    /// Gives out a pool's unowned partitions, each to whoever has least.
    fn fill(&mut self, pool: usize, count: usize) {
        let mut takers = self.by_load(pool);
        for _ in 0..count {
            let (load, place) = takers.pop_first().expect("a pool has a subscriber");
            self.give(Subscriber { pool, place });
            takers.insert((load + 1, place));
        }
    }

    fn balance(&mut self) {
        for _ in 0..LEVELLING_PASSES {
            let moves: usize = (0..self.pools.len()).map(|pool| self.level(pool)).sum();
            if moves == 0 {
                break;
            }
        }
        let mut subscriptions = vec![Vec::new(); self.loads.len()];
        for (number, pool) in self.pools.iter().enumerate() {
            for (place, &member) in pool.members.iter().enumerate() {
                subscriptions[member].push(Subscriber {
                    pool: number,
                    place,
                });
            }
        }
        let search =
            2 * subscriptions.iter().map(Vec::len).sum::<usize>() + 16 * subscriptions.len();
        for _ in 0..=CHAIN_STEPS / search.max(1) {
            if !self.pass_along_a_chain(&subscriptions) {
                break;
            }
        }
    }

    /// Moves a pool's partitions from the busiest holder to the idlest subscriber while that
    /// helps. Returns how many moved.
    fn level(&mut self, pool: usize) -> usize {
        let mut takers = self.by_load(pool);
        let mut givers = takers.clone();
        givers.retain(|&(_, place)| self.held[pool][place] > 0);
        let mut moves = 0;
        while let (Some((high, giver)), Some(&(low, taker))) = (givers.pop_last(), takers.first())
            && high > low + 1
        {
            self.take(Subscriber { pool, place: giver });
            self.give(Subscriber { pool, place: taker });
            takers.pop_first();
            takers.remove(&(high, giver));
            takers.extend([(high - 1, giver), (low + 1, taker)]);
            // The taker is now at most one above the idlest, so it has nothing to give.
            givers.remove(&(low, taker));
            if self.held[pool][giver] > 0 {
                givers.insert((high - 1, giver));
            }
            moves += 1;
        }
        moves
    }

    /// Finds a member that can reach one with at least two fewer, each on the way giving one
    /// partition to the next, and makes those moves. With no such chain, no loads are more even.
    fn pass_along_a_chain(&mut self, subscriptions: &[Vec<Subscriber>]) -> bool {
        let mut busiest: Vec<usize> = (0..self.loads.len()).collect();
        busiest.sort_by_key(|&member| Reverse(self.loads[member]));
        // A member or pool that a busier member's search reached in vain can't help a less busy
        // one, so these marks are kept from one search to the next.
        let mut reached = vec![false; self.loads.len()];
        let mut searched = vec![false; self.pools.len()];
        let mut links: Vec<Option<(Subscriber, Subscriber)>> = vec![None; self.loads.len()];
        let mut queue = VecDeque::new();
        for source in busiest {
            if !std::mem::replace(&mut reached[source], true) {
                queue.push_back(source);
            }
            while let Some(mut member) = queue.pop_front() {
                if self.loads[member] + 1 < self.loads[source] {
                    while let Some((from, to)) = links[member] {
                        self.take(from);
                        self.give(to);
                        member = self.member(from);
                    }
                    return true;
                }
                for &Subscriber { pool, place: own } in &subscriptions[member] {
                    if self.held[pool][own] == 0 || std::mem::replace(&mut searched[pool], true) {
                        continue;
                    }
                    for (place, &next) in self.pools[pool].members.iter().enumerate() {
                        if !std::mem::replace(&mut reached[next], true) {
                            let from = Subscriber { pool, place: own };
                            links[next] = Some((from, Subscriber { pool, place }));
                            queue.push_back(next);
                        }
                    }
                }
            }
        }
        false
    }
}
