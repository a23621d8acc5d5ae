//! `penstock doctor`: whether a broker would start here and be durable, and what to change.

use std::path::PathBuf;

use penstock_config::Config;
use penstock_server::{Finding, Severity};
use serde::Serialize;

use crate::error::{Error, Kind, Result};
use crate::terminal::{Format, count, escaped};

#[derive(clap::Args)]
#[command(after_help = "\
Run it as the broker's user, with the broker's settings. It changes nothing.
The exit status is 3 if the broker would not start, or its syncs would keep nothing.

Examples:
  penstock doctor
  sudo -u penstock penstock doctor --config /etc/penstock/server.properties")]
pub struct Options {
    /// A Kafka server.properties file
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// A setting that takes precedence over the file and the environment
    #[arg(long = "override", value_name = "KEY=VALUE")]
    overrides: Vec<String>,
    #[command(flatten)]
    format: Format,
}

#[derive(Serialize)]
struct Shown<'a> {
    check: &'a str,
    result: &'a str,
    found: &'a str,
    advice: Option<&'a str>,
}

pub fn run(options: &Options) -> Result {
    let text = |text: std::ffi::OsString| text.to_string_lossy().into_owned();
    let environment = std::env::vars_os().map(|(name, value)| (text(name), text(value)));
    let config = Config::load(options.config.as_deref(), environment, &options.overrides);
    let findings = Finding::gather(&config.map_err(Error::new)?);
    let shown = Vec::from_iter(findings.iter().map(|finding| Shown {
        check: finding.check,
        result: match finding.severity {
            Severity::Fine => "ok",
            Severity::Warning => "warning",
            Severity::Problem => "problem",
        },
        found: &finding.found,
        advice: finding.advice.as_deref(),
    }));
    options.format.show(&shown, |shown| for_people(shown))?;
    let is_problem = |finding: &&Finding| finding.severity == Severity::Problem;
    match findings.iter().filter(is_problem).count() {
        0 => Ok(()),
        problems => Err(Error::of(Kind::Found, count(problems, "problem"))),
    }
}

fn for_people(all: &[Shown]) -> String {
    let mut lines = Vec::new();
    for Shown {
        check,
        result,
        found,
        advice,
    } in all
    {
        lines.push(format!("{result:9}{check:13}{}", escaped(found)));
        lines.extend(advice.map(|advice| format!("{:22}fix: {advice}", "")));
    }
    lines.join("\n")
}
