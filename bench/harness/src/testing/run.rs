//! A command that runs in a folder of its own, so that a test can see what it leaves behind.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::time::Duration;

use rustix::process::Signal;
use tempfile::TempDir;

use super::conditions::WAIT;
use crate::process::Process;
use crate::wait::Wait;

const WORKING_FOLDER: &str = "cwd";

/// A command does many things in a row, so it gets longer than one condition does.
const WAIT_FOR_END: Wait = Wait {
    patience: Duration::from_secs(300),
    ..WAIT
};

/// A running command. Its outputs go to `../stdout` and `../stderr`, and show if the test fails.
pub struct Run {
    // The process ends before its folder goes.
    process: Process,
    home: TempDir,
}

impl Run {
    /// Starts `command` in a new, empty folder.
    pub fn start(command: &mut Command) -> Run {
        let home = TempDir::new().unwrap();
        let file = |name| File::create(home.path().join(name)).unwrap();
        let working_folder = home.path().join(WORKING_FOLDER);
        fs::create_dir(&working_folder).unwrap();
        command.current_dir(working_folder);
        command.stdout(file("stdout")).stderr(file("stderr"));
        let process = Process::spawn(command).unwrap();
        Run { process, home }
    }

    /// Its process id.
    pub fn id(&self) -> u32 {
        self.process.id()
    }

    /// The folder that the command knows as `..`.
    pub fn home(&self) -> &Path {
        self.home.path()
    }

    /// The text of a file in [`Run::home`], which is empty if there is no such file.
    pub fn output(&self, name: &str) -> String {
        fs::read_to_string(self.home().join(name)).unwrap_or_default()
    }

    /// What is in the folder that it runs in.
    pub fn litter(&self) -> Vec<PathBuf> {
        let entries = fs::read_dir(self.home().join(WORKING_FOLDER)).unwrap();
        entries.map(|entry| entry.unwrap().path()).collect()
    }

    /// Sends it a signal.
    #[track_caller]
    pub fn signal(&self, signal: Signal) {
        assert!(self.process.signal(signal), "the command has ended");
    }

    /// Waits for it to end.
    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        let status = WAIT_FOR_END.retry(|| self.process.status().ok_or(()));
        status.expect("gave up waiting for the command to end")
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        println!("{}{}", self.output("stdout"), self.output("stderr"));
    }
}
