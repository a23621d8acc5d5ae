//! Runs the command as a child, with pipes to all three of its streams.

use std::io::{Read, Write};
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};

use penstock_harness::Process;
use rustix::process::Signal;
use serde_json::Value;

use crate::broker::{eventually, wait_until};

/// The command, aimed at one cluster.
pub struct Cli(Vec<String>);

impl Cli {
    pub fn at(bootstrap: &str) -> Cli {
        Cli(vec!["--bootstrap".to_owned(), bootstrap.to_owned()])
    }

    /// For the subcommands that need no cluster.
    pub fn offline() -> Cli {
        Cli(Vec::new())
    }

    /// `line` is cut at spaces, and `~` stands for a space within a word.
    pub fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_penstock"));
        command
            .args(line.split(' ').map(|word| word.replace('~', " ")))
            .args(&self.0);
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        command
    }

    pub fn start(&self, line: &str) -> Running {
        Running::new(Process::spawn(&mut self.command(line)).unwrap())
    }

    pub fn feed(&self, line: &str, input: impl AsRef<[u8]>) -> Outcome {
        let mut running = self.start(line);
        running.write(input);
        running.finish()
    }

    pub fn run(&self, line: &str) -> Outcome {
        self.feed(line, "")
    }

    #[track_caller]
    pub fn json(&self, line: &str) -> Value {
        self.run(&format!("{line} --json")).json(0)
    }
}

#[derive(Default)]
struct Collected {
    bytes: Arc<Mutex<Vec<u8>>>,
    reader: Option<JoinHandle<()>>,
}

impl Collected {
    fn new(mut pipe: impl Read + Send + 'static) -> Collected {
        let bytes = Arc::<Mutex<Vec<u8>>>::default();
        let sink = Arc::clone(&bytes);
        let reader = Some(thread::spawn(move || {
            let mut chunk = [0; 1 << 16];
            while let Ok(length @ 1..) = pipe.read(&mut chunk) {
                sink.lock().unwrap().extend(&chunk[..length]);
            }
        }));
        Collected { bytes, reader }
    }

    fn text(&self) -> String {
        String::from_utf8_lossy(&self.bytes.lock().unwrap()).into_owned()
    }

    fn all(&mut self) -> Vec<u8> {
        self.reader.take().map(JoinHandle::join);
        self.bytes.lock().unwrap().clone()
    }
}

/// The child never outlives this.
pub struct Running {
    child: Process,
    stdout: Collected,
    stderr: Collected,
}

impl Running {
    /// A stream that was taken from the child is left to its taker.
    pub fn new(mut child: Process) -> Running {
        Running {
            stdout: child.stdout.take().map(Collected::new).unwrap_or_default(),
            stderr: child.stderr.take().map(Collected::new).unwrap_or_default(),
            child,
        }
    }

    /// A child that has stopped reading shows that in its outcome.
    pub fn write(&mut self, input: impl AsRef<[u8]>) {
        let _ = self.child.stdin.as_mut().unwrap().write_all(input.as_ref());
    }

    #[track_caller]
    pub fn wait_for_lines(&self, lines: usize) {
        wait_until(&format!("{lines} lines"), || {
            self.stdout.text().lines().count() >= lines
        });
    }

    #[track_caller]
    pub fn wait_until_told(&self, words: &str) {
        wait_until(words, || self.stderr.text().contains(words));
    }

    /// Presses Ctrl-C, with the input still open.
    pub fn interrupt(self) -> Outcome {
        assert!(self.child.signal(Signal::INT));
        self.wait()
    }

    /// Closes the input, and waits for the end.
    pub fn finish(mut self) -> Outcome {
        self.child.stdin = None;
        self.wait()
    }

    fn wait(mut self) -> Outcome {
        let status = eventually("the command to end", || self.child.status());
        Outcome {
            status: status.code(),
            stdout: self.stdout.all(),
            stderr: String::from_utf8(self.stderr.all()).unwrap(),
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!("---- the command said ----\n{}", self.stderr.text());
        }
    }
}

pub struct Outcome {
    pub status: Option<i32>,
    pub stdout: Vec<u8>,
    pub stderr: String,
}

impl Outcome {
    /// The output of a run that must have ended with `status`.
    #[track_caller]
    pub fn text(&self, status: i32) -> String {
        let text = String::from_utf8_lossy(&self.stdout).into_owned();
        assert_eq!(self.status, Some(status), "{text}{}", self.stderr);
        text
    }

    #[track_caller]
    pub fn ok(&self) -> String {
        self.text(0)
    }

    #[track_caller]
    pub fn json(&self, status: i32) -> Value {
        serde_json::from_str(&self.text(status)).unwrap()
    }

    /// The output with the columns of its tables one space apart.
    #[track_caller]
    pub fn rows(&self, status: i32) -> Vec<String> {
        let squeezed = |line: &str| Vec::from_iter(line.split_whitespace()).join(" ");
        self.text(status).lines().map(squeezed).collect()
    }

    #[track_caller]
    pub fn says(&self, status: i32, words: &str) {
        self.text(status);
        assert!(
            self.stderr.contains(words),
            "no {words:?} in {:?}",
            self.stderr
        );
    }

    #[track_caller]
    pub fn fails(&self, cause: &str) {
        self.says(1, cause);
    }

    #[track_caller]
    pub fn shows(&self, status: i32, row: &str) {
        let rows = self.rows(status);
        assert!(
            rows.iter().any(|found| found.starts_with(row)),
            "no {row:?} in {rows:#?}"
        );
    }
}

/// One field of each element of a JSON array.
pub fn column(array: &Value, field: &str) -> Value {
    let elements = array.as_array().unwrap().iter();
    elements.map(|element| element[field].clone()).collect()
}

/// A line for each number.
pub fn numbers(range: std::ops::Range<usize>) -> String {
    range.map(|number| format!("{number}\n")).collect()
}
