//! Enforces `max.connections` and `max.connections.per.ip` for a node's clients.
//!
//! Peers don't count, but look like clients until they have proved themselves. So a few connections
//! beyond the limits are let in *unproven*, for nothing but that proof. When there are too many of
//! those, the oldest from the address with the most is closed, so that clients can't keep peers
//! out.

use std::collections::{HashMap, VecDeque};
use std::net::{IpAddr, Shutdown, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use penstock_config::Config;

const MAX_UNPROVEN: usize = 128;

/// The counts of a node's connections, which all its shards share.
#[derive(Default)]
pub struct ConnectionQuotas(Mutex<Counts>);

#[derive(Default)]
struct Counts {
    clients: usize,
    by_address: HashMap<IpAddr, usize>,
    /// Oldest first.
    unproven: VecDeque<Unproven>,
    next_number: u64,
}

struct Unproven {
    number: u64,
    address: IpAddr,
    socket: TcpStream,
}

/// Counts one connection, until it ends or proves to be a peer's.
pub struct ConnectionPermit {
    quotas: Arc<ConnectionQuotas>,
    counted: Counted,
}

enum Counted {
    Client(IpAddr),
    Unproven { number: u64, limit: String },
}

impl ConnectionQuotas {
    /// Counts a new connection as a client's, or fails with the limit that has been reached.
    pub fn admit(
        self: &Arc<Self>,
        address: IpAddr,
        config: &Config,
    ) -> Result<ConnectionPermit, String> {
        let address = address.to_canonical();
        let counts = &mut *self.counts();
        let own_limit = config.security.max_connections_from(address);
        if counts.clients >= config.max_connections {
            return Err(format!("max.connections is {}", config.max_connections));
        } else if counts.by_address.get(&address).copied().unwrap_or(0) >= own_limit {
            return Err(format!("max.connections.per.ip is {own_limit}"));
        }
        counts.clients += 1;
        *counts.by_address.entry(address).or_default() += 1;
        Ok(ConnectionPermit {
            quotas: self.clone(),
            counted: Counted::Client(address),
        })
    }

    /// Lets in a connection that is beyond `limit`, and may be a peer's. `socket` is a second
    /// handle to it, by which it is closed if too many others are unproven.
    pub fn admit_unproven(
        self: &Arc<Self>,
        address: IpAddr,
        socket: TcpStream,
        limit: String,
    ) -> ConnectionPermit {
        let counts = &mut *self.counts();
        if counts.unproven.len() >= MAX_UNPROVEN {
            counts.close_one_unproven();
        }
        let number = counts.next_number;
        counts.next_number += 1;
        counts.unproven.push_back(Unproven {
            number,
            address: address.to_canonical(),
            socket,
        });
        ConnectionPermit {
            quotas: self.clone(),
            counted: Counted::Unproven { number, limit },
        }
    }

    fn counts(&self) -> MutexGuard<'_, Counts> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Counts {
    /// Closes the oldest unproven connection from the address that has the most.
    fn close_one_unproven(&mut self) {
        let mut by_address = HashMap::<IpAddr, usize>::new();
        for waiting in &self.unproven {
            *by_address.entry(waiting.address).or_default() += 1;
        }
        let most = by_address.values().max();
        let oldest = (self.unproven.iter()).position(|it| by_address.get(&it.address) == most);
        if let Some(closed) = oldest.and_then(|at| self.unproven.remove(at)) {
            let _ = closed.socket.shutdown(Shutdown::Both);
        }
    }
}

impl ConnectionPermit {
    /// The limit that keeps this connection from being a client's, if one does.
    pub fn exceeded_limit(&self) -> Option<&str> {
        match &self.counted {
            Counted::Client(_) => None,
            Counted::Unproven { limit, .. } => Some(limit),
        }
    }
}

impl Drop for ConnectionPermit {
    fn drop(&mut self) {
        let counts = &mut *self.quotas.counts();
        match &self.counted {
            Counted::Client(address) => {
                counts.clients -= 1;
                if let Some(count @ 2..) = counts.by_address.remove(address) {
                    counts.by_address.insert(*address, count - 1);
                }
            }
            Counted::Unproven { number, .. } => counts.unproven.retain(|it| it.number != *number),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;

    use super::*;

    #[test]
    fn a_crowd_from_one_address_closes_only_its_own_unproven_connections_oldest_first() {
        let quotas = Arc::<ConnectionQuotas>::default();
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let socket = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let admit = |host| {
            let address = IpAddr::from([127, 0, 0, host]);
            quotas.admit_unproven(address, socket.try_clone().unwrap(), String::new())
        };
        let peer = admit(1);
        let crowd = Vec::from_iter((0..MAX_UNPROVEN + 1).map(|_| admit(2)));
        let numbers = Vec::from_iter(quotas.counts().unproven.iter().map(|it| it.number));
        let last = MAX_UNPROVEN as u64 + 1;
        assert_eq!(numbers, Vec::from_iter([0].into_iter().chain(3..=last)));
        drop((peer, crowd));
        assert!(quotas.counts().unproven.is_empty());
    }
}
