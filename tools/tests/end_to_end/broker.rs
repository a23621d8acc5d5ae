//! Runs `penstock serve` as a child on a temporary folder and a free port, and keeps its log.
//!
//! The child never outlives its [`Broker`]. Its log is printed when a test fails.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};
use tempfile::TempDir;

/// How long any condition may take. Only a failing test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(60);

const LISTENING: &str = "listening on PLAINTEXT://127.0.0.1:";

/// Polls until `attempt` gives a value.
#[track_caller]
pub fn eventually<T>(what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Some(value) = attempt() {
            return value;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        thread::sleep(Duration::from_millis(10));
    }
}

/// Polls until `condition` holds.
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    eventually(what, || condition().then_some(()));
}

/// One run of the binary.
pub struct Process {
    child: Child,
    log: Arc<Mutex<String>>,
    log_reader: JoinHandle<()>,
}

impl Process {
    /// Later `key=value` settings replace earlier ones and the harness's own. A bare `key` leaves
    /// that setting to the broker's default.
    pub fn spawn(folder: &Path, settings: &[&str]) -> Process {
        Process::run(&["serve"], folder, settings)
    }

    /// Any subcommand that takes settings as `serve` does.
    pub fn run(words: &[&str], folder: &Path, settings: &[&str]) -> Process {
        let log_dirs = format!("log.dirs={}", folder.display());
        let defaults = [
            &log_dirs,
            "listeners=PLAINTEXT://127.0.0.1:0",
            "io.backend=io_uring",
            "num.shards=2",
        ];
        let by_key = defaults
            .iter()
            .chain(settings)
            .map(|setting| (setting.split('=').next(), setting));
        let mut command = Command::new(env!("CARGO_BIN_EXE_penstock"));
        let (output, pipe) = std::io::pipe().unwrap();
        command.args(words).stdin(Stdio::null());
        command.stdout(pipe.try_clone().unwrap()).stderr(pipe);
        for setting in by_key.collect::<BTreeMap<_, _>>().values() {
            if setting.contains('=') {
                command.args(["--override", setting]);
            }
        }
        for (name, _) in std::env::vars_os() {
            if ["PENSTOCK_", "KAFKA_"]
                .iter()
                .any(|it| name.to_string_lossy().starts_with(it))
            {
                command.env_remove(name);
            }
        }
        let child = command.spawn().unwrap();
        let output = BufReader::new(output);
        let log = Arc::new(Mutex::new(String::new()));
        let sink = Arc::clone(&log);
        let log_reader = thread::spawn(move || {
            for line in output.split(b'\n').map_while(Result::ok) {
                let mut log = sink.lock().unwrap();
                log.push_str(&String::from_utf8_lossy(&line));
                log.push('\n');
            }
        });
        Process {
            child,
            log,
            log_reader,
        }
    }

    pub fn log(&self) -> String {
        self.log.lock().unwrap().clone()
    }

    /// Waits for the process to end and for the last of its log.
    pub fn wait(&mut self) -> ExitStatus {
        let status = eventually("the broker to exit", || self.child.try_wait().unwrap());
        wait_until("the end of the log", || self.log_reader.is_finished());
        status
    }

    fn wait_for_port(&mut self) -> u16 {
        eventually("the broker to listen", || {
            assert!(
                !self.log_reader.is_finished(),
                "the broker exited at start-up"
            );
            let log = self.log();
            let (_, rest) = log.split_once(LISTENING)?;
            rest.split(|c: char| !c.is_ascii_digit())
                .next()?
                .parse()
                .ok()
        })
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // Both fail only when the child has already gone.
        let _ = self.child.kill();
        let _ = self.child.wait();
        if thread::panicking() {
            eprintln!("---- the broker's log ----\n{}", self.log());
        }
    }
}

/// A serving broker with its folder, which lasts across restarts.
pub struct Broker {
    /// Kept for their logs.
    earlier_runs: Vec<Process>,
    process: Process,
    folder: TempDir,
    port: u16,
    settings: Vec<String>,
}

impl Broker {
    pub fn start(settings: &[&str]) -> Broker {
        Broker::start_in(&std::env::temp_dir(), settings)
    }

