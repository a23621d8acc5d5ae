//! One non-blocking, pipelined connection, and the loop that waits on many.

use std::io::{self, BufRead, BufReader, ErrorKind, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::time::Duration;

use bytes::{Buf, BytesMut};
use kafka_protocol::protocol::Request;
use mio::event::Event;
use mio::net::TcpStream;
use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Token};
use penstock_protocol::{decode_response, encode_request, split_frame};
use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, timerfd_create,
    timerfd_settime,
};
use rustls::ClientConnection;

use crate::cluster::Leader;
use crate::error::{During, Error};
use crate::sys;

const CLIENT_ID: &str = "penstock-bench";
const CLOSED: &str = "closed the connection, as brokers do on stopping or on refusing acks=0 data";
const TIMER: Token = Token(usize::MAX);

/// epoll with a timerfd, since epoll's own timeout counts whole milliseconds.
pub(super) struct Reactor {
    poll: Poll,
    events: Events,
    timer: OwnedFd,
    armed_ns: u64,
}

impl Reactor {
    pub(super) fn new() -> Result<Reactor, Error> {
        let poll = Poll::new().during("create an epoll instance")?;
        let timer = timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC)
            .during("create a timer")?;
        (poll.registry())
            .register(&mut SourceFd(&timer.as_raw_fd()), TIMER, Interest::READABLE)
            .during("watch a timer")?;
        Ok(Reactor {
            poll,
            events: Events::with_capacity(256),
            timer,
            armed_ns: 0,
        })
    }

    /// Sleeps until a link is ready or `wake_ns` comes, and yields the ready links by number.
    pub(super) fn wait(
        &mut self,
        now_ns: u64,
        wake_ns: u64,
    ) -> Result<impl Iterator<Item = (usize, &Event)>, Error> {
        if wake_ns > now_ns && wake_ns != self.armed_ns {
            let after = |ns: u64| Timespec {
                tv_sec: (ns / 1_000_000_000) as _,
                tv_nsec: (ns % 1_000_000_000) as _,
            };
            let once = Itimerspec {
                it_interval: after(0),
                it_value: after(wake_ns - now_ns),
            };
            // Arming clears the last expiry, so the timer never has to be read.
            timerfd_settime(&self.timer, TimerfdTimerFlags::empty(), &once)
                .during("set a timer")?;
            self.armed_ns = wake_ns;
        }
        let timeout = (wake_ns <= now_ns).then_some(Duration::ZERO);
        match self.poll.poll(&mut self.events, timeout) {
            Err(cause) if cause.kind() == ErrorKind::Interrupted => self.events.clear(),
            outcome => outcome.during("wait for the network")?,
        }
        let links = self.events.iter().filter(|event| event.token() != TIMER);
        Ok(links.map(|event| (event.token().0, event)))
    }
}

pub(super) struct Link {
    address: String,
    stream: BufReader<TcpStream>,
    /// Only with this is the stream's buffer used.
    tls: Option<ClientConnection>,
    unsent: BytesMut,
    received: BytesMut,
    read_bytes: usize,
    last_correlation_id: i32,
    /// When bytes last moved, or the link last had nothing to wait for.
    progress_ns: u64,
}

impl Link {
    /// `read_bytes` is the least room that each read is given.
    pub(super) fn open(
        Leader {
            address, connector, ..
        }: &Leader,
        reactor: &Reactor,
        number: usize,
        read_bytes: usize,
    ) -> Result<Link, Error> {
        let (stream, mut tls) = connector.connect(address)?.into_parts();
        tls.iter_mut()
            .for_each(|tls| tls.set_buffer_limit(Some(256 << 10)));
        let connect = || -> io::Result<TcpStream> {
            stream.set_nonblocking(true)?;
            let mut stream = TcpStream::from_std(stream);
            let both = Interest::READABLE | Interest::WRITABLE;
            (reactor.poll.registry()).register(&mut stream, Token(number), both)?;
            Ok(stream)
        };
        Ok(Link {
            address: address.to_owned(),
            stream: BufReader::with_capacity(
                tls.as_ref().map_or(0, |_| read_bytes),
                connect().during(format_args!("connect to {address}"))?,
            ),
            tls,
            unsent: BytesMut::new(),
            received: BytesMut::new(),
            read_bytes,
            last_correlation_id: 0,
            progress_ns: 0,
        })
    }

