//! The harness's uses of `unsafe`: what a child does between fork and exec.
#![allow(unsafe_code)]

use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::process::{Signal, getpid, getppid, set_parent_process_death_signal};
use rustix::thread::{CpuSet, sched_setaffinity};

/// Has the kernel kill the child when the thread that spawns it ends, even by SIGKILL.
pub(crate) fn die_with_this_thread(command: &mut Command) {
    let parent = getpid();
    let arrange = move || {
        set_parent_process_death_signal(Some(Signal::KILL))?;
        // A parent that died before the line above sends no signal.
        if getppid() != Some(parent) {
            return Err(rustix::io::Errno::SRCH.into());
        }
        Ok(())
    };
    // SAFETY: between fork and exec the closure makes two system calls, and neither allocates
    // nor takes a lock.
    unsafe { command.pre_exec(arrange) };
}

/// Confines the child, and every thread that it starts, to `cpus`.
pub(crate) fn confine(command: &mut Command, cpus: CpuSet) {
    // SAFETY: between fork and exec the closure makes one system call, and neither allocates nor
    // takes a lock.
    unsafe { command.pre_exec(move || Ok(sched_setaffinity(None, &cpus)?)) };
}
