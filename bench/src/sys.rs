//! The lab's uses of `unsafe`.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::AsFd;
use std::time::Duration;

use bytes::BytesMut;

/// Reads into the spare capacity of `buffer`, which saves zeroing every byte that is consumed.
pub(crate) fn read_into(source: impl AsFd, buffer: &mut BytesMut) -> io::Result<usize> {
    let (filled, _) = rustix::io::read(source, buffer.spare_capacity_mut())?;
    let count = filled.len();
    // SAFETY: the kernel has just initialised the first `count` bytes of the spare capacity.
    unsafe { buffer.set_len(buffer.len() + count) };
    Ok(count)
}

/// Reads a process's CPU clock, which is far finer than the ticks in `/proc`.
pub(crate) fn process_cpu_time(pid: u32) -> io::Result<Duration> {
    const PID_MAX_LIMIT: u32 = 1 << 22;
    // A clock's id keeps only some of a larger number's bits, and 0 would mean this process.
    if !(1..=PID_MAX_LIMIT).contains(&pid) {
        return Err(rustix::io::Errno::SRCH.into());
    }
    let mut clock = 0;
    // SAFETY: the call writes only to `clock`, which outlives it.
    let code = unsafe { libc::clock_getcpuclockid(pid as libc::pid_t, &mut clock) };
    if code != 0 {
        return Err(io::Error::from_raw_os_error(code));
    }
    // SAFETY: a `timespec` is plain integers.
    let mut time: libc::timespec = unsafe { std::mem::zeroed() };
    // SAFETY: the call writes only to `time`, which outlives it.
    if unsafe { libc::clock_gettime(clock, &mut time) } != 0 {
        return Err(io::Error::last_os_error());
    }
    Ok(Duration::new(time.tv_sec as u64, time.tv_nsec as u32))
}
