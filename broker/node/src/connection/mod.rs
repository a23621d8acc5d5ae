//! A client's connection: frames in, replies out in the order of their requests.
//!
//! Nothing here knows what a request means. Every wait is on this connection's socket or on the
//! shard's byte budget, so a slow or silent client holds up only itself.

mod aside;
mod budget;
mod census;
mod receive;
mod replies;
mod send;
mod tls;
mod watchdog;

use std::cell::{Cell, RefCell};
use std::io;
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::rc::Rc;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

pub use aside::Aside;
pub use budget::{Budget, Charge};
pub use census::{Census, Place};
pub use receive::Receiver;
use replies::Replies;
pub use replies::{Part, Reply, Slot};
pub use tls::Session;

/// Why the broker closes a connection.
#[derive(Debug, thiserror::Error)]
pub enum Closing {
    /// Needs no log line.
    #[error("the client has gone")]
    Gone,
    #[error("a request claims {size} bytes, and socket.request.max.bytes is {limit}")]
    RequestSize { size: i32, limit: usize },
    #[error("TLS failed: {0}")]
    Tls(String),
    #[error("authentication failed: {0}")]
    Authentication(String),
    #[error("a request was still incomplete after request.receive.timeout.ms")]
    HalfSent,
    #[error("the client hung up in the middle of a request")]
    CutShort,
    /// Holds the limit that has been reached.
    #[error("{0}")]
    TooMany(String),
    #[error("it was idle for connections.max.idle.ms")]
    Idle,
    #[error("replies that clients don't read have filled queued.max.request.bytes")]
    Unread,
    #[error("can't send stored records: {0}")]
    Segment(io::Error),
    /// The socket stays open, for another shard.
    #[error("it has moved to another shard")]
    Moved,
    #[error("{0}")]
    BadRequest(String),
}

/// Sets a socket up as a [`Connection`] needs it.
pub(crate) fn prepare(socket: &TcpStream) -> io::Result<()> {
    socket.set_nonblocking(true)?;
    socket.set_nodelay(true)?;
    Ok(rustix::net::sockopt::set_socket_keepalive(socket, true)?)
}

pub struct Connection {
    socket: Rc<TcpStream>,
    pub peer: SocketAddr,
    /// The name of the listener that accepted it.
    pub listener: String,
    session: RefCell<Option<Box<Session>>>,
    budget: Rc<Budget>,
    replies: Replies,
    /// The size in memory of the replies that are being sent.
    sending_bytes: Cell<usize>,
    closing: RefCell<Option<Closing>>,
    /// When bytes last moved, in either direction.
    active_at: Cell<Instant>,
    /// When the request that is being received must have arrived.
    receive_deadline: Cell<Option<Instant>>,
    /// Whether the receiver waits for the broker rather than for the client.
    held_back: Cell<bool>,
    /// Time spent computing since the connection last let other tasks and I/O run.
    worked: Cell<Duration>,
    /// Stored bytes sent since the sender last did so.
    unbroken_bytes: Cell<u64>,
}

impl Connection {
    pub fn new(
        socket: TcpStream,
        peer: SocketAddr,
        listener: String,
        budget: Rc<Budget>,
    ) -> Connection {
        Connection {
            socket: Rc::new(socket),
            peer,
            listener,
            session: RefCell::default(),
            budget,
            replies: Replies::default(),
            sending_bytes: Cell::default(),
            closing: RefCell::default(),
            active_at: Cell::new(Instant::now()),
            receive_deadline: Cell::default(),
            held_back: Cell::default(),
            worked: Cell::default(),
            unbroken_bytes: Cell::default(),
        }
    }

    /// Ends the connection now, without the replies that are still to be sent.
    pub fn abort(&self, cause: Closing) {
        self.finish(cause);
        self.replies.discard();
        if !matches!(*self.closing.borrow(), Some(Closing::Moved)) {
            // This also completes whatever operation the ring has on the socket.
            let _ = self.socket.shutdown(Shutdown::Both);
        }
    }

    /// The socket for another shard to go on with, once this connection has ended as `Moved`.
    pub fn duplicate_socket(&self) -> io::Result<TcpStream> {
        self.socket.try_clone()
    }

    /// Takes no more requests. The replies to earlier ones are still sent.
    pub fn finish(&self, cause: Closing) {
        self.closing.borrow_mut().get_or_insert(cause);
        self.replies.seal();
    }

    /// Has the receiver see the end of the stream once it has read what has already arrived.
    pub fn stop_waiting_for_requests(&self) {
        let _ = self.socket.shutdown(Shutdown::Read);
    }

    /// The first cause that was given for closing.
    pub fn take_cause(&self) -> Closing {
        self.closing.take().unwrap_or(Closing::Gone)
    }

    /// Completes soon after no more requests can arrive, when a long wait has lost its point.
    pub async fn hung_up(&self) {
        const CHECK_EVERY: Duration = Duration::from_millis(500);
        loop {
            compio::time::sleep(CHECK_EVERY).await;
            if self.is_hung_up() {
                return;
            }
        }
    }

    /// Leaves the client's requests unread for a while, which doesn't count as its being idle.
    pub async fn hold_back(&self, time: Duration) {
        self.held_back.set(true);
        compio::time::sleep(time).await;
        self.active_at.set(Instant::now());
        self.held_back.set(false);
    }

    pub fn is_hung_up(&self) -> bool {
        let mut socket = [PollFd::new(&self.socket, PollFlags::RDHUP)];
        poll(&mut socket, Some(&Timespec::default())).is_ok_and(|ready| ready > 0)
    }

    /// Accounts for a stretch of computing, and lets the shard do its I/O when they add up.
    pub async fn rest_after(&self, work: Duration) {
        const TURN: Duration = Duration::from_millis(2);
        self.worked.update(|worked| worked + work);
        if self.worked.get() > TURN {
            self.worked.take();
            // Only a real timer makes the runtime poll its driver before this task runs again.
            compio::time::sleep(Duration::from_micros(5)).await;
        }
    }
}
