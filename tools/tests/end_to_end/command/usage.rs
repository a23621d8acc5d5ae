//! Help, completions, and what happens before any cluster is reached.

use penstock_harness::Port;

use super::run::Cli;
use crate::broker::Broker;

#[test]
fn every_subcommand_has_examples_that_name_real_options() {
    let topic = ["list", "create", "describe", "alter", "delete"].map(|it| format!("topic {it}"));
    let group = ["list", "describe", "reset", "delete"].map(|it| format!("group {it}"));
    let others = [
        "produce",
        "consume",
        "status",
        "audit",
        "rebalance",
        "doctor",
    ]
    .map(String::from);
    let log = ["dump", "verify", "repair"].map(|it| format!("log {it}"));
    for name in topic.iter().chain(&group).chain(&log).chain(&others) {
        let help = Cli::offline().run(&format!("{name} --help")).ok();
        let (options, examples) = help.split_once("Examples:").expect(name);
        let call = format!("penstock {name}");
        let mut uses = examples.split(&call).skip(1).peekable();
        assert!(uses.peek().is_some(), "{name}");
        let words = uses.flat_map(|rest| rest.split(['|', '\n']).next().unwrap().split(' '));
        for flag in words.filter(|word| word.starts_with("--")) {
            assert!(options.contains(flag), "{name} {flag}");
        }
    }
}

#[test]
fn completions_know_the_subcommands_and_their_options() {
    for shell in ["bash", "zsh", "fish"] {
        let script = Cli::offline().run(&format!("completions {shell}")).ok();
        assert!(
            ["rebalance", "until-end"]
                .iter()
                .all(|word| script.contains(word)),
            "{shell}"
        );
    }
}

#[test]
fn bad_options_are_refused_with_what_is_allowed() {
    let port = Port::free().unwrap();
    let cli = Cli::at(&port.address().to_string());
    cli.run("consume t --from yesterday").says(2, "'2h ago'");
    cli.run("status --timeout 0s").says(2, "from 1s to 24h");
    cli.run("topic alter t").says(2, "--partitions");
    cli.run("topic create t --config retention.ms")
        .says(2, "KEY=VALUE");
    cli.run("group reset g").says(2, "--shift-by");
    Cli::at("127.0.0.1")
        .run("status")
        .says(2, "expected HOST:PORT");
}

#[test]
fn one_bootstrap_broker_that_answers_is_enough_and_none_is_an_error() {
    let port = Port::free().unwrap();
    let dead = port.address().to_string();
    Cli::at(&dead)
        .run("topic list")
        .fails(&format!("cannot connect to {dead}"));
    let broker = Broker::start(&[]);
    Cli::at(&format!("{dead},{}", broker.address()))
        .run("topic list")
        .shows(0, "TOPIC");
}
