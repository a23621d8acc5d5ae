//! Writes replies to the socket, which never blocks: bytes by `sendmsg`, records by `sendfile`.
//! Under TLS, or where empty batches are left out between them, records are read through the ring
//! and sent as bytes.
//!
//! `sendfile` would wait for the disk if a page weren't cached. So each chunk is probed first,
//! and a cold one is read through the ring, which caches it without holding up the shard.

use std::io::{self, IoSlice, IoSliceMut};
use std::ops::Range;
use std::rc::Rc;

use bytes::Bytes;
use compio::driver::op::{Interest, PollOnce};
use penstock_engine::Slice;
use penstock_engine::disk::{CompioDisk, CompioFile, Disk};
use rustix::io::{Errno, ReadWriteFlags, preadv2};
use rustix::net::{SendAncillaryBuffer, SendFlags, sendmsg, sockopt};

use super::state::TcpConnection;
use penstock_node::connection::Closing;
use penstock_node::connection::{Part, Reply};

/// How much is probed and sent before other tasks get a turn. A produce needs several turns, so
/// this sets what a consumer with a backlog adds to its latency.
const CHUNK_BYTES: u64 = 256 << 10;
/// The kernel reads ahead and evicts in runs of pages, so a sample this far apart finds the gaps.
const PROBE_STRIDE_BYTES: usize = 64 << 10;
/// The most buffers that the kernel takes in one `sendmsg`.
const MAX_BUFFERS: usize = 1024;
/// A stalled reply with less than this in memory isn't counted against the budget.
const UNCOUNTED_BYTES: usize = 64 << 10;

impl TcpConnection {
    /// Sends replies as they become ready, until the connection ends.
    pub async fn send_replies(self: &Rc<Self>, disk: &CompioDisk) {
        let mut ready = Vec::new();
        let mut buffers = Vec::new();
        loop {
            self.replies.next(&mut ready).await;
            let sent = if ready.is_empty() {
                Err(Closing::Gone)
            } else {
                self.send(&mut ready, &mut buffers, disk).await
            };
            if let Err(cause) = sent {
                return self.abort(cause);
            }
            self.active_at.set(std::time::Instant::now());
        }
    }

    /// Sends replies in order. Consecutive bytes gather in `buffers`, and go in one call.
    async fn send(
        self: &Rc<Self>,
        ready: &mut Vec<Reply<CompioFile>>,
        buffers: &mut Vec<Bytes>,
        disk: &CompioDisk,
    ) -> Result<(), Closing> {
        self.sending_bytes
            .set(ready.iter().map(Reply::memory_bytes).sum());
        for reply in ready.drain(..) {
            match reply {
                Reply::None => {}
                Reply::Bytes(bytes) => buffers.push(bytes),
                Reply::Parts(parts) if parts.iter().all(|part| matches!(part, Part::Bytes(_))) => {
                    buffers.extend(parts.into_iter().filter_map(Part::into_bytes));
                }
                Reply::Parts(parts) => Box::pin(self.send_parts(parts, buffers, disk)).await?,
                Reply::Close(cause) => return self.send_bytes(buffers).await.and(Err(cause)),
            }
        }
        self.send_bytes(buffers).await
    }

    async fn send_parts(
        self: &Rc<Self>,
        parts: Vec<Part<CompioFile>>,
        buffers: &mut Vec<Bytes>,
        disk: &CompioDisk,
    ) -> Result<(), Closing> {
        // Without the cork, each part would end a packet.
        let _ = sockopt::set_tcp_cork(&self.socket, true);
        for part in parts {
            match part {
                Part::Bytes(bytes) => buffers.push(bytes),
                Part::Stored(slice) if self.uses_tls() => {
                    let whole = slice.position..slice.position + u64::from(slice.length);
                    self.copy_stored(&slice.file, &[whole], buffers, disk)
                        .await?
                }
                Part::Pieces(pieces) => {
                    let file = &pieces.file;
                    let ranges = &pieces.ranges;
                    self.copy_stored(file, ranges, buffers, disk).await?
                }
                Part::Stored(slice) => {
                    self.send_bytes(buffers).await?;
                    self.send_stored(&slice, disk).await?;
                }
            }
        }
        self.send_bytes(buffers).await?;
        let _ = sockopt::set_tcp_cork(&self.socket, false);
        Ok(())
    }