    /// Queues a request for the next [`Link::flush`], and returns its correlation id.
    pub(super) fn queue<R: Request>(&mut self, version: i16, request: &R) -> Result<i32, Error> {
        let id = self.last_correlation_id.wrapping_add(1);
        encode_request(&mut self.unsent, version, id, CLIENT_ID, request)?;
        self.last_correlation_id = id;
        Ok(id)
    }

    /// Writes what the socket takes, and says whether that was everything.
    pub(super) fn flush(&mut self, now_ns: u64) -> Result<bool, Error> {
        while self.has_unsent() {
            let written = match &mut self.tls {
                None => self.stream.get_mut().write(&self.unsent),
                Some(tls) if tls.wants_write() => tls.write_tls(self.stream.get_mut()).map(|_| 0),
                Some(tls) => tls.writer().write(&self.unsent),
            };
            match written {
                Ok(count) => self.unsent.advance(count),
                Err(cause) if cause.kind() == ErrorKind::WouldBlock => return Ok(false),
                Err(cause) => return Err(self.fault(format_args!("was cut off: {cause}"))),
            }
            self.progress_ns = now_ns;
        }
        Ok(true)
    }

    /// Takes in all that `event` announces.
    pub(super) fn fill(&mut self, event: &Event, now_ns: u64) -> Result<(), Error> {
        let mut more = event.is_readable();
        while more {
            self.received.reserve(self.read_bytes);
            let room = self.received.capacity() - self.received.len();
            let read = match &mut self.tls {
                None => sys::read_into(self.stream.get_ref(), &mut self.received),
                Some(tls) => read_sealed(tls, &mut self.stream, &mut self.received),
            };
            more = match read {
                Ok(0) => return Err(self.fault(CLOSED)),
                // A short read has emptied the socket, which saves the call that would say so.
                Ok(count) => count == room || event.is_read_closed() || self.tls.is_some(),
                Err(cause) if cause.kind() == ErrorKind::WouldBlock => return Ok(()),
                Err(cause) => return Err(self.fault(format_args!("was cut off: {cause}"))),
            };
            self.progress_ns = now_ns;
        }
        Ok(())
    }

    /// The next response, if all of it is here. It must answer the request `correlation_id`.
    pub(super) fn response<R: Request>(
        &mut self,
        version: i16,
        correlation_id: i32,
    ) -> Result<Option<R::Response>, Error> {
        let Some(frame) = split_frame(&mut self.received)? else {
            return Ok(None);
        };
        if !frame.starts_with(&correlation_id.to_be_bytes()) {
            return Err(self.fault("answered out of order"));
        }
        Ok(Some(decode_response::<R>(frame, version)?.1))
    }

    /// Fails if the link has had work outstanding for `timeout` without moving a byte.
    pub(super) fn check_progress(
        &mut self,
        awaits_response: bool,
        now_ns: u64,
        timeout: Duration,
    ) -> Result<(), Error> {
        if !awaits_response && !self.has_unsent() {
            self.progress_ns = now_ns;
        } else if Duration::from_nanos(now_ns.saturating_sub(self.progress_ns)) > timeout {
            let address = self.address.clone();
            return Err(Error::Stalled { address, timeout });
        }
        Ok(())
    }

    fn has_unsent(&self) -> bool {
        !self.unsent.is_empty() || self.tls.as_ref().is_some_and(|tls| tls.wants_write())
    }

    pub(super) fn fault(&self, what: impl std::fmt::Display) -> Error {
        Error::Broker(format!("the broker at {} {what}", self.address))
    }
}

/// Gives how many sealed bytes it took.
fn read_sealed(
    tls: &mut ClientConnection,
    stream: &mut BufReader<TcpStream>,
    received: &mut BytesMut,
) -> io::Result<usize> {
    let count = tls.read_tls(stream)?;
    tls.process_new_packets().map_err(io::Error::other)?;
    let mut reader = tls.reader();
    while let Ok(plain @ [_, ..]) = reader.fill_buf() {
        received.extend_from_slice(plain);
        let taken = plain.len();
        reader.consume(taken);
    }
    Ok(count)
}
