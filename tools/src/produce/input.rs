//! Cuts standard input into lines without ever waiting long, so that what has been read can be
//! sent while the writer pauses, and Ctrl-C is noticed.

use std::io;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;

use crate::error::{Error, Result};

const READ_BYTES: usize = 64 * 1024;
/// More than a broker takes in one request by default.
const MAX_LINE_BYTES: usize = 128 * 1024 * 1024;

pub enum Next {
    Line(Bytes),
    /// There is no whole line yet.
    Pause,
    End,
}

pub struct Input {
    /// Otherwise all of the input is one line.
    splits: bool,
    buffer: BytesMut,
    /// This much of the buffer has no line end.
    searched: usize,
    has_ended: bool,
}

impl Input {
    pub fn new(splits: bool) -> Input {
        Input {
            splits,
            buffer: BytesMut::new(),
            searched: 0,
            has_ended: false,
        }
    }

    /// The next line, without its LF or CRLF, if it comes within `wait`.
    pub fn next(&mut self, wait: Duration) -> Result<Next> {
        while !self.has_ended {
            if let Some(line) = self.split_line() {
                return Ok(Next::Line(line));
            }
            if self.buffer.len() > MAX_LINE_BYTES {
                return Err(Error::new("it is longer than 128 MiB"));
            }
            match self.read(wait) {
                Ok(0) => {
                    self.has_ended = true;
                    if !self.splits || !self.buffer.is_empty() {
                        return Ok(Next::Line(self.buffer.split().freeze()));
                    }
                }
                Ok(_) => {}
                Err(Errno::AGAIN | Errno::INTR) => return Ok(Next::Pause),
                Err(cause) => return Err(Error::new(cause).context("cannot read the input")),
            }
        }
        Ok(Next::End)
    }

    fn split_line(&mut self) -> Option<Bytes> {
        let unsearched = self.splits.then(|| &self.buffer[self.searched..])?;
        let Some(at) = unsearched.iter().position(|&byte| byte == b'\n') else {
            self.searched = self.buffer.len();
            return None;
        };
        let mut line = self
            .buffer
            .split_to(std::mem::take(&mut self.searched) + at + 1);
        line.truncate(line.len() - if line.ends_with(b"\r\n") { 2 } else { 1 });
        Some(line.freeze())
    }

    fn read(&mut self, wait: Duration) -> rustix::io::Result<usize> {
        let (stdin, wait) = (io::stdin(), Timespec::try_from(wait).ok());
        if poll(&mut [PollFd::new(&stdin, PollFlags::IN)], wait.as_ref())? == 0 {
            return Err(Errno::AGAIN);
        }
        let mut chunk = [0; READ_BYTES];
        let length = rustix::io::read(&stdin, &mut chunk)?;
        self.buffer.extend_from_slice(&chunk[..length]);
        Ok(length)
    }
}
