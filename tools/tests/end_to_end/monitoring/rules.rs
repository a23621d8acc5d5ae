//! The alert rules and the manual agree with Prometheus, and with what a broker serves.

use std::collections::BTreeSet;

use super::listener::Scrape;
use super::promtool::{Promtool, RULES};

const ALERTS: &str = include_str!("../../../packaging/alerts.yml");
const UNIT_TESTS: &str = include_str!("../../alerts.yml");
const MANUAL: &str = include_str!("../../../../docs/monitoring.md");

fn names<'a>(text: &'a str, start: &str) -> BTreeSet<&'a str> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    BTreeSet::from_iter(words.filter(|word| word.starts_with(start) && *word != start))
}

/// Between them, `scrapes` must have every metric.
pub fn assert_names_agree(scrapes: &[Scrape]) {
    let families = |text| {
        let names = names(text, "penstock_").into_iter();
        BTreeSet::from_iter(names.map(|name| {
            let series = ["_bucket", "_sum", "_count"].into_iter();
            series.fold(name, str::trim_end_matches)
        }))
    };
    let served = BTreeSet::from_iter(scrapes.iter().flat_map(Scrape::families));
    assert_eq!(&families(ALERTS) - &served, BTreeSet::new());
    assert_eq!(families(MANUAL), served);
}

#[test]
fn every_alert_is_documented_and_fires_in_a_unit_test() {
    let alerts = names(ALERTS, "Penstock");
    assert_eq!(names(UNIT_TESTS, "Penstock"), alerts);
    assert_eq!(names(MANUAL, "Penstock"), alerts);
}

#[test]
fn promtool_passes_the_rules_and_their_unit_tests() {
    let Some(promtool) = Promtool::or_skip() else {
        return;
    };
    promtool.run(&["check", "rules", RULES]);
    let unit_tests = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/alerts.yml");
    promtool.run(&["test", "rules", unit_tests]);
}