    async fn send_bytes(self: &Rc<Self>, buffers: &mut Vec<Bytes>) -> Result<(), Closing> {
        let mut slices: Vec<IoSlice<'_>> =
            buffers.iter().map(|bytes| IoSlice::new(bytes)).collect();
        let mut rest = &mut slices[..];
        // This drops empty buffers from the front, so that no call is made for nothing.
        IoSlice::advance_slices(&mut rest, 0);
        if self.uses_tls() {
            Box::pin(self.send_tls(std::mem::take(&mut rest))).await?;
        }
        while !rest.is_empty() {
            match sendmsg(
                &self.socket,
                &rest[..rest.len().min(MAX_BUFFERS)],
                &mut SendAncillaryBuffer::default(),
                SendFlags::NOSIGNAL,
            ) {
                Ok(sent) => IoSlice::advance_slices(&mut rest, sent),
                Err(Errno::AGAIN | Errno::INTR) => self.writable().await,
                Err(_) => return Err(Closing::Gone),
            }
        }
        buffers.clear();
        Ok(())
    }

    /// Sends what is in `buffers`, and then these ranges of a file by way of memory. One read serves
    /// all the ranges within a chunk.
    async fn copy_stored(
        self: &Rc<Self>,
        file: &CompioFile,
        mut ranges: &[Range<u64>],
        buffers: &mut Vec<Bytes>,
        disk: &CompioDisk,
    ) -> Result<(), Closing> {
        let mut position = 0;
        while let (Some(first), Some(last)) = (ranges.first(), ranges.last()) {
            let start = first.start.max(position);
            let length = (last.end - start).min(CHUNK_BYTES) as usize;
            let read = disk.read(file, start, length).await;
            let bytes = read.map_err(Closing::Segment)?;
            if bytes.is_empty() {
                return Err(Closing::Segment(io::ErrorKind::UnexpectedEof.into()));
            }
            position = start + bytes.len() as u64;
            let within = |at: u64| (at.clamp(start, position) - start) as usize;
            let begun = ranges.iter().take_while(|it| it.start < position);
            buffers.extend(begun.map(|it| bytes.slice(within(it.start)..within(it.end))));
            ranges = &ranges[ranges.partition_point(|it| it.end <= position)..];
            // While the client doesn't read, TLS has the chunk in memory twice: as plaintext and as
            // ciphertext.
            let others = self.sending_bytes.get();
            self.sending_bytes.set(others + 2 * bytes.len());
            self.send_bytes(buffers).await?;
            self.sending_bytes.set(others);
        }
        Ok(())
    }

    /// Sends a range of a segment file by `sendfile`, a chunk at a time.
    async fn send_stored(
        self: &Rc<Self>,
        slice: &Slice<CompioFile>,
        disk: &CompioDisk,
    ) -> Result<(), Closing> {
        let mut position = slice.position;
        let end = slice.position + u64::from(slice.length);
        while position < end {
            let length = (end - position).min(CHUNK_BYTES) as usize;
            if !is_cached(&slice.file, position, length) {
                disk.read(&slice.file, position, length)
                    .await
                    .map_err(Closing::Segment)?;
            }
            match rustix::fs::sendfile(&self.socket, &slice.file, Some(&mut position), length) {
                Ok(0) => return Err(Closing::Segment(io::ErrorKind::UnexpectedEof.into())),
                Ok(sent) if sent == length => {
                    self.bytes_since_yield.update(|bytes| bytes + sent as u64);
                    if self.bytes_since_yield.get() >= CHUNK_BYTES {
                        // Waiting on the socket is the cheapest way to yield to the shard's I/O.
                        self.writable().await;
                    }
                }
                Ok(_) | Err(Errno::AGAIN | Errno::INTR) => self.writable().await,
                Err(Errno::PIPE | Errno::CONNRESET | Errno::TIMEDOUT) => return Err(Closing::Gone),
                Err(other) => return Err(Closing::Segment(other.into())),
            }
        }
        Ok(())
    }

    /// Waits for room in the socket. An error shows in the send that follows.
    pub(super) async fn writable(self: &Rc<Self>) {
        self.active_at.set(std::time::Instant::now());
        self.bytes_since_yield.set(0);
        self.replies.stall();
        let is_counted = self.sending_bytes.get() > UNCOUNTED_BYTES;
        if is_counted {
            self.budget
                .stall(Rc::<Self>::clone(self), self.sending_bytes.get());
        }
        let _ =
            compio::runtime::submit(PollOnce::new(self.socket.clone(), Interest::Writable)).await;
        if is_counted {
            self.budget.resume(&**self);
        }
    }
}

/// Whether a chunk can be read without waiting. False where the file system can't say.
fn is_cached(file: &CompioFile, position: u64, length: usize) -> bool {
    let mut probes = (0..length).step_by(PROBE_STRIDE_BYTES).chain([length - 1]);
    probes.all(|at| {
        let mut byte = [0];
        let buffers = &mut [IoSliceMut::new(&mut byte)];
        preadv2(file, buffers, position + at as u64, ReadWriteFlags::NOWAIT).is_ok()
    })
}
