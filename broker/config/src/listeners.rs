//! Works out the addresses to bind and advertise.
//!
//! A listener whose protocol is unknown is refused, never served in plaintext. No name is looked
//! up: the outcome depends only on the settings and the machine's host name.

use std::collections::BTreeMap;
use std::net::IpAddr;

use super::address::{Address, is_localhost, is_name, is_wildcard, split_host_port};
use super::catalog::{
    ADVERTISED, CONTROLLER_NAMES, INTER_BROKER, INTER_BROKER_PROTOCOL, LISTENERS, METRICS_LISTENER,
    PROTOCOL_MAP, PROTOCOLS,
};
use super::error::{ConfigError, quote};
use super::setting::{Kind, Setting};
use super::values::Values;

/// The controller listener where `controller.listener.names` is unset.
const CONTROLLER: &str = "CONTROLLER";

/// An address on which clients or the quorum are served.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listener {
    /// In upper case.
    pub name: String,
    /// A name, or an address without brackets. Empty for all interfaces.
    pub host: String,
    /// 0 for any free port.
    pub port: u16,
    /// Never empty or a wildcard.
    pub advertised_host: String,
    /// `None` for the port that was bound.
    pub advertised_port: Option<u16>,
}

impl Listener {
    pub fn is_loopback(&self) -> bool {
        is_localhost(&self.host) || self.host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
    }
}

struct Endpoint {
    name: String,
    host: String,
    port: u16,
}

pub(super) struct Listeners {
    pub clients: Vec<Listener>,
    /// In the order of `controller.listener.names`.
    pub controllers: Vec<Listener>,
    /// The name of a client listener, unless there is none.
    pub inter_broker: String,
    /// The name of the listener on which the voters are called.
    pub quorum: String,
    /// By name, for each listener that this node binds or calls.
    pub protocols: BTreeMap<String, &'static str>,
}

pub(super) fn resolve(values: &Values, host_name: &str) -> Result<Listeners, ConfigError> {
    let bound = endpoints(values, LISTENERS)?;
    let names = values.list(CONTROLLER_NAMES);
    let mut names: Vec<_> = names.iter().map(|name| name.to_uppercase()).collect();
    if names.is_empty() && bound.iter().any(|endpoint| endpoint.name == CONTROLLER) {
        names.push(CONTROLLER.to_owned());
    }
    let is_mapped = |item: &String| item.to_uppercase().starts_with(CONTROLLER);
    if names.is_empty()
        && !values.has_role("controller")
        && values.list(PROTOCOL_MAP).iter().any(is_mapped)
    {
        names.push(CONTROLLER.to_owned());
    }
    let protocols = protocols(values, &bound, &names)?;
    check_ports(values, &bound)?;
    let mut clients = advertise(values, bound, host_name)?;
    let mut controllers = Vec::new();
    for name in &names {
        match clients.iter().position(|listener| listener.name == *name) {
            Some(index) => controllers.push(clients.remove(index)),
            // A broker names the listener on which it reaches the voters.
            None if !values.has_role("controller") => {}
            None => {
                let text = format!("names {}, which is not in listeners", quote(name));
                return Err(values.refuse(CONTROLLER_NAMES, text));
            }
        }
    }
    let inter_broker = match (values.has_role("broker"), clients.first()) {
        (true, Some(_)) => inter_broker(values, &clients)?,
        (false, None) => String::new(),
        (true, None) => {
            let text = "has only controller listeners; add one for clients";
            return Err(values.refuse(LISTENERS, text));
        }
        (false, Some(Listener { name, .. })) => {
            let text = format!(
                "has {name}, but a node that is only a controller serves no clients; \
                 list only its controller listener, such as CONTROLLER://:9093"
            );
            return Err(values.refuse(LISTENERS, text));
        }
    };
    Ok(Listeners {
        clients,
        controllers,
        inter_broker,
        quorum: names.first().cloned().unwrap_or_default(),
        protocols,
    })
}

fn inter_broker(values: &Values, clients: &[Listener]) -> Result<String, ConfigError> {
    let setting = match [INTER_BROKER, INTER_BROKER_PROTOCOL].map(|it| values.given(it)) {
        [Some(_), Some(_)] => {
            let text = "and inter.broker.listener.name are both set; keep only one";
            return Err(values.refuse(INTER_BROKER_PROTOCOL, text));
        }
        [_, Some(_)] => INTER_BROKER_PROTOCOL,
        _ => INTER_BROKER,
    };
    let given = values.text(setting);
    let given = given.split('#').next().unwrap_or_default();
    let given = given.trim().to_uppercase();
    let names: Vec<_> = clients.iter().map(|client| client.name.as_str()).collect();
    match given.as_str() {
        "" if names.contains(&"PLAINTEXT") => Ok("PLAINTEXT".to_owned()),
        "" => Ok(names[0].to_owned()),
        name if names.contains(&name) => Ok(given),
        name => {
            let text = format!("must be {}, not {}", names.join(" or "), quote(name));
            Err(values.refuse(setting, text))
        }
    }
}

