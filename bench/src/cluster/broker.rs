//! A Penstock broker that the lab starts, on a free loopback port and in a folder of its own.
//!
//! Dropping it ends the process and removes the folder. If the lab is killed outright, the kernel
//! kills the broker too, and only the folder is left.

use std::collections::VecDeque;
use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use crate::error::{During, Error};
use crate::sys;

const KEPT_LOG_LINES: usize = 20;
const POLL: Duration = Duration::from_millis(10);

/// These make a lone node of any configuration, so that it joins nobody's cluster.
const ISOLATION: [(&str, &str); 8] = [
    ("process.roles", "broker,controller"),
    ("listeners", "PLAINTEXT://127.0.0.1:0"),
    ("advertised.listeners", ""),
    ("listener.security.protocol.map", "PLAINTEXT:PLAINTEXT"),
    ("inter.broker.listener.name", "PLAINTEXT"),
    ("controller.listener.names", ""),
    ("controller.quorum.voters", ""),
    ("controller.quorum.bootstrap.servers", ""),
];

/// The first is set to the fresh folder, and outranks the second.
const FOLDER_KEYS: [&str; 2] = ["log.dirs", "log.dir"];

/// How the lab starts a broker of its own.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Launch {
    /// The `penstock` executable.
    pub program: PathBuf,
    /// An existing folder, in which the broker gets a temporary one.
    pub dir: PathBuf,
    /// A `server.properties` file. Its listeners, quorum and folders are overridden.
    pub config: Option<PathBuf>,
    /// Broker settings that take precedence over the file.
    pub overrides: Vec<(String, String)>,
}

impl Launch {
    /// A broker with default settings.
    pub fn new(program: PathBuf, dir: PathBuf) -> Launch {
        Launch {
            program,
            dir,
            config: None,
            overrides: Vec::new(),
        }
    }

    pub(crate) fn validate(&self) -> Result<(), Error> {
        if let Some(config) = &self.config {
            std::fs::File::open(config).during(format_args!("read {}", config.display()))?;
        }
        // The broker would read such a name as another folder's, and write there.
        if self.dir.to_str().is_none_or(|dir| dir.contains(',')) {
            return Err(Error::Options(format!(
                "--dir {} cannot go in log.dirs, which takes UTF-8 names without commas",
                self.dir.display()
            )));
        }
        let mut reserved = ISOLATION.iter().map(|(key, _)| *key).chain(FOLDER_KEYS);
        match reserved.find(|reserved| self.overrides.iter().any(|(key, _)| key == reserved)) {
            Some(key) => Err(Error::Options(format!(
                "--override cannot set {key}: the lab's broker runs alone on 127.0.0.1, under \
                 --dir. Start any other broker yourself and use --bootstrap"
            ))),
            None => Ok(()),
        }
    }

    fn command(&self, data: &Path) -> Command {
        let mut command = Command::new(&self.program);
        command.arg("serve");
        if let Some(config) = &self.config {
            command.arg("--config").arg(config);
        }
        let chosen = self.overrides.iter().map(|(key, value)| (&**key, &**value));
        for (key, value) in chosen.chain(ISOLATION) {
            command.arg("--override").arg(format!("{key}={value}"));
        }
        let folder = format!("{}={}", FOLDER_KEYS[0], data.display());
        command.arg("--override").arg(folder);
        command.stdin(Stdio::null()).stdout(Stdio::null());
        // In a group of its own the broker misses Ctrl-C, so the lab can stop things in order.
        command.stderr(Stdio::piped()).process_group(0);
        sys::die_with_this_thread(&mut command);
        command
    }
}

pub(crate) struct OwnBroker {
    pub(crate) address: String,
    pub(crate) io_backend: Option<String>,
    /// What the broker warned of while it started.
    pub(crate) warnings: Vec<String>,
    child: Child,
    /// Yields the last lines of the log once the process has ended.
    log: Option<JoinHandle<VecDeque<String>>>,
    _data: TempDir,
}

