//! Runs `penstock serve` as a child on a temporary folder and a free port, and keeps its log.
//!
//! The child outlives neither its [`Broker`] nor the thread that started it. Its log is printed
//! when a test fails. The log also tells when it serves, since a request would count in the
//! connections, metrics and logins that tests look at.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::thread;

pub use penstock_harness::testing::{PATIENCE, eventually, wait_until};
use penstock_harness::{Node, Port, penstock_command};
use rustix::process::Signal;
use tempfile::TempDir;

const LISTENING: &str = "listening on PLAINTEXT://127.0.0.1:";

/// One run of the binary.
pub struct Process {
    node: Node,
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
        let all = defaults.iter().chain(settings);
        let by_key = BTreeMap::from_iter(all.map(|setting| (setting.split('=').next(), setting)));
        let overrides = by_key.values().filter_map(|it| it.split_once('='));
        let program = Path::new(env!("CARGO_BIN_EXE_penstock"));
        let mut command = penstock_command(program, words, overrides);
        for (name, _) in std::env::vars_os() {
            if name.to_string_lossy().starts_with("PENSTOCK_") {
                command.env_remove(name);
            }
        }
        let node = Node::spawn(command, usize::MAX, |_| {}).unwrap();
        Process { node }
    }

    pub fn log(&self) -> String {
        self.node.log()
    }

    /// Waits for the process to end and for the last of its log.
    pub fn wait(&mut self) -> ExitStatus {
        eventually("the broker to exit", || self.node.exit_status())
    }

    pub fn wait_for_port(&self) -> u16 {
        eventually("the broker to listen", || {
            assert!(
                !self.node.is_log_complete(),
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
    /// Reserved, so that no other test takes it while this broker is down.
    port: Port,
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
        let port = Port::free().unwrap();
        let mut all = vec![format!("listeners=PLAINTEXT://{}", port.address())];
        all.extend(settings.iter().map(|setting| setting.to_string()));
        let broker = Broker::spawn_on(folder, port, all);
        assert_eq!(broker.process.wait_for_port(), broker.port.number());
        broker
    }

    /// Starts a node whose settings name `port`, and doesn't wait for it.
    pub fn spawn(port: Port, settings: Vec<String>) -> Broker {
        Broker::spawn_on(TempDir::new().unwrap(), port, settings)
    }

    fn spawn_on(folder: TempDir, port: Port, settings: Vec<String>) -> Broker {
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
        self.respawn(changes);
        assert_eq!(self.process.wait_for_port(), self.port.number());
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
            assert!(!self.process.node.is_log_complete(), "the node exited");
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
        assert!(
            self.process.node.process.signal(signal),
            "the node has ended"
        );
    }

    /// Returns once every thread has stopped. SIGCONT resumes them.
    pub fn pause(&self) {
        assert!(self.process.node.process.pause(), "the node has ended");
    }

    pub fn wait_for_exit(&mut self) -> ExitStatus {
        self.process.wait()
    }

    pub fn wait_for_clean_exit(&mut self) {
        assert_eq!(self.process.wait().code(), Some(0));
    }

    pub fn kill(&mut self) {
        self.process.node.process.kill();
        self.process.wait();
    }

    pub fn address(&self) -> String {
        self.port.address().to_string()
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
        format!("/proc/{}", self.process.node.process.id()).into()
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