    /// Starts a broker whose folder is a new one inside `parent`.
    pub fn start_in(parent: &Path, settings: &[&str]) -> Broker {
        Broker::start_on(TempDir::new_in(parent).unwrap(), settings)
    }

    pub fn start_on(folder: TempDir, settings: &[&str]) -> Broker {
        let mut process = Process::spawn(folder.path(), settings);
        let port = process.wait_for_port();
        let settings = settings.iter().map(|setting| setting.to_string()).collect();
        Broker {
            earlier_runs: Vec::new(),
            process,
            folder,
            port,
            settings,
        }
    }

    /// Starts a node whose settings name `port`, and doesn't wait for it.
    pub fn spawn(port: u16, settings: Vec<String>) -> Broker {
        let folder = TempDir::new().unwrap();
        let borrowed = Vec::from_iter(settings.iter().map(String::as_str));
        Broker {
            earlier_runs: Vec::new(),
            process: Process::spawn(folder.path(), &borrowed),
            folder,
            port,
            settings,
        }
    }

    /// Starts a stopped broker again on its folder and port, with these settings changed.
    pub fn restart(&mut self, changes: &[&str]) {
        self.settings
            .push(format!("listeners=PLAINTEXT://{}", self.address()));
        self.respawn(changes);
        assert_eq!(self.process.wait_for_port(), self.port);
    }

    /// Starts a stopped node again with these settings changed, and doesn't wait for it.
    pub fn respawn(&mut self, changes: &[&str]) {
        self.settings
            .extend(changes.iter().map(|setting| setting.to_string()));
        let process = self.run(&["serve"]);
        (self.earlier_runs).push(std::mem::replace(&mut self.process, process));
    }

    /// Runs a subcommand with this node's folder and settings.
    pub fn run(&self, words: &[&str]) -> Process {
        let settings = Vec::from_iter(self.settings.iter().map(String::as_str));
        Process::run(words, self.folder.path(), &settings)
    }

    /// Waits until the node serves, as a broker or as a controller only.
    pub fn wait_until_started(&self) {
        wait_until("the node to start", || {
            assert!(!self.process.log_reader.is_finished(), "the node exited");
            let log = self.log();
            log.contains(LISTENING) || log.contains("serving as a controller only")
        });
    }

    /// This run's log.
    pub fn log(&self) -> String {
        self.process.log()
    }

    /// Sends SIGTERM, which must end in exit status 0.
    pub fn terminate(&mut self) {
        self.signal(Signal::TERM);
        self.wait_for_clean_exit();
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.process.child), signal).unwrap();
    }

    /// Returns once every thread has stopped. SIGCONT resumes them.
    pub fn pause(&self) {
        self.signal(Signal::STOP);
        waitpid(
            Some(Pid::from_child(&self.process.child)),
            WaitOptions::UNTRACED,
        )
        .unwrap();
    }

    pub fn wait_for_exit(&mut self) -> ExitStatus {
        self.process.wait()
    }

    pub fn wait_for_clean_exit(&mut self) {
        assert_eq!(self.process.wait().code(), Some(0));
    }

    pub fn kill(&mut self) {
        self.process.child.kill().unwrap();
        self.process.wait();
    }

    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn partition_folder(&self, topic: &str, partition: i32) -> PathBuf {
        self.folder().join(format!("{topic}-{partition}"))
    }

    /// How many lines of this run's log hold all of `words`.
    pub fn count_in_log(&self, words: &[&str]) -> usize {
        let log = self.process.log();
        log.lines()
            .filter(|line| words.iter().all(|word| line.contains(word)))
            .count()
    }

    #[track_caller]
    pub fn wait_for_log(&self, words: &[&str]) {
        wait_until(&format!("a log line with {words:?}"), || {
            self.count_in_log(words) > 0
        });
    }

    pub fn proc_folder(&self) -> PathBuf {
        format!("/proc/{}", self.process.child.id()).into()
    }

    /// The most memory that the process has had resident.
    pub fn peak_memory_bytes(&self) -> u64 {
        let status = std::fs::read_to_string(self.proc_folder().join("status")).unwrap();
        let (_, rest) = status.split_once("VmHWM:").unwrap();
        rest.split_whitespace()
            .next()
            .unwrap()
            .parse::<u64>()
            .unwrap()
            * 1024
    }
}
