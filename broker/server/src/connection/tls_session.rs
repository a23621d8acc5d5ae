//! A TLS session whose handshake is over, and the decryption of what arrives on it.

use std::io::{BufRead, ErrorKind};
use std::net::TcpStream;

use bytes::BytesMut;
use rustix::buffer::spare_capacity;
use rustix::io::Errno;
use rustix::net::{RecvFlags, recv};

/// The most that is read from the socket at once, and that is encrypted before it is written.
const CHUNK_BYTES: usize = 128 << 10;

pub struct Session {
    pub(super) tls: rustls::Connection,
    /// Bytes read from the socket. The buffer is freed while the connection is idle.
    ciphertext: Vec<u8>,
    /// How much of `ciphertext` has been passed to `tls`.
    consumed: usize,
}

impl Session {
    /// Takes a session whose handshake is over.
    pub fn new(tls: impl Into<rustls::Connection>) -> Box<Session> {
        let mut tls = tls.into();
        tls.set_buffer_limit(Some(CHUNK_BYTES));
        Box::new(Session {
            tls,
            ciphertext: Vec::new(),
            consumed: 0,
        })
    }

    pub fn peer_certificates(&self) -> Option<&[rustls::pki_types::CertificateDer<'static>]> {
        self.tls.peer_certificates()
    }

    /// Decrypts up to `room` bytes into `buffer`, of those that have arrived. Gives `None` if there
    /// are none yet, and 0 if the stream has ended or broken. Fails if rustls refuses a record.
    pub(super) fn decrypt(
        &mut self,
        socket: &TcpStream,
        buffer: &mut BytesMut,
        room: usize,
    ) -> Result<Option<usize>, rustls::Error> {
        let mut filled = 0;
        while filled < room {
            let mut reader = self.tls.reader();
            match reader.fill_buf() {
                Ok(plain @ [_, ..]) => {
                    let count = plain.len().min(room - filled);
                    buffer.extend_from_slice(&plain[..count]);
                    reader.consume(count);
                    filled += count;
                    continue;
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                _ => break,
            }
            if self.consumed == self.ciphertext.len() {
                self.ciphertext = Vec::new();
                self.consumed = 0;
                // Returning here bounds the work, even on records that hold no bytes.
                if filled > 0 {
                    break;
                }
                self.ciphertext.reserve_exact(CHUNK_BYTES);
                match recv(
                    socket,
                    spare_capacity(&mut self.ciphertext),
                    RecvFlags::empty(),
                ) {
                    Ok((1.., _)) => {}
                    Err(Errno::AGAIN | Errno::INTR) => {
                        self.ciphertext = Vec::new();
                        return Ok(None);
                    }
                    _ => break,
                }
            }
            let Ok(count @ 1..) = self.tls.read_tls(&mut &self.ciphertext[self.consumed..]) else {
                break;
            };
            self.consumed += count;
            let state = self.tls.process_new_packets()?;
            if self.consumed == self.ciphertext.len()
                && filled + state.plaintext_bytes_to_read() == 0
            {
                return Ok(state.peer_has_closed().then_some(0));
            }
        }
        Ok(Some(filled))
    }
}
