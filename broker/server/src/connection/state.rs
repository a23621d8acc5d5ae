//! The state that a connection's receiver, sender and watchdog share, and the ways to end it.

use std::cell::{Cell, RefCell};
use std::io;
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::rc::Rc;
use std::time::{Duration, Instant};

use penstock_engine::disk::CompioFile;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::tls_session::Session;
use penstock_node::connection::Closing;
use penstock_node::connection::Replies;
use penstock_node::connection::{Budget, Connection, Evict};

/// A TCP connection to a client or a peer. It belongs to one shard.
pub struct TcpConnection {
    pub(super) socket: Rc<TcpStream>,
    pub peer: SocketAddr,
    /// The name of the listener that accepted it.
    pub listener: String,
    /// Present on a TLS connection, once its handshake is over.
    pub(super) session: RefCell<Option<Box<Session>>>,
    pub(super) budget: Rc<Budget>,
    pub replies: Rc<Replies<CompioFile>>,
    /// The size in memory of the replies that are being sent.
    pub(super) sending_bytes: Cell<usize>,
    /// The first cause that was given for closing.
    closing: RefCell<Option<Closing>>,
    /// When bytes last moved, in either direction.
    pub(super) active_at: Cell<Instant>,
    /// When the rest of a partly received request must have arrived.
    pub(super) receive_deadline: Cell<Option<Instant>>,
    /// Whether the broker has stopped reading, for backpressure or for a quota. The client doesn't
    /// count as idle meanwhile.
    pub(super) is_paused: Cell<bool>,
    /// Time spent computing since the connection last let other tasks and I/O run.
    busy_time: Cell<Duration>,
    /// Bytes sent by `sendfile` since the sender last let other tasks and I/O run.
    pub(super) bytes_since_yield: Cell<u64>,
}

impl TcpConnection {
    pub fn new(
        socket: TcpStream,
        peer: SocketAddr,
        listener: String,
        budget: Rc<Budget>,
    ) -> TcpConnection {
        TcpConnection {
            socket: Rc::new(socket),
            peer,
            listener,
            session: RefCell::default(),
            budget,
            replies: Rc::default(),
            sending_bytes: Cell::default(),
            closing: RefCell::default(),
            active_at: Cell::new(Instant::now()),
            receive_deadline: Cell::default(),
            is_paused: Cell::default(),
            busy_time: Cell::default(),
            bytes_since_yield: Cell::default(),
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

    /// A second handle to the socket, for the shard that takes over when this connection ends as
    /// [`Closing::Moved`].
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
}

impl Connection<CompioFile> for TcpConnection {
    fn client_address(&self) -> SocketAddr {
        self.peer
    }

    fn listener(&self) -> &str {
        &self.listener
    }

    fn replies(&self) -> &Rc<Replies<CompioFile>> {
        &self.replies
    }

    async fn hung_up(&self) {
        const CHECK_EVERY: Duration = Duration::from_millis(500);
        loop {
            compio::time::sleep(CHECK_EVERY).await;
            if self.is_hung_up() {
                return;
            }
        }
    }

    async fn pause_reading(&self, time: Duration) {
        self.is_paused.set(true);
        compio::time::sleep(time).await;
        self.active_at.set(Instant::now());
        self.is_paused.set(false);
    }

    fn is_hung_up(&self) -> bool {
        let mut socket = [PollFd::new(&self.socket, PollFlags::RDHUP)];
        poll(&mut socket, Some(&Timespec::default())).is_ok_and(|ready| ready > 0)
    }

    async fn yield_after(&self, work: Duration) {
        const TIME_SLICE: Duration = Duration::from_millis(2);
        self.busy_time.update(|busy_time| busy_time + work);
        if self.busy_time.get() > TIME_SLICE {
            self.busy_time.take();
            // Only a real timer makes the runtime poll its driver before this task runs again.
            compio::time::sleep(Duration::from_micros(5)).await;
        }
    }
}

impl Evict for TcpConnection {
    fn evict(&self) {
        self.abort(Closing::Unread);
    }
}

/// Sets a socket up as a [`TcpConnection`] needs it.
pub fn prepare(socket: &TcpStream) -> io::Result<()> {
    socket.set_nonblocking(true)?;
    socket.set_nodelay(true)?;
    Ok(rustix::net::sockopt::set_socket_keepalive(socket, true)?)
}
