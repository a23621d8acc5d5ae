//! Stops one thread of a test's own broker, as a debugger would, while the others run.

#![allow(unsafe_code)]

use std::ptr::null_mut;
use std::{fs, io};

use crate::broker::Broker;

/// The thread goes on when this is dropped, which must be on the thread that made it.
pub struct Frozen(libc::pid_t);

impl Frozen {
    /// The oldest with this name: the threads of its pool have the same.
    pub fn thread(broker: &Broker, name: &str) -> Frozen {
        let mut tasks = fs::read_dir(broker.proc_folder().join("task"))
            .unwrap()
            .flatten();
        let is_named = |task: &fs::DirEntry| {
            fs::read_to_string(task.path().join("comm")).is_ok_and(|found| found.trim() == name)
        };
        let task = tasks.find(is_named).expect("a thread of that name");
        let id: libc::pid_t = task.file_name().to_str().unwrap().parse().unwrap();
        // SAFETY: none of these calls is given any memory.
        let is_stopped = unsafe {
            libc::ptrace(libc::PTRACE_SEIZE, id, 0usize, 0usize) == 0
                && libc::ptrace(libc::PTRACE_INTERRUPT, id, 0usize, 0usize) == 0
                && libc::waitpid(id, null_mut(), libc::__WALL) == id
        };
        assert!(is_stopped, "ptrace: {}", io::Error::last_os_error());
        Frozen(id)
    }
}

impl Drop for Frozen {
    fn drop(&mut self) {
        // SAFETY: it is given no memory.
        unsafe { libc::ptrace(libc::PTRACE_DETACH, self.0, 0usize, 0usize) };
    }
}
