//! Counts a node's connections, in all and by address.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::config::Config;

#[derive(Default)]
pub(crate) struct Census(Mutex<(usize, HashMap<IpAddr, usize>)>);

/// Counts one connection for as long as it lives.
pub(crate) struct Place {
    census: Arc<Census>,
    address: Mutex<Option<IpAddr>>,
}

impl Census {
    /// The error names the limit that has been reached.
    pub fn admit(self: &Arc<Self>, address: IpAddr, config: &Config) -> Result<Place, String> {
        let (address, (total, by_address)) = (address.to_canonical(), &mut *self.counts());
        let own_limit = config.security.max_connections_from(address);
        if *total >= config.max_connections {
            return Err(format!("max.connections is {}", config.max_connections));
        } else if by_address.get(&address).copied().unwrap_or(0) >= own_limit {
            return Err(format!("max.connections.per.ip is {own_limit}"));
        }
        *total += 1;
        *by_address.entry(address).or_default() += 1;
        Ok(Place {
            census: self.clone(),
            address: Mutex::new(Some(address)),
        })
    }

    fn counts(&self) -> MutexGuard<'_, (usize, HashMap<IpAddr, usize>)> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Place {
    /// Stops counting it against its address. A peer has several connections for each shard.
    pub fn exempt(&self) {
        let address = self
            .address
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .take();
        let (_, by_address) = &mut *self.census.counts();
        if let Some(address) = address
            && let Some(count @ 2..) = by_address.remove(&address)
        {
            by_address.insert(address, count - 1);
        }
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.exempt();
        self.census.counts().0 -= 1;
    }
}
