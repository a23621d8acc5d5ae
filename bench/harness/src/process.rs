//! A child process that never outlives its owner.

use std::os::unix::process::CommandExt;
use std::process::{Child, ChildStderr, ChildStdin, ChildStdout, Command, ExitStatus};

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};

use crate::error::{During, Error};
use crate::sys;

/// A child that is killed when this is dropped. The kernel also kills it when the thread that
/// started it ends, so none is left by a parent that is killed outright.
#[derive(Debug)]
pub struct Process {
    /// Its input, if that is piped.
    pub stdin: Option<ChildStdin>,
    /// Its output, if that is piped.
    pub stdout: Option<ChildStdout>,
    /// Its standard error, if that is piped.
    pub stderr: Option<ChildStderr>,
    child: Child,
    /// Set once the child has been waited for, after which its id may be another process's.
    status: Option<ExitStatus>,
}

impl Process {
    /// Starts `command` in a process group of its own. There it misses Ctrl-C, so that its parent
    /// can stop things in order.
    pub fn spawn(command: &mut Command) -> Result<Process, Error> {
        sys::die_with_this_thread(command.process_group(0));
        let spawned = command.spawn();
        let mut child =
            spawned.during(format_args!("start {}", command.get_program().display()))?;
        Ok(Process {
            stdin: child.stdin.take(),
            stdout: child.stdout.take(),
            stderr: child.stderr.take(),
            child,
            status: None,
        })
    }

    /// Its process id.
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// `None` while it runs.
    pub fn status(&mut self) -> Option<ExitStatus> {
        self.status = self.child.try_wait().ok().flatten();
        self.status
    }

    /// Whether the signal was sent, which it isn't once the process is known to have ended.
    pub fn signal(&self, signal: Signal) -> bool {
        self.status.is_none() && kill_process(Pid::from_child(&self.child), signal).is_ok()
    }

    /// Returns once every thread has stopped, or with `false` if it has ended. SIGCONT resumes it.
    pub fn pause(&self) -> bool {
        let child = WaitId::Pid(Pid::from_child(&self.child));
        // With NOWAIT, an exit is left for `status` to collect.
        let events = WaitIdOptions::STOPPED | WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
        self.signal(Signal::STOP)
            && matches!(waitid(child, events), Ok(Some(event)) if event.stopped())
    }

    /// Asks it to stop, even if it has been paused.
    pub fn terminate(&self) {
        self.signal(Signal::TERM);
        self.signal(Signal::CONT);
    }

    /// Returns once it has ended.
    pub fn kill(&mut self) {
        self.signal(Signal::KILL);
        self.status = self.child.wait().ok();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::process::ExitStatusExt;
    use std::thread;

    use super::*;
    use crate::testing::{eventually, is_running};

    fn sleeper() -> Process {
        Process::spawn(Command::new("sleep").arg("600")).unwrap()
    }

    fn fatal_signal(process: &mut Process) -> Option<i32> {
        eventually("the process to end", || process.status()).signal()
    }

    #[test]
    fn a_paused_process_can_be_terminated_and_then_gets_no_signal() {
        let mut process = sleeper();
        assert!(process.pause());
        process.terminate();
        assert_eq!(fatal_signal(&mut process), Some(Signal::TERM.as_raw()));
        assert!(!process.signal(Signal::KILL) && !process.pause());
    }

    #[test]
    fn a_process_ends_with_its_owner_and_with_its_thread() {
        let dropped = sleeper().id();
        assert!(!is_running(dropped as i32));
        let mut orphan = thread::spawn(sleeper).join().unwrap();
        assert_eq!(fatal_signal(&mut orphan), Some(Signal::KILL.as_raw()));
    }
}
