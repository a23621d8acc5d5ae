//! One run of a broker: its process and its log.

use std::collections::VecDeque;
use std::io::{self, BufRead, BufReader};
use std::process::{Command, ExitStatus, Stdio};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{self, JoinHandle};

use crate::error::{During, Error};
use crate::process::Process;

/// A broker's process, with what it has written to either of its outputs.
#[derive(Debug)]
pub struct Node {
    /// For signals. Dropping the node kills it.
    pub process: Process,
    lines: Arc<Mutex<VecDeque<String>>>,
    reader: JoinHandle<()>,
}

impl Node {
    /// Starts `command`, and keeps the last `kept_lines` lines of its log.
    ///
    /// `on_line` is shown every line. It must be quick, since a full pipe would stall the node.
    pub fn spawn(
        mut command: Command,
        kept_lines: usize,
        mut on_line: impl FnMut(&str) + Send + 'static,
    ) -> Result<Node, Error> {
        let (output, stdout) = io::pipe().during("make a pipe")?;
        let stderr = stdout.try_clone().during("make a pipe")?;
        let process = Process::spawn(command.stdin(Stdio::null()).stdout(stdout).stderr(stderr))?;
        let lines = Arc::<Mutex<VecDeque<String>>>::default();
        let kept = Arc::clone(&lines);
        let reader = thread::spawn(move || {
            for line in BufReader::new(output).split(b'\n').map_while(Result::ok) {
                let line = String::from_utf8_lossy(&line) + "\n";
                on_line(line.trim_end_matches('\n'));
                let mut kept = kept.lock().unwrap_or_else(PoisonError::into_inner);
                kept.push_back(line.into_owned());
                if kept.len() > kept_lines {
                    kept.pop_front();
                }
            }
        });
        Ok(Node {
            process,
            lines,
            reader,
        })
    }

    /// The lines that are kept, each with its line feed.
    pub fn log(&self) -> String {
        let lines = self.lines.lock().unwrap_or_else(PoisonError::into_inner);
        lines.iter().map(String::as_str).collect()
    }

    /// Whether the process has closed its outputs, and the last line has been read.
    pub fn is_log_complete(&self) -> bool {
        self.reader.is_finished()
    }

    /// How it ended. `None` until it has, and its log is complete.
    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        self.process.status().filter(|_| self.is_log_complete())
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;
    use crate::testing::eventually;

    #[test]
    fn every_line_of_both_outputs_is_shown_and_the_last_are_kept() {
        let mut command = Command::new("sh");
        command.args(["-c", "echo one; echo two >&2; printf three; exit 7"]);
        let (sender, shown) = mpsc::channel();
        let on_line = move |line: &str| sender.send(line.to_owned()).unwrap();
        let mut node = Node::spawn(command, 2, on_line).unwrap();
        assert_eq!(
            eventually("the exit", || node.exit_status()).code(),
            Some(7)
        );
        assert_eq!(node.log(), "two\nthree\n");
        assert_eq!(Vec::from_iter(shown), ["one", "two", "three"]);
    }
}
