//! Prometheus's own checker.

use std::fmt::Write as _;
use std::fs::{self, File};
use std::io::{self, Write};
use std::process::Command;

use super::listener::Scrape;

pub const RULES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/packaging/alerts.yml");

pub struct Promtool(());

impl Promtool {
    pub fn or_skip() -> Option<Promtool> {
        let Err(cause) = Command::new("promtool").arg("--version").output() else {
            return Some(Promtool(()));
        };
        assert!(
            std::env::var_os("PENSTOCK_TEST_REQUIRE_PROMTOOL").is_none_or(|value| value != "1"),
            "PENSTOCK_TEST_REQUIRE_PROMTOOL=1, but promtool can't be run: {cause}"
        );
        let thread = std::thread::current();
        let test = thread.name().unwrap_or("a test");
        // Unlike `eprintln!`, this is not captured, so it shows although the test passes.
        let line = format!("skipped the promtool checks of {test}: {cause}\n");
        io::stderr().write_all(line.as_bytes()).unwrap();
        None
    }

    #[track_caller]
    pub fn run(&self, words: &[&str]) {
        succeed(Command::new("promtool").args(words));
    }

    #[track_caller]
    pub fn check(&self, scrape: &Scrape) {
        let page = tempfile::NamedTempFile::new().unwrap();
        fs::write(&page, &scrape.0).unwrap();
        let page = File::open(&page).unwrap();
        succeed(
            Command::new("promtool")
                .args(["check", "metrics"])
                .stdin(page),
        );
    }

    /// Runs the rules on a cluster whose nodes go on giving these scrapes for 20 minutes.
    #[track_caller]
    pub fn assert_firing(&self, scrapes: &[Scrape], alerts: &[&str]) {
        let mut test =
            format!("rule_files: [{RULES:?}]\ntests:\n- interval: 1m\n  input_series:\n");
        for (node, scrape) in scrapes.iter().enumerate() {
            for (series, value) in scrape.series() {
                let (name, labels) = series.split_once('{').unwrap_or((series, "}"));
                let series = format!(r#"{name}{{job="penstock",instance="{node}",{labels}"#);
                writeln!(test, "  - {{series: '{series}', values: {value}x20}}").unwrap();
            }
        }
        // How full the machine's disk is, is not the test's doing.
        let firing = r#"ALERTS{alertstate="firing",alertname!="PenstockDiskLow"}"#;
        let sample = |alert| format!(r#"{{labels: '{{alertname="{alert}"}}', value: 1}}"#);
        let samples = Vec::from_iter(alerts.iter().map(sample)).join(",");
        test += &format!(
            "  promql_expr_test:\n  - expr: group by (alertname) ({firing})\n    \
             eval_time: 20m\n    exp_samples: [{samples}]\n"
        );
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, test).unwrap();
        self.run(&["test", "rules", file.path().to_str().unwrap()]);
    }
}

#[track_caller]
fn succeed(command: &mut Command) {
    let output = command.output().unwrap();
    let said = [output.stdout, output.stderr].concat();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&said)
    );
}
