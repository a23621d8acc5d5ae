//! Binds a listener, and works out the address that clients are told.

use std::net::{Ipv4Addr, Ipv6Addr, Shutdown, SocketAddr, TcpListener, ToSocketAddrs};
use std::time::Duration;
use std::{fmt, io, thread};

use penstock_config::{Address, Config, Listener};
use penstock_metadata::Endpoint;
use socket2::{Domain, Socket, Type};

use crate::error::Cause;

const BIND_ATTEMPTS: usize = 100;
const BIND_PAUSE: Duration = Duration::from_millis(20);

/// A listening socket, with the endpoint that is advertised for it.
pub(super) struct BoundListener {
    socket: Socket,
    pub address: SocketAddr,
    pub endpoint: Endpoint,
}

impl BoundListener {
    pub fn new(listener: &Listener, config: &Config) -> Result<BoundListener, Cause> {
        let Listener {
            name, host, port, ..
        } = listener;
        let failed = |source| Cause::Listen {
            listener: format!("{name}://{host}:{port}"),
            source,
        };
        let socket = retry_while_in_use(|| bind(host, *port, config)).map_err(failed)?;
        let address = socket
            .local_addr()
            .map_err(failed)?
            .as_socket()
            .expect("an IP socket");
        let endpoint = Endpoint {
            listener: name.clone(),
            host: listener.advertised_host.clone(),
            port: listener.advertised_port.unwrap_or(address.port()),
        };
        Ok(BoundListener {
            socket,
            address,
            endpoint,
        })
    }

    /// Another handle to the socket, to accept on.
    pub fn socket(&self) -> Result<TcpListener, Cause> {
        let shared = self
            .socket
            .try_clone()
            .map_err(|error| Cause::System("share a listener", error))?;
        Ok(shared.into())
    }

    /// Refuses new connections, and ends the task that accepts them.
    pub fn close(&self) {
        let _ = self.socket.shutdown(Shutdown::Both);
    }
}

impl fmt::Display for BoundListener {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Endpoint {
            listener,
            host,
            port,
        } = &self.endpoint;
        if self.address.ip().is_unspecified() {
            write!(
                f,
                "listening on {listener}://:{} (all interfaces)",
                self.address.port()
            )?;
        } else {
            write!(f, "listening on {listener}://{}", self.address)?;
        }
        if host.contains(':') {
            write!(f, " and advertising [{host}]:{port}")
        } else {
            write!(f, " and advertising {host}:{port}")
        }
    }
}

pub(super) fn for_metrics(address: &Address, config: &Config) -> io::Result<TcpListener> {
    retry_while_in_use(|| bind(&address.host, address.port, config)).map(Socket::into)
}

/// Retries `bind` while the port is in use. The kernel takes a killed broker's ring down in the
/// background, and until then the ring keeps the listener open. So a port that is in use just after
/// a kill is about to be free.
fn retry_while_in_use<T>(mut bind: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    for _ in 1..BIND_ATTEMPTS {
        match bind() {
            Err(error) if error.kind() == io::ErrorKind::AddrInUse => thread::sleep(BIND_PAUSE),
            outcome => return outcome,
        }
    }
    bind()
}

fn bind(host: &str, port: u16, config: &Config) -> io::Result<Socket> {
    let address: SocketAddr = if host.is_empty() {
        let has_ipv6 = Socket::new(Domain::IPV6, Type::STREAM, None).is_ok();
        if has_ipv6 {
            (Ipv6Addr::UNSPECIFIED, port).into()
        } else {
            (Ipv4Addr::UNSPECIFIED, port).into()
        }
    } else {
        // Kafka takes a name's IPv4 address if it has one.
        let addresses = (host, port).to_socket_addrs()?;
        addresses
            .min_by_key(SocketAddr::is_ipv6)
            .ok_or_else(|| io::Error::other("the host has no address"))?
    };
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    if address.is_ipv6() {
        socket.set_only_v6(!host.is_empty())?;
    }
    socket.set_reuse_address(true)?;
    socket.set_nonblocking(true)?;
    // Accepted sockets inherit these buffer sizes.
    config
        .socket_send_buffer_bytes
        .map(|bytes| socket.set_send_buffer_size(bytes))
        .transpose()?;
    config
        .socket_receive_buffer_bytes
        .map(|bytes| socket.set_recv_buffer_size(bytes))
        .transpose()?;
    socket.bind(&address.into())?;
    socket.listen(config.socket_listen_backlog)?;
    Ok(socket)
}

#[cfg(test)]
mod tests {
    use io::ErrorKind::{AddrInUse, PermissionDenied};

    use super::*;

    #[test]
    fn only_a_port_in_use_is_tried_again() {
        let bind = |errors: &[io::ErrorKind]| {
            let mut errors = errors.iter();
            let bound =
                retry_while_in_use(|| errors.next().map_or(Ok(()), |kind| Err((*kind).into())));
            bound.map_err(|error| error.kind())
        };
        assert_eq!(bind(&[AddrInUse, AddrInUse]), Ok(()));
        assert_eq!(bind(&[PermissionDenied]), Err(PermissionDenied));
    }
}
