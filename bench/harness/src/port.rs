//! Ports on 127.0.0.1 that stay reserved for a node, also while it is down.

use std::io;
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4};
use std::os::fd::OwnedFd;

use rustix::net::sockopt::set_socket_reuseaddr;
use rustix::net::{self, AddressFamily, SocketFlags, SocketType};

use crate::error::{During, Error};

/// A port that the kernel gives to no process that asks for a free one, and to no outgoing
/// connection. It is bound but not listened on, which lets a node that names it bind it too.
#[derive(Debug)]
pub struct Port {
    address: SocketAddrV4,
    socket: OwnedFd,
}

impl Port {
    /// Reserves any free port.
    pub fn free() -> Result<Port, Error> {
        Port::exclusive(0).during("find a free port")
    }

    /// Reserves `count` free ports with consecutive numbers.
    pub fn free_range(count: u16) -> Result<Vec<Port>, Error> {
        const ATTEMPTS: usize = 1000;
        let attempt = || {
            let mut ports = vec![Port::exclusive(0)?];
            for offset in 1..count {
                let number = ports[0].number().checked_add(offset);
                ports.push(Port::exclusive(number.ok_or(io::ErrorKind::AddrInUse)?)?);
            }
            io::Result::Ok(ports)
        };
        let found = (1..ATTEMPTS).fold(attempt(), |found, _| found.or_else(|_| attempt()));
        found.during(format_args!("find {count} free ports in a row"))
    }

    /// Reserves a port that the user chose. The closed connections of an earlier run don't stand in
    /// the way, and so neither does another reservation.
    pub(crate) fn chosen(number: u16) -> Result<Port, Error> {
        let bind = || {
            let socket = new_socket()?;
            set_socket_reuseaddr(&socket, true)?;
            Port::bind(socket, number)
        };
        bind().during(format_args!("listen on 127.0.0.1:{number}"))
    }

    /// Its address.
    pub fn address(&self) -> SocketAddr {
        self.address.into()
    }

    /// Its number.
    pub fn number(&self) -> u16 {
        self.address.port()
    }

    /// Sharing is allowed only after the bind, so that the bind fails on a reserved port.
    fn exclusive(number: u16) -> io::Result<Port> {
        let port = Port::bind(new_socket()?, number)?;
        set_socket_reuseaddr(&port.socket, true)?;
        Ok(port)
    }

    fn bind(socket: OwnedFd, number: u16) -> io::Result<Port> {
        net::bind(&socket, &SocketAddrV4::new(Ipv4Addr::LOCALHOST, number))?;
        let address = net::getsockname(&socket)?.try_into()?;
        Ok(Port { address, socket })
    }
}

fn new_socket() -> io::Result<OwnedFd> {
    let flags = SocketFlags::CLOEXEC;
    Ok(net::socket_with(
        AddressFamily::INET,
        SocketType::STREAM,
        flags,
        None,
    )?)
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;

    use super::*;

    #[test]
    fn a_port_stays_reserved_before_and_after_its_node_listens() {
        let port = Port::free().unwrap();
        assert!(Port::exclusive(port.number()).is_err());
        let listener = TcpListener::bind(port.address()).unwrap();
        assert!(Port::chosen(port.number()).is_err());
        drop(listener);
        assert!(Port::exclusive(port.number()).is_err());
    }

    #[test]
    fn a_range_is_consecutive_and_can_be_chosen() {
        let ports = Port::free_range(6).unwrap();
        let first = ports[0].number();
        assert!(ports.iter().map(Port::number).eq(first..=first + 5));
        assert_eq!(Port::chosen(first).unwrap().number(), first);
    }
}
