//! Byte rates for users and client ids.
//!
//! A meter holds the time by which all bytes so far will have been paid for. Connections on any
//! shard share it through one atomic, and take the lock only to find it.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use penstock_metadata::{Access, Entity, EntityName, Traffic};

/// How far ahead of its rate a client may be without waiting.
const BURST: Duration = Duration::from_secs(1);
const MIN_SWEEP_AT: usize = 1024;

pub struct Meter {
    /// In bytes a second.
    pub rate: u64,
    paid_at_us: AtomicU64,
}

impl Meter {
    /// Counts bytes at the time `now`, and gives how long their sender must wait.
    pub fn charge(&self, bytes: usize, now: Duration) -> Duration {
        let cost_us = (bytes as u64 * 1_000_000).div_ceil(self.rate);
        let pay = |paid_at: u64| paid_at.max(now.as_micros() as u64).saturating_add(cost_us);
        let before = self
            .paid_at_us
            .fetch_update(Relaxed, Relaxed, |at| Some(pay(at)));
        Duration::from_micros(before.map_or(0, pay)).saturating_sub(now + BURST)
    }
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Key {
    /// The user, the client id or both, whose connections share the meter.
    sharers: Entity,
    traffic: Traffic,
    /// A changed rate gets a new meter, so bytes counted under the old quota delay nobody.
    rate: u64,
}

/// The meters of one broker.
#[derive(Default)]
pub struct Meters(Mutex<Table>);

#[derive(Default)]
struct Table {
    meters: BTreeMap<Key, Arc<Meter>>,
    /// The number of meters at which the idle ones are next dropped.
    sweep_at: usize,
}

impl Meters {
    /// The meter of the most specific quota that applies, in Kafka's order.
    pub fn find(
        &self,
        access: &Access,
        user: &str,
        client: &str,
        traffic: Traffic,
        now: Duration,
    ) -> Option<Arc<Meter>> {
        let named = |name: &str| EntityName::Named(name.to_owned());
        let ranks = |name| [Some(named(name)), Some(EntityName::Default), None];
        let entities = (ranks(user).into_iter()).flat_map(|user| {
            ranks(client).map(|client| Entity {
                user: user.clone(),
                client,
            })
        });
        let (entity, rate) = entities.into_iter().find_map(|entity| {
            let key = (entity, traffic);
            let rate = *access.quotas.get(&key)?;
            Some((key.0, rate))
        })?;
        let sharers = Entity {
            user: entity.user.map(|_| named(user)),
            client: entity.client.map(|_| named(client)),
        };

        let mut table = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let Table { meters, sweep_at } = &mut *table;
        if meters.len() >= *sweep_at {
            let owes = |meter: &Meter| u128::from(meter.paid_at_us.load(Relaxed)) > now.as_micros();
            meters.retain(|_, meter| Arc::strong_count(meter) > 1 || owes(meter));
            *sweep_at = MIN_SWEEP_AT.max(2 * meters.len());
        }
        let paid_at_us = AtomicU64::new(0);
        let meter = meters.entry(Key {
            sharers,
            traffic,
            rate,
        });
        Some(
            meter
                .or_insert(Arc::new(Meter { rate, paid_at_us }))
                .clone(),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn access(quotas: &[(&str, &str, u64)]) -> Access {
        let entity_name = |name: &str| match name {
            "" => None,
            "*" => Some(EntityName::Default),
            name => Some(EntityName::Named(name.into())),
        };
        let quotas = quotas.iter().map(|&(user, client, rate)| {
            let user = entity_name(user);
            let client = entity_name(client);
            ((Entity { user, client }, Traffic::Produce), rate)
        });
        Access {
            quotas: quotas.collect(),
            ..Access::default()
        }
    }

    #[test]
    fn the_most_specific_quota_applies() {
        let all = [
            ("u", "c", 1),
            ("u", "*", 2),
            ("u", "", 3),
            ("*", "c", 4),
            ("*", "*", 5),
            ("*", "", 6),
            ("", "c", 7),
            ("", "*", 8),
        ];
        for first in 0..=all.len() {
            let access = access(&all[first..]);
            let find = |traffic| Meters::default().find(&access, "u", "c", traffic, BURST);
            let rate = find(Traffic::Produce).map(|meter| meter.rate);
            assert_eq!(rate, all.get(first).map(|quota| quota.2));
            assert!(find(Traffic::Fetch).is_none());
        }
    }

    #[test]
    fn a_debt_is_shared_by_a_users_clients_and_paid_off_by_time() {
        let meters = Meters::default();
        let access = access(&[("*", "", 1000)]);
        let charge = |user, client, bytes, at_s| {
            let now = Duration::from_secs(at_s);
            let meter = meters
                .find(&access, user, client, Traffic::Produce, now)
                .unwrap();
            meter.charge(bytes, now).as_millis()
        };
        assert_eq!(charge("u", "a", 1000, 10), 0);
        assert_eq!(charge("u", "b", 3000, 10), 3000);
        assert_eq!(charge("v", "a", 1000, 10), 0);
        assert_eq!(charge("u", "a", 0, 12), 1000);
        assert_eq!(charge("u", "a", 1500, 100), 500);
    }
}
