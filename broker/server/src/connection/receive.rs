//! Reads request frames from the socket.
//!
//! Small requests share a buffer, many to a read. A large one gets a buffer of its own as soon as
//! its size is known, and the kernel fills that directly. Frames are views of these buffers, which
//! go on to the disk as they are.

use std::rc::Rc;
use std::time::{Duration, Instant};

use bytes::{Buf, Bytes, BytesMut};
use compio::BufResult;
use compio::buf::{IntoInner, IoBuf};
use compio::driver::op::{BufResultExt, Interest, PollOnce, Recv, RecvFlags};
use futures_util::future::select;
use rustix::io::Errno;
use rustix::net::recv;

use super::state::TcpConnection;
use penstock_node::connection::Closing;
use penstock_node::connection::{Budget, Connection, MemoryPermit};

const PREFIX_BYTES: usize = 4;
/// The size of the shared buffer, and so of the largest request that counts as small.
const SHARED_BYTES: usize = 32 << 10;
/// With less room than this left in the shared buffer, the next request starts a new one.
const MIN_ROOM_BYTES: usize = 4 << 10;
/// A request larger than this gets its whole buffer only when this much of it has arrived, so that
/// a size prefix alone never makes the broker allocate more.
const FIRST_ALLOCATION_BYTES: usize = 4 << 20;
/// The most that one read takes, and so can overshoot the budget by.
const READ_BYTES: usize = 512 << 10;

/// The reading half of a connection.
pub struct Receiver<'a> {
    connection: &'a TcpConnection,
    buffer: BytesMut,
    /// Covers the bytes in `buffer`.
    permit: MemoryPermit,
    max_request_bytes: usize,
    timeout: Duration,
    /// Whether the last request was large, and so the next is likely to be.
    expects_large: bool,
}

impl<'a> Receiver<'a> {
    pub fn new(connection: &'a TcpConnection, max_request_bytes: usize, timeout: Duration) -> Self {
        let buffer = BytesMut::new();
        let permit = MemoryPermit::empty(connection.budget.clone());
        Receiver {
            connection,
            buffer,
            permit,
            max_request_bytes,
            timeout,
            expects_large: false,
        }
    }

    /// What has arrived beyond the last frame.
    pub fn unread(&self) -> &[u8] {
        &self.buffer
    }

    /// Starts with the bytes that another shard's receiver had already taken off the socket.
    pub fn resume(&mut self, unread: &[u8]) {
        self.buffer.extend_from_slice(unread);
        self.permit.add(unread.len());
    }

    pub fn set_max_request_bytes(&mut self, bytes: usize) {
        self.max_request_bytes = bytes;
    }

    /// Stops applying the shard's budget, since replication's credits bound what a peer sends, and
    /// raises the size limit to fit a push of the largest batch.
    pub fn trust_as_peer(&mut self) {
        // Another node may allow larger requests than this one, and a coordinator's batches don't
        // come from a request at all.
        const MIN_BATCH_LIMIT: usize = 100 << 20;
        const PUSH_MARGIN_BYTES: usize = 2 << 20;
        self.max_request_bytes = self.max_request_bytes.max(MIN_BATCH_LIMIT) + PUSH_MARGIN_BYTES;
        let unread = self.buffer.len();
        self.permit = MemoryPermit::empty(Rc::new(Budget::new(usize::MAX)));
        self.permit.add(unread);
    }

    /// The next request without its size prefix, and its share of the budget.
    pub async fn next(&mut self) -> Result<(Bytes, MemoryPermit), Closing> {
        if !self.connection.replies.room().await {
            return Err(Closing::Gone);
        }
        // Only time spent waiting for the client counts against it.
        let mut time_left = self.timeout;
        loop {
            let size = self.frame_size()?;
            if let Some(size) = size.filter(|size| *size <= self.buffer.len()) {
                return Ok(self.take_frame(size));
            }
            self.wait_for_budget(size).await;
            self.make_room(size);

            let started = (!self.buffer.is_empty()).then(Instant::now);
            self.connection
                .receive_deadline
                .set(started.and_then(|at| at.checked_add(time_left)));
            let is_large = size.is_some_and(|size| size > SHARED_BYTES);
            let received = if self.connection.uses_tls() {
                let room = (self.buffer.capacity() - self.buffer.len()).min(READ_BYTES);
                self.connection.receive_tls(&mut self.buffer, room).await
            } else if is_large {
                self.receive_available().await
            } else {
                Some(self.receive().await)
            };
            self.connection.receive_deadline.set(None);
            if received == Some(0) {
                return Err(if started.is_some() {
                    Closing::CutShort
                } else {
                    Closing::Gone
                });
            }
            let now = Instant::now();
            time_left = time_left.saturating_sub(now - started.unwrap_or(now));
            self.connection.active_at.set(now);
            self.permit.add(received.unwrap_or(0));
        }
    }

