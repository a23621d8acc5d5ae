//! The settings that place a node in its cluster: its id, its roles, its listeners and the voters.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use crate::port::Port;

/// Where a node listens, and where others reach it.
#[derive(Clone, Copy, Debug)]
pub struct Listener {
    /// The address that the node binds.
    pub bound: SocketAddr,
    /// The same, or that of a proxy in front of it.
    pub advertised: SocketAddr,
}

impl Listener {
    /// A listener that is reached where it is bound.
    pub fn on(port: &Port) -> Listener {
        Listener {
            bound: port.address(),
            advertised: port.address(),
        }
    }
}

/// One node's place in a cluster.
#[derive(Clone, Debug)]
pub struct Placement {
    /// Its `node.id`.
    pub id: usize,
    /// The `PLAINTEXT` listener. A node without one is not a broker.
    pub clients: Option<Listener>,
    /// The `PEERS` listener. Without one, other brokers come in as clients do.
    pub peers: Option<Listener>,
    /// The `CONTROLLER` listener, which a lone node does without.
    pub quorum: Option<Listener>,
    /// Whether it has the controller role.
    pub is_controller: bool,
    /// Where each voter is reached, by node id.
    pub voters: BTreeMap<usize, SocketAddr>,
}

impl Placement {
    /// The settings, by key, as both Penstock and Kafka take them.
    pub fn settings(&self) -> BTreeMap<&'static str, String> {
        let mut roles = Vec::new();
        roles.extend(self.clients.map(|_| "broker"));
        roles.extend(self.is_controller.then_some("controller"));
        let voters = self.voters.iter();
        let voters = Vec::from_iter(voters.map(|(id, address)| format!("{id}@{address}")));
        let bound = self.listeners(|listener| listener.bound);
        let advertised = self.listeners(|listener| listener.advertised);

        let mut settings = BTreeMap::from([
            ("node.id", self.id.to_string()),
            ("process.roles", roles.join(",")),
            ("controller.quorum.voters", voters.join(",")),
        ]);
        if advertised != bound {
            settings.insert("advertised.listeners", advertised);
        }
        settings.insert("listeners", bound);
        if self.peers.is_some() {
            let protocols = "PLAINTEXT:PLAINTEXT,PEERS:PLAINTEXT,CONTROLLER:PLAINTEXT";
            settings.insert("listener.security.protocol.map", protocols.to_owned());
            settings.insert("inter.broker.listener.name", "PEERS".to_owned());
        }
        settings
    }

    fn listeners(&self, address: fn(Listener) -> SocketAddr) -> String {
        let named = [
            ("PLAINTEXT", self.clients),
            ("PEERS", self.peers),
            ("CONTROLLER", self.quorum),
        ];
        let present = named
            .into_iter()
            .filter_map(|(name, listener)| Some(format!("{name}://{}", address(listener?))));
        Vec::from_iter(present).join(",")
    }
}
