//! A sleep that Ctrl-C cuts short.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use crate::error::Error;

pub(super) fn pause(time: Duration, stop: &AtomicBool) -> Result<(), Error> {
    let end = Instant::now() + time;
    while !stop.load(Relaxed) {
        match end.checked_duration_since(Instant::now()) {
            Some(left) => thread::sleep(left.min(Duration::from_millis(100))),
            None => return Ok(()),
        }
    }
    Err(Error::Interrupted)
}
