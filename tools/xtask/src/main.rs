//! `cargo xtask lint | test | ci`: the checks that a change must pass, together or one at a time.

mod steps;

use std::process::{Command, ExitCode};
use std::time::Instant;

use steps::{LINTERS, Step, TEST_GROUPS};

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

const CI: &[Step] = &[Step {
    name: "all",
    about: "installs what is missing, and runs every linter and test",
    is_default: true,
    command: ".ci/run",
}];

const TASKS: [(&str, &[Step]); 3] = [("lint", LINTERS), ("test", TEST_GROUPS), ("ci", CI)];

fn main() -> ExitCode {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let mut parts = arguments.splitn(2, |argument| argument == "--");
    let names = parts.next().unwrap_or_default();
    let passed_on = parts.next().unwrap_or_default();
    let steps = match select(names) {
        Ok(steps) => steps,
        Err(problem) => {
            eprintln!("xtask: {problem}\n\n{}", usage());
            return ExitCode::from(2);
        }
    };
    match steps.iter().try_for_each(|step| run(step, passed_on)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(problem) => {
            eprintln!("xtask: {problem}");
            ExitCode::FAILURE
        }
    }
}

/// The steps that a task's name, and any names after it, stand for.
fn select(names: &[String]) -> Result<Vec<&'static Step>, String> {
    let (task, names) = names.split_first().ok_or("name a task")?;
    let known = TASKS.iter().find(|(name, _)| name == task);
    let &(_, steps) = known.ok_or_else(|| format!("there is no task {task:?}"))?;
    if names.is_empty() {
        return Ok(steps.iter().filter(|step| step.is_default).collect());
    }
    let find = |name: &String| {
        let step = steps.iter().find(|step| step.name == name);
        step.ok_or_else(|| format!("{task} has no step {name:?}"))
    };
    names.iter().map(find).collect()
}

fn run(step: &Step, arguments: &[String]) -> Result<(), String> {
    println!("==> {}", step.command);
    let began = Instant::now();
    let mut shell = Command::new("sh");
    shell.args(["-c", step.command, "sh"]).args(arguments);
    // `cargo run` describes this package in variables. Some build scripts depend on them, so an
    // inner cargo that inherited them would rebuild what a plain one has built.
    for (name, _) in std::env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            shell.env_remove(&name);
        }
    }
    let status = shell.current_dir(ROOT).status();
    let status = status.map_err(|error| format!("can't run sh: {error}"))?;
    if !status.success() {
        return Err(format!("{} failed: {status}", step.name));
    }
    println!("==> {} took {} s", step.name, began.elapsed().as_secs());
    Ok(())
}

fn usage() -> String {
    let mut text = "usage: cargo xtask TASK [STEP]... [-- TEST ARGUMENTS]\n\
                    With no step named, those with a * run.\n"
        .to_owned();
    for (task, steps) in TASKS {
        text += &format!("\n{task}\n");
        for step in steps {
            let mark = if step.is_default { '*' } else { ' ' };
            text += &format!("  {mark} {:12} {}\n", step.name, step.about);
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    fn selected(line: &str) -> Result<Vec<&'static str>, String> {
        let names = Vec::from_iter(line.split_whitespace().map(str::to_owned));
        Ok(select(&names)?.iter().map(|step| step.name).collect())
    }

    #[test]
    fn named_steps_run_in_the_order_given_and_otherwise_the_defaults() {
        assert_eq!(selected("lint").unwrap(), ["format", "clippy"]);
        assert_eq!(selected("test lab unit").unwrap(), ["lab", "unit"]);
    }

    #[test]
    fn an_unknown_name_is_refused_before_anything_runs() {
        let refusal = selected("test unit clippy").unwrap_err();
        assert_eq!(refusal, "test has no step \"clippy\"");
        assert_eq!(selected("tset").unwrap_err(), "there is no task \"tset\"");
    }

    #[test]
    fn a_step_gets_its_arguments_as_text_and_its_failure_is_reported() {
        let step = Step {
            name: "compare",
            about: "",
            is_default: false,
            command: r#"test "$1" = '$HOME; x'"#,
        };
        assert_eq!(run(&step, &["$HOME; x".to_owned()]), Ok(()));
        let failure = run(&step, &["other".to_owned()]).unwrap_err();
        assert!(failure.starts_with("compare failed"), "{failure}");
    }
}
