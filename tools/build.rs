//! Records the commit that a release build is made from, for the lab's reports.
//!
//! A debug build records none, so that a commit doesn't cause it to be rebuilt.

use std::env;
use std::process::Command;

fn git(arguments: &[&str]) -> Option<String> {
    let output = Command::new("git").args(arguments).output().ok()?;
    let text = String::from_utf8(output.stdout).ok()?;
    output.status.success().then(|| text.trim().to_owned())
}

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    let is_release = env::var("PROFILE").is_ok_and(|profile| profile == "release");
    // The sources may lie, untracked, inside someone else's repository.
    if !is_release || git(&["ls-files", "--error-unmatch", "build.rs"]).is_none() {
        return;
    }
    let history = git(&["rev-parse", "--git-path", "logs/HEAD"]);
    let sources = ["src", "../bench/src", "../broker", "../engine"];
    for path in history.as_deref().into_iter().chain(sources) {
        println!("cargo::rerun-if-changed={path}");
    }
    if let Some(commit) = git(&["describe", "--always", "--dirty", "--abbrev=12"]) {
        // `cargo run` passes this on, and a broker takes any `PENSTOCK_*` variable for a setting.
        println!("cargo::rustc-env=BUILT_FROM_COMMIT={commit}");
    }
}
