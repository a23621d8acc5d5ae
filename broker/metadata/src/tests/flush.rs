//! A crash is judged by the flush settings that its broker had, whatever it starts with next.

use penstock_config::Config;

use super::elections::Cluster;
use crate::*;

fn strict() -> Option<Configs> {
    Some(Configs::new())
}

fn lazy() -> Option<Configs> {
    Some([("log.flush.interval.ms".into(), "100".into())].into())
}

/// Node 1 is eligible, and crashes under `flush`.
fn crashed_under(flush: Option<Configs>) -> Cluster {
    let mut cluster = Cluster::new();
    cluster.register(1, |new| new.flush = flush);
    cluster.sync(&[1, 2, 3]);
    [3, 2, 1].into_iter().for_each(|node| cluster.fence(node));
    cluster
}

#[test]
fn a_stricter_restart_proves_nothing() {
    for flush in [lazy(), None] {
        let mut cluster = crashed_under(flush);
        cluster.register(1, |new| new.flush = strict());
        cluster.reports(1, 5);
        assert_eq!(cluster.elected(), None);
    }
}

#[test]
fn a_clean_stop_between_the_crash_and_the_stricter_restart_changes_nothing() {
    let mut cluster = crashed_under(lazy());
    cluster.register(1, |_| {});
    cluster.register(1, |new| {
        new.flush = strict();
        new.clean_epoch = new.previous_epoch;
    });
    cluster.reports(1, 5);
    assert_eq!(cluster.elected(), None);
}

#[test]
fn a_lazier_restart_casts_no_doubt() {
    let mut cluster = crashed_under(strict());
    cluster.register(1, |new| new.flush = lazy());
    assert_eq!(cluster.integrity(1), Some(LogIntegrity::Whole));
}

#[test]
fn the_quorum_resolves_a_flush_policy_as_a_broker_does() {
    let keys = [
        ("flush.messages", ["1", "9"]),
        ("flush.ms", ["0", "9"]),
        ("log.flush.interval.messages", ["1", "9"]),
        ("log.flush.interval.ms", ["0", "9"]),
        ("log.flush.scheduler.interval.ms", ["0", "9"]),
    ];
    let mut rng = fastrand::Rng::with_seed(1);
    let mut draw = |keys: &[(&str, [&str; 2])]| {
        let given = |(key, values): &(&str, [&str; 2])| {
            Some((key.to_string(), values.get(rng.usize(..5))?.to_string()))
        };
        Configs::from_iter(keys.iter().filter_map(given))
    };
    for _ in 0..300 {
        let topic = draw(&keys[..2]);
        let at_start = draw(&keys[2..]);
        let mut image = Image::default();
        image.cluster_configs = draw(&keys[2..4]);
        image.broker_configs.insert(NodeId(1), draw(&keys[2..4]));
        let overrides =
            Vec::from_iter(at_start.iter().map(|(key, value)| format!("{key}={value}")));
        let config = Config::load(None, [], &overrides).unwrap();
        let live = config.under(&image.cluster_configs, image.broker_configs.get(&NodeId(1)));
        assert_eq!(
            image.syncs_all(&topic, NodeId(1), &config.flush_settings()),
            !live.topic(&topic).unwrap().is_lazy(),
            "{topic:?} {at_start:?} {image:?}"
        );
    }
}