impl OwnBroker {
    pub(crate) fn start(
        launch: &Launch,
        timeout: Duration,
        stop: &AtomicBool,
    ) -> Result<OwnBroker, Error> {
        let data = tempfile::Builder::new()
            .prefix("penstock-bench-")
            .tempdir_in(&launch.dir)
            .during(format_args!("make a folder in {}", launch.dir.display()))?;
        let mut child = (launch.command(data.path()).spawn())
            .during(format_args!("start {}", launch.program.display()))?;
        let stderr = BufReader::new(child.stderr.take().expect("stderr is piped"));
        let (sender, lines) = mpsc::channel();
        let log = thread::spawn(move || {
            let mut kept = VecDeque::new();
            for line in stderr.split(b'\n').map_while(Result::ok) {
                let line = String::from_utf8_lossy(&line).into_owned();
                // Nobody listens after start-up, but the pipe must not fill.
                let _ = sender.send(line.clone());
                if kept.len() == KEPT_LOG_LINES {
                    kept.pop_front();
                }
                kept.push_back(line);
            }
            kept
        });
        let mut broker = OwnBroker {
            address: String::new(),
            io_backend: None,
            warnings: Vec::new(),
            child,
            log: Some(log),
            _data: data,
        };
        match broker.await_listening(&lines, Instant::now() + timeout, stop) {
            Ok(()) => Ok(broker),
            Err(error) => Err(broker.explain(error)),
        }
    }

    fn await_listening(
        &mut self,
        lines: &Receiver<String>,
        deadline: Instant,
        stop: &AtomicBool,
    ) -> Result<(), Error> {
        let word_after = |line: &str, marker| {
            let in_word = |c: char| c.is_ascii_alphanumeric() || "_.:".contains(c);
            let word = line.split_once(marker)?.1.split(|c| !in_word(c)).next()?;
            Some(word.trim_end_matches(['.', ':']).to_owned())
        };
        while Instant::now() < deadline {
            if stop.load(Ordering::Relaxed) {
                return Err(Error::Interrupted);
            }
            let line = match lines.recv_timeout(POLL) {
                Ok(line) => line,
                Err(RecvTimeoutError::Timeout) => continue,
                Err(RecvTimeoutError::Disconnected) => break,
            };
            if let Some((_, warning)) = line.split_once("WARN ") {
                self.warnings.push(format!("broker: {}", warning.trim()));
            }
            if let Some(backend) = word_after(&line, "I/O back end: ") {
                self.io_backend = Some(backend);
            }
            if let Some(address) = word_after(&line, "listening on PLAINTEXT://") {
                self.address = address;
                return Ok(());
            }
        }
        Err(Error::Broker("the broker did not start".to_owned()))
    }

    pub(crate) fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Adds the broker's last words to `error`, if it has died.
    pub(crate) fn explain(&mut self, error: Error) -> Error {
        if matches!(error, Error::Interrupted) {
            return error;
        }
        // A dying process closes its sockets a moment before it can be waited for.
        let Some(status) = self.wait(Duration::from_millis(500)) else {
            return error;
        };
        let log = self.log.take().and_then(|log| log.join().ok());
        let mut message = format!("{error}; it ended with {status}");
        for line in log.into_iter().flatten() {
            message.push_str("\n  ");
            message.push_str(&line);
        }
        Error::Broker(message)
    }

    fn wait(&mut self, patience: Duration) -> Option<ExitStatus> {
        let deadline = Instant::now() + patience;
        loop {
            let status = self.child.try_wait().ok().flatten();
            if status.is_some() || Instant::now() >= deadline {
                return status;
            }
            thread::sleep(POLL);
        }
    }
}

impl Drop for OwnBroker {
    fn drop(&mut self) {
        // The id of a child that has been waited for may already be another process's.
        if self.wait(Duration::ZERO).is_none() {
            let _ = kill_process(Pid::from_child(&self.child), Signal::TERM);
        }
        // Its data is about to be removed, so a long final sync is not worth waiting for.
        if self.wait(Duration::from_secs(2)).is_none() {
            let _ = self.child.kill();
            let _ = self.child.wait();
        }
    }
}
