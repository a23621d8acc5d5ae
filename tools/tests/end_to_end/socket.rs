//! A bare connection, for bytes that no client would send and for watching the broker hang up.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;

use bytes::{Bytes, BytesMut};
use kafka_protocol::protocol::Request;
use penstock_protocol::{decode_response, encode_request, split_frame};

use crate::broker::{PATIENCE, wait_until};

pub const CORRELATION_ID: i32 = 77;

/// A request as it goes on the wire.
pub fn frame<R: Request>(version: i16, request: &R) -> Vec<u8> {
    let mut out = BytesMut::new();
    encode_request(&mut out, version, CORRELATION_ID, "test", request).unwrap();
    out.to_vec()
}

/// A size prefix and a header with a null client id, before any bytes.
pub fn raw_frame(api_key: i16, version: i16, rest: &[u8]) -> Vec<u8> {
    let size = 10 + rest.len() as i32;
    [
        &size.to_be_bytes()[..],
        &api_key.to_be_bytes(),
        &version.to_be_bytes(),
        &CORRELATION_ID.to_be_bytes(),
        &[0xff, 0xff],
        rest,
    ]
    .concat()
}

/// Sets the size prefix of a frame whose length was changed.
pub fn resized(mut frame: Vec<u8>) -> Vec<u8> {
    let size = frame.len() as i32 - 4;
    frame[..4].copy_from_slice(&size.to_be_bytes());
    frame
}

pub struct Socket {
    stream: TcpStream,
    received: BytesMut,
}

impl Socket {
    pub fn connect(address: &str) -> Socket {
        let stream = TcpStream::connect(address).unwrap();
        stream.set_nodelay(true).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream.set_write_timeout(Some(PATIENCE)).unwrap();
        Socket {
            stream,
            received: BytesMut::new(),
        }
    }

    /// Another handle to this connection, for sending from another thread.
    pub fn duplicate(&self) -> Socket {
        Socket {
            stream: self.stream.try_clone().unwrap(),
            received: BytesMut::new(),
        }
    }

    /// A broker that hangs up meanwhile is noticed by the next read.
    pub fn send(&mut self, bytes: &[u8]) -> &mut Socket {
        match self.stream.write_all(bytes) {
            Err(error) if !is_hang_up(error.kind()) => panic!("cannot send: {error}"),
            _ => self,
        }
    }

    /// Waits until the broker has begun to answer, and reads none of it.
    pub fn wait_for_bytes(&self) {
        assert_eq!(self.stream.peek(&mut [0]).unwrap(), 1);
    }

    /// Waits until the broker has begun to answer and no more arrives, and reads none of it.
    pub fn wait_until_full(&self) {
        const STILL_POLLS: usize = 50;
        self.wait_for_bytes();
        let mut unread = Vec::new();
        wait_until("the socket to fill", || {
            unread.push(rustix::io::ioctl_fionread(&self.stream).unwrap());
            unread.iter().rev().nth(STILL_POLLS) == unread.last()
        });
    }

    /// The next frame, or `None` once the broker has closed the connection.
    #[track_caller]
    pub fn next_frame(&mut self) -> Option<Bytes> {
        let mut chunk = [0; 16 * 1024];
        loop {
            if let Some(frame) = split_frame(&mut self.received).unwrap() {
                return Some(frame);
            }
            match self.stream.read(&mut chunk) {
                Ok(0) => return None,
                Ok(read) => self.received.extend_from_slice(&chunk[..read]),
                Err(error) if is_hang_up(error.kind()) => return None,
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => panic!("the broker neither answered nor hung up: {error}"),
            }
        }
    }

    #[track_caller]
    pub fn receive<R: Request>(&mut self, version: i16) -> R::Response {
        let frame = self.next_frame().expect("the broker hung up");
        let (correlation_id, response) = decode_response::<R>(frame, version).unwrap();
        assert_eq!(correlation_id, CORRELATION_ID);
        response
    }

    #[track_caller]
    pub fn assert_closed(&mut self) {
        assert_eq!(self.next_frame(), None, "expected a hang-up, got an answer");
    }
}

fn is_hang_up(kind: ErrorKind) -> bool {
    matches!(kind, ErrorKind::BrokenPipe | ErrorKind::ConnectionReset)
}