fn endpoints(values: &Values, setting: &Setting) -> Result<Vec<Endpoint>, ConfigError> {
    let mut endpoints: Vec<Endpoint> = Vec::new();
    for item in values.list(setting) {
        let parsed = item.split_once("://").and_then(|(name, rest)| {
            let (host, port) = split_host_port(rest)?;
            (!name.is_empty() && is_name(name)).then(|| Endpoint {
                name: name.to_uppercase(),
                host,
                port,
            })
        });
        let endpoint = parsed.ok_or_else(|| {
            let form = "NAME://host:port, such as PLAINTEXT://localhost:9092";
            values.refuse(setting, format!("must list {form}, not {}", quote(&item)))
        })?;
        if endpoints
            .iter()
            .any(|earlier| earlier.name == endpoint.name)
        {
            let text = format!("has {} twice; each needs its own name", endpoint.name);
            return Err(values.refuse(setting, text));
        }
        endpoints.push(endpoint);
    }
    Ok(endpoints)
}

/// The address of the metrics listener, if there is to be one.
pub(super) fn metrics(values: &Values) -> Result<Option<Address>, ConfigError> {
    let given = values.given(METRICS_LISTENER).unwrap_or_default();
    let text = Kind::List.uncomment(&given);
    match split_host_port(text) {
        Some((host, port)) => Ok(Some(Address { host, port })),
        None if text.is_empty() => Ok(None),
        None => Err(values.refuse(
            METRICS_LISTENER,
            format!(
                "must be host:port, such as 127.0.0.1:9404, not {}",
                quote(text)
            ),
        )),
    }
}

fn protocols(
    values: &Values,
    bound: &[Endpoint],
    controllers: &[String],
) -> Result<BTreeMap<String, &'static str>, ConfigError> {
    let known = |name: &str| {
        PROTOCOLS
            .iter()
            .copied()
            .find(|known| known.eq_ignore_ascii_case(name))
    };
    let mut map: Vec<(String, &str)> = Vec::new();
    for item in values.list(PROTOCOL_MAP) {
        let pair = item.split_once(':').and_then(|(name, protocol)| {
            Some((name.trim().to_uppercase(), known(protocol.trim())?))
        });
        let (name, protocol) = pair.ok_or_else(|| {
            let form = format!("NAME:PROTOCOL, with one of {}", PROTOCOLS.join(", "));
            values.refuse(
                PROTOCOL_MAP,
                format!("must list {form}, not {}", quote(&item)),
            )
        })?;
        if map.iter().any(|earlier| earlier.0 == name) {
            return Err(values.refuse(PROTOCOL_MAP, format!("has {} twice", quote(&name))));
        }
        map.push((name, protocol));
    }
    let protocol_of = |name: &str| {
        let mapped = map.iter().find(|pair| pair.0 == name);
        mapped.map(|pair| pair.1).or_else(|| known(name))
    };
    let is_all_plain =
        (bound.iter().filter_map(|it| protocol_of(&it.name))).all(|it| it == "PLAINTEXT");
    let bound = bound.iter().map(|endpoint| (&endpoint.name, LISTENERS));
    let mut protocols = BTreeMap::new();
    for (name, setting) in bound.chain(controllers.iter().map(|name| (name, CONTROLLER_NAMES))) {
        let protocol = match protocol_of(name) {
            Some(protocol) => protocol,
            // As in Kafka, plaintext is assumed only where nothing else is secured.
            None if controllers.contains(name) && is_all_plain => "PLAINTEXT",
            None => {
                let text = format!(
                    "has {name}, whose protocol is unknown; add {name}:PLAINTEXT, or a secured \
                     protocol, to listener.security.protocol.map"
                );
                return Err(values.refuse(setting, text));
            }
        };
        protocols.insert(name.clone(), protocol);
    }
    Ok(protocols)
}

fn check_ports(values: &Values, bound: &[Endpoint]) -> Result<(), ConfigError> {
    for (index, one) in bound.iter().enumerate() {
        let clash = bound[..index].iter().find(|other| {
            let shares_host =
                one.host == other.host || one.host.is_empty() || other.host.is_empty();
            one.port != 0 && one.port == other.port && shares_host
        });
        if let Some(other) = clash {
            let text = format!(
                "gives port {} to both {} and {}",
                one.port, other.name, one.name
            );
            return Err(values.refuse(LISTENERS, text));
        }
    }
    Ok(())
}

fn advertise(
    values: &Values,
    bound: Vec<Endpoint>,
    host_name: &str,
) -> Result<Vec<Listener>, ConfigError> {
    let advertised = endpoints(values, ADVERTISED)?;
    for Endpoint { name, host, .. } in &advertised {
        if bound.iter().all(|endpoint| endpoint.name != *name) {
            return Err(values.refuse(ADVERTISED, format!("has {name}, which is not in listeners")));
        }
        if !host.is_empty() && is_wildcard(host) {
            let text = format!("has {host}, which no client can reach; give this machine's name");
            return Err(values.refuse(ADVERTISED, text));
        }
    }
    let listener = |own: Endpoint| {
        let given = advertised.iter().find(|endpoint| endpoint.name == own.name);
        let host = &given.unwrap_or(&own).host;
        Listener {
            advertised_host: if is_wildcard(host) { host_name } else { host }.to_owned(),
            advertised_port: given.map(|given| given.port).filter(|&port| port != 0),
            name: own.name,
            host: own.host,
            port: own.port,
        }
    };
    Ok(bound.into_iter().map(listener).collect())
}
