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

use super::{Budget, Charge, Closing, Connection};

const PREFIX_BYTES: usize = 4;
/// The size of the shared buffer, and so of the largest request that counts as small.
const SHARED_BYTES: usize = 32 << 10;
/// With less room than this left in the shared buffer, the next request starts a new one.
const LEAST_ROOM_BYTES: usize = 4 << 10;
/// A larger request gets its whole buffer only when this much of it has arrived.
const BELIEVED_BYTES: usize = 4 << 20;
/// The most that one read takes, and so can overshoot the budget by.
const READ_BYTES: usize = 512 << 10;

pub struct Receiver<'a> {
    connection: &'a Connection,
    buffer: BytesMut,
    /// For the bytes in `buffer`.
    charge: Charge,
    max_request_bytes: usize,
    timeout: Duration,
    /// Whether the last request was large, and so the next is likely to be.
    expects_large: bool,
}

impl<'a> Receiver<'a> {
    pub fn new(connection: &'a Connection, max_request_bytes: usize, timeout: Duration) -> Self {
        let (buffer, charge) = (BytesMut::new(), Charge::none(connection.budget.clone()));
        Receiver {
            connection,
            buffer,
            charge,
            max_request_bytes,
            timeout,
            expects_large: false,
        }
    }

    /// What has arrived beyond the last frame.
    pub fn unread(&self) -> &[u8] {
        &self.buffer
    }

    /// Goes on from bytes that another receiver has taken off the socket.
    pub fn resume(&mut self, unread: &[u8]) {
        self.buffer.extend_from_slice(unread);
        self.charge.add(unread.len());
    }

    pub fn set_max_request_bytes(&mut self, bytes: usize) {
        self.max_request_bytes = bytes;
    }

    /// Reads from here on whatever the budget says, as a peer's credits bound what it sends, and
    /// allows for a push of the largest batch.
    pub fn trust_as_peer(&mut self) {
        // Another node may allow larger requests, and a coordinator's batches come from none.
        const LEAST_BATCH_LIMIT: usize = 100 << 20;
        const PUSH_MARGIN_BYTES: usize = 2 << 20;
        self.max_request_bytes = self.max_request_bytes.max(LEAST_BATCH_LIMIT) + PUSH_MARGIN_BYTES;
        let unread = self.buffer.len();
        self.charge = Charge::none(Rc::new(Budget::new(usize::MAX)));
        self.charge.add(unread);
    }

    /// The next request without its size prefix, and its share of the budget.
    pub async fn next(&mut self) -> Result<(Bytes, Charge), Closing> {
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
            self.admit(size).await;
            self.make_room(size);

            let started = (!self.buffer.is_empty()).then(Instant::now);
            self.connection
                .receive_deadline
                .set(started.and_then(|at| at.checked_add(time_left)));
            let is_large = size.is_some_and(|size| size > SHARED_BYTES);
            let received = if self.connection.is_secured() {
                let room = (self.buffer.capacity() - self.buffer.len()).min(READ_BYTES);
                self.connection.receive_sealed(&mut self.buffer, room).await
            } else if is_large {
                self.receive_what_is_there().await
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
            self.charge.add(received.unwrap_or(0));
        }
    }

    /// The size of the frame at the start of the buffer, prefix included, once it is known.
    fn frame_size(&self) -> Result<Option<usize>, Closing> {
        let Some(prefix) = self.buffer.first_chunk() else {
            return Ok(None);
        };
        let (size, limit) = (i32::from_be_bytes(*prefix), self.max_request_bytes);
        match usize::try_from(size) {
            Ok(size) if size <= limit => Ok(Some(PREFIX_BYTES + size)),
            _ => Err(Closing::RequestSize { size, limit }),
        }
    }

    fn take_frame(&mut self, size: usize) -> (Bytes, Charge) {
        let mut frame = self.buffer.split_to(size).freeze();
        frame.advance(PREFIX_BYTES);
        self.expects_large = size > SHARED_BYTES;
        if self.expects_large {
            // Let go of the large buffer, and read no more than a prefix before the next one.
            let next_prefix =
                std::mem::replace(&mut self.buffer, BytesMut::with_capacity(PREFIX_BYTES));
            self.buffer.extend_from_slice(&next_prefix);
        }
        (frame, self.charge.split(size))
    }

    /// Waits until the budget allows another read.
    async fn admit(&mut self, size: Option<usize>) {
        let Connection {
            replies, held_back, ..
        } = self.connection;
        let is_small = size.is_none_or(|size| size <= SHARED_BYTES);
        loop {
            let is_excused = |charge: &mut Charge| {
                if is_small {
                    replies.all_ready()
                } else {
                    charge.overdraw()
                }
            };
            if self.charge.budget.has_room() || replies.is_sealed() || is_excused(&mut self.charge)
            {
                return held_back.set(false);
            }
            held_back.set(true);
            select(
                Box::pin(self.charge.budget.released()),
                Box::pin(replies.progress()),
            )
            .await;
        }
    }

    fn make_room(&mut self, size: Option<usize>) {
        let (needed, fresh) = match size {
            // The next request's prefix comes with the last read of this one.
            Some(size) if size > SHARED_BYTES => {
                let whole = size + PREFIX_BYTES;
                let believed = if self.buffer.len() < BELIEVED_BYTES {
                    BELIEVED_BYTES
                } else {
                    whole
                };
                (whole.min(believed), whole.min(believed))
            }
            Some(size) => (size, SHARED_BYTES),
            None if self.expects_large => return,
            None => (LEAST_ROOM_BYTES, SHARED_BYTES),
        };
        let missing = fresh.saturating_sub(self.buffer.len());
        if self.buffer.capacity() < needed && !self.buffer.try_reclaim(missing) {
            let partial = std::mem::replace(&mut self.buffer, BytesMut::with_capacity(fresh));
            self.buffer.extend_from_slice(&partial);
        }
    }

    /// Reads what has arrived, or else waits for more and gives `None`. Unlike a read left with the
    /// ring, this can't deliver a large amount long after the budget allowed it.
    #[allow(unsafe_code)]
    async fn receive_what_is_there(&mut self) -> Option<usize> {
        let (socket, started) = (&self.connection.socket, Instant::now());
        let room = self.buffer.spare_capacity_mut();
        let length = room.len().min(READ_BYTES);
        match recv(socket, &mut room[..length], RecvFlags::empty()) {
            Ok((_, received)) => {
                // SAFETY: the kernel has filled as many bytes of the room as it reports.
                unsafe { self.buffer.set_len(self.buffer.len() + received) };
                self.connection.rest_after(started.elapsed()).await;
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
