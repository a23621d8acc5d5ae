//! One connection for each address. One that fails is dropped, and opened again when next needed.

use std::collections::HashMap;

use super::error::{RequestError, Result};
use super::versions::Routable;
use crate::connection::{Client, Connector};
use crate::error::ClientError;

#[derive(Debug)]
pub(super) struct Pool {
    pub(super) connector: Connector,
    connections: HashMap<String, Client>,
}

impl Pool {
    pub(super) fn new(connector: Connector) -> Pool {
        Pool {
            connector,
            connections: HashMap::new(),
        }
    }

    /// Runs `step` on the connection to `address`, with the version of `request` to use there.
    pub(super) fn with<R: Routable, T>(
        &mut self,
        address: &str,
        request: &R,
        step: impl FnOnce(&mut Client, i16) -> std::result::Result<T, ClientError>,
    ) -> Result<T> {
        let failed = |cause| RequestError::at(address, cause);
        let mut client = match self.connections.remove(address) {
            Some(client) => client,
            None => self.connector.connect(address).map_err(failed)?,
        };
        let version = client.negotiate::<R>(request.versions()).map_err(failed)?;
        let outcome = step(&mut client, version).map_err(failed)?;
        self.connections.insert(address.to_owned(), client);
        Ok(outcome)
    }

    pub(super) fn close(&mut self, address: &str) {
        self.connections.remove(address);
    }
}
