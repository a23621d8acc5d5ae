//! The lab's two uses of `unsafe`.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::process::Command;

use bytes::BytesMut;
use rustix::process::{Signal, getpid, getppid, set_parent_process_death_signal};

/// Reads into the spare capacity of `buffer`, which saves zeroing every byte that is consumed.
pub(crate) fn read_into(source: impl AsFd, buffer: &mut BytesMut) -> io::Result<usize> {
    let (filled, _) = rustix::io::read(source, buffer.spare_capacity_mut())?;
    let count = filled.len();
    // SAFETY: the kernel has just initialised the first `count` bytes of the spare capacity.
    unsafe { buffer.set_len(buffer.len() + count) };
    Ok(count)
}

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
