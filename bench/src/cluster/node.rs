//! One broker process and its log.
//!
//! Dropping it kills the process. So does the kernel, if the thread that started it ends.

use std::collections::VecDeque;
use std::io::{self, BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::process::{Child, ChildStderr, Command, ExitStatus, Stdio};
use std::sync::mpsc::SyncSender;
use std::thread::{self, JoinHandle};

use rustix::process::{Pid, Signal, kill_process};

use crate::sys;

const KEPT_LOG_LINES: usize = 20;

/// A warning or an error from a node's log, with the node's id.
pub(super) type Warning = (usize, String);

#[derive(Debug)]
pub(super) struct Node {
    id: usize,
    child: Child,
    /// Yields the last lines of the log once the process has ended.
    log: Option<JoinHandle<VecDeque<String>>>,
}

impl Node {
    pub(super) fn spawn(
        id: usize,
        mut command: Command,
        warnings: SyncSender<Warning>,
    ) -> io::Result<Node> {
        command.stdin(Stdio::null()).stdout(Stdio::null());
        // In a group of its own the node misses Ctrl-C, so its parent can stop things in order.
        command.stderr(Stdio::piped()).process_group(0);
        sys::die_with_this_thread(&mut command);
        let mut child = command.spawn()?;
        let stderr = child.stderr.take().expect("stderr is piped");
        let log = Some(thread::spawn(move || read(id, stderr, &warnings)));
        Ok(Node { id, child, log })
    }

    pub(super) fn pid(&self) -> u32 {
        self.child.id()
    }

    /// `None` while it runs.
    pub(super) fn status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().ok().flatten()
    }

    /// Asks it to stop, even if it has been paused.
    pub(super) fn terminate(&mut self) {
        self.signal(Signal::TERM);
        self.signal(Signal::CONT);
    }

    /// Does nothing once it has ended.
    pub(super) fn signal(&mut self, signal: Signal) {
        // The id of a child that has been waited for may already be another process's.
        if self.status().is_none() {
            let _ = kill_process(Pid::from_child(&self.child), signal);
        }
    }

    pub(super) fn kill(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }

    /// How it ended and what it last said. Gives this once, and only after the end.
    pub(super) fn obituary(&mut self) -> Option<String> {
        let status = self.status()?;
        let mut text = format!("node {} ended with {status}", self.id);
        for line in self.log.take()?.join().unwrap_or_default() {
            text.push_str("\n  ");
            text.push_str(&line);
        }
        Some(text)
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        self.kill();
    }
}

/// Never waits for anything but the log, or a full pipe would stall the node.
fn read(id: usize, log: ChildStderr, warnings: &SyncSender<Warning>) -> VecDeque<String> {
    let mut kept = VecDeque::new();
    for line in BufReader::new(log).split(b'\n').map_while(Result::ok) {
        let line = String::from_utf8_lossy(&line).into_owned();
        let after_time = line.split_once(' ').map_or("", |(_, rest)| rest.trim());
        let (level, text) = after_time.split_once(' ').unwrap_or_default();
        if matches!(level, "WARN" | "ERROR") {
            let _ = warnings.try_send((id, text.to_owned()));
        }
        if kept.len() == KEPT_LOG_LINES {
            kept.pop_front();
        }
        kept.push_back(line);
    }
    kept
}