    /// The size of the frame at the start of the buffer, prefix included, once it is known.
    fn frame_size(&self) -> Result<Option<usize>, Closing> {
        let Some(prefix) = self.buffer.first_chunk() else {
            return Ok(None);
        };
        let size = i32::from_be_bytes(*prefix);
        let limit = self.max_request_bytes;
        match usize::try_from(size) {
            Ok(size) if size <= limit => Ok(Some(PREFIX_BYTES + size)),
            _ => Err(Closing::RequestSize { size, limit }),
        }
    }

    fn take_frame(&mut self, size: usize) -> (Bytes, MemoryPermit) {
        let mut frame = self.buffer.split_to(size).freeze();
        frame.advance(PREFIX_BYTES);
        self.expects_large = size > SHARED_BYTES;
        if self.expects_large {
            // Let go of the large buffer, and read no more than a prefix before the next one.
            let next_prefix =
                std::mem::replace(&mut self.buffer, BytesMut::with_capacity(PREFIX_BYTES));
            self.buffer.extend_from_slice(&next_prefix);
        }
        (frame, self.permit.split(size))
    }

    /// Waits until the budget, or one of its two exceptions, allows another read.
    async fn wait_for_budget(&mut self, size: Option<usize>) {
        let TcpConnection {
            replies, is_paused, ..
        } = self.connection;
        let is_small = size.is_none_or(|size| size <= SHARED_BYTES);
        loop {
            let is_exempt = |permit: &mut MemoryPermit| {
                if is_small {
                    replies.all_ready()
                } else {
                    permit.try_take_reserve()
                }
            };
            if self.permit.budget.has_room() || replies.is_sealed() || is_exempt(&mut self.permit) {
                return is_paused.set(false);
            }
            is_paused.set(true);
            select(
                Box::pin(self.permit.budget.released()),
                Box::pin(replies.progress()),
            )
            .await;
        }
    }

    /// Makes sure that the buffer has room for the next read of a frame of `size`, if that is
    /// known.
    fn make_room(&mut self, size: Option<usize>) {
        let (needed, new_capacity) = match size {
            // The next request's prefix comes with the last read of this one.
            Some(size) if size > SHARED_BYTES => {
                let whole = size + PREFIX_BYTES;
                let allowed = if self.buffer.len() < FIRST_ALLOCATION_BYTES {
                    FIRST_ALLOCATION_BYTES
                } else {
                    whole
                };
                (whole.min(allowed), whole.min(allowed))
            }
            Some(size) => (size, SHARED_BYTES),
            None if self.expects_large => return,
            None => (MIN_ROOM_BYTES, SHARED_BYTES),
        };
        let missing = new_capacity.saturating_sub(self.buffer.len());
        if self.buffer.capacity() < needed && !self.buffer.try_reclaim(missing) {
            let partial =
                std::mem::replace(&mut self.buffer, BytesMut::with_capacity(new_capacity));
            self.buffer.extend_from_slice(&partial);
        }
    }

    /// Reads what has arrived, or else waits for more and gives `None`. Unlike a read submitted to
    /// the ring, this can't deliver a large amount long after the budget allowed it.
    #[allow(unsafe_code)]
    async fn receive_available(&mut self) -> Option<usize> {
        let socket = &self.connection.socket;
        let started = Instant::now();
        let room = self.buffer.spare_capacity_mut();
        let length = room.len().min(READ_BYTES);
        match recv(socket, &mut room[..length], RecvFlags::empty()) {
            Ok((_, received)) => {
                // SAFETY: the kernel has filled as many bytes of the room as it reports.
                unsafe { self.buffer.set_len(self.buffer.len() + received) };
                self.connection.yield_after(started.elapsed()).await;
                Some(received)
            }
            Err(Errno::AGAIN | Errno::INTR) => {
                let _ = compio::runtime::submit(PollOnce::new(socket.clone(), Interest::Readable))
                    .await;
                None
            }
            Err(_) => Some(0),
        }
    }

    /// Reads into the buffer's spare room. Gives 0 if the stream has ended or broken.
    #[allow(unsafe_code)]
    async fn receive(&mut self) -> usize {
        let buffer = std::mem::take(&mut self.buffer);
        let room = buffer.len()..buffer.capacity().min(buffer.len() + READ_BYTES);
        let receive = Recv::new(
            self.connection.socket.clone(),
            buffer.slice(room),
            RecvFlags::empty(),
        );
        let done = compio::runtime::submit(receive).await.into_inner();
        // SAFETY: the kernel has filled as many bytes of the room as it reports.
        let BufResult(received, room) = unsafe { done.map_advanced() };
        self.buffer = room.into_inner();
        received.unwrap_or(0)
    }
}
