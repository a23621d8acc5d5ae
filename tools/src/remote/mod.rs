//! A running cluster, reached with Kafka's standard requests only.
//!
//! Every connection comes from the one [`Connector`] made in [`Options::connect`]. A connection
//! that fails is dropped, and opened again when next needed. Once one broker has answered, all of
//! them are known, so the bootstrap brokers need not stay up.

mod configs;
mod metadata;
mod offsets;
mod replicas;
mod versions;

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant};

use kafka_protocol::messages::{ApiKey, FindCoordinatorRequest};
use kafka_protocol::protocol::StrBytes;
use penstock_client::{Client, ClientError, Connector, Group, address};

use crate::error::{Error, Kind, Result, check};
pub use configs::{Edit, Resource, Settings};
pub use metadata::{Broker, Partition, PartitionId, Topic, by_topic};
pub use offsets::{Bounds, EARLIEST, Isolation, LATEST};
pub use replicas::Moving;
use versions::Spoken;

pub const BACKOFF: Duration = Duration::from_millis(100);

/// How long a report waits for a figure that it can do without.
pub const BRIEFLY: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
#[group(id = "connection")]
pub struct Options {
    /// Brokers of the cluster, separated by commas
    #[arg(
        long,
        short,
        global = true,
        alias = "bootstrap-server",
        help_heading = "Connection"
    )]
    #[arg(value_name = "HOST:PORT", default_value = "127.0.0.1:9092")]
    #[arg(value_delimiter = ',', value_parser = host_and_port)]
    bootstrap: Vec<String>,
    /// A client.properties file with TLS and SASL settings
    #[arg(long, global = true, help_heading = "Connection", value_name = "FILE")]
    command_config: Option<PathBuf>,
    /// How long to keep trying while a broker is down or a leader moves
    #[arg(long, global = true, help_heading = "Connection")]
    #[arg(value_name = "TIME", default_value = "30s", value_parser = timeout)]
    timeout: Duration,
}

fn host_and_port(text: &str) -> std::result::Result<String, &'static str> {
    match text.trim().rsplit_once(':') {
        Some((host, port))
            if !host.is_empty() && !host.contains('/') && port.parse::<u16>().is_ok() =>
        {
            Ok(text.trim().to_owned())
        }
        _ => Err("expected HOST:PORT"),
    }
}

fn timeout(text: &str) -> std::result::Result<Duration, &'static str> {
    let allowed = Duration::from_secs(1)..=Duration::from_secs(24 * 3600);
    let timeout = humantime::parse_duration(text).ok();
    (timeout.filter(|timeout| allowed.contains(timeout))).ok_or("expected a time from 1s to 24h")
}

/// With the settings of `--command-config`, if there are any.
pub fn connector(config: Option<&Path>) -> Result<Connector> {
    let loaded = config.map(penstock_auth::load_connector).transpose();
    Ok(loaded.map_err(Error::new)?.unwrap_or_default())
}

impl Options {
    /// Tries each bootstrap broker once, so that a wrong address fails at once.
    pub fn connect(&self) -> Result<Remote> {
        // Short enough to leave time for other brokers when one is silent.
        let answer_timeout = (self.timeout / 3).clamp(BRIEFLY, Duration::from_secs(10));
        let mut remote = Remote {
            connector: connector(self.command_config.as_deref())?.with_timeout(answer_timeout),
            timeout: self.timeout,
            answer_timeout,
            addresses: self.bootstrap.iter().cloned().collect(),
            connections: HashMap::new(),
            brokers: BTreeMap::new(),
            controller: -1,
            cluster_id: None,
        };
        let mut causes = Vec::new();
        for _ in &self.bootstrap {
            match remote.refresh_brokers() {
                Ok(()) => return Ok(remote),
                Err(cause) => causes.push(cause.to_string()),
            }
            remote.turn_to_next();
        }
        Err(Error::new(causes.join("; ")).context("no broker in --bootstrap answers"))
    }

    /// What a suggested command needs to reach the same cluster.
    pub fn flag(&self) -> String {
        let config = self
            .command_config
            .as_ref()
            .map(|it| format!(" --command-config {}", it.display()));
        format!(
            "--bootstrap {}{}",
            self.bootstrap.join(","),
            config.unwrap_or_default()
        )
    }
}

pub struct Remote {
    connector: Connector,
    pub timeout: Duration,
    answer_timeout: Duration,
    /// Every broker heard of. The first gets the requests that any can answer.
    addresses: VecDeque<String>,
    connections: HashMap<String, Client>,
    /// Those that the latest metadata lists as live.
    pub brokers: BTreeMap<i32, Broker>,
    controller: i32,
    pub cluster_id: Option<String>,
}

impl Remote {
    /// Repeats `attempt` until it succeeds, fails for good or has taken `--timeout`.
    pub fn retry<T>(&mut self, attempt: impl FnMut(&mut Remote) -> Result<T>) -> Result<T> {
        self.retry_for(self.timeout, attempt)
    }

    pub fn retry_for<T>(
        &mut self,
        patience: Duration,
        mut attempt: impl FnMut(&mut Remote) -> Result<T>,
    ) -> Result<T> {
        let start = Instant::now();
        loop {
            match attempt(self) {
                Err(error) if error.may_pass() => {
                    self.turn_to_next();
                    if start.elapsed() >= patience {
                        return Err(error);
                    }
                }
                outcome => return outcome,
            }
            thread::sleep(BACKOFF);
        }
    }

    /// Leaves the broker that was last asked, which may be down or behind the times.
    pub fn turn_to_next(&mut self) {
        self.addresses.rotate_left(1);
    }

    /// Asks any broker, once.
    pub fn ask_any<R: Spoken>(&mut self, request: &R) -> Result<R::Response> {
        self.ask_at(&self.addresses[0].clone(), request)
    }

    /// Asks one broker, once.
    pub fn ask<R: Spoken>(&mut self, broker: i32, request: &R) -> Result<R::Response> {
        self.ask_at(&self.address_of(broker)?, request)
    }

    /// Asks several brokers at the same time, once.
    pub fn ask_each<R: Spoken>(
        &mut self,
        requests: &BTreeMap<i32, R>,
    ) -> BTreeMap<i32, Result<R::Response>> {
        let sent = Vec::from_iter(requests.iter().map(|(&broker, request)| {
            let pending = self.address_of(broker).and_then(|address| {
                let send = |client: &mut Client, version| client.send(version, request);
                Ok((self.exchange::<R, _>(&address, send)?, address))
            });
            (broker, pending)
        }));
        let answers = sent.into_iter().map(|(broker, pending)| {
            let answer = pending.and_then(|(pending, address)| {
                self.exchange::<R, _>(&address, |client, _| client.receive(pending))
            });
            (broker, answer)
        });
        answers.collect()
    }

    /// Sends a request that gets no response.
    pub fn post<R: Spoken>(&mut self, broker: i32, request: &R) -> Result {
        let send = |client: &mut Client, version| client.send(version, request).map(drop);
        self.exchange::<R, _>(&self.address_of(broker)?, send)
    }

    /// Asks a group's coordinator, once.
    pub fn ask_coordinator<R: Spoken>(&mut self, group: &str, request: &R) -> Result<R::Response> {
        let found = self.ask_any(&FindCoordinatorRequest::default().with_key(text(group)))?;
        check(found.error_code, found.error_message.as_ref())?;
        self.ask_at(&address(&found.host, found.port), request)
    }

    /// Sends a change to the cluster. It is never repeated, since the first may have been made.
    pub fn change<R: Spoken>(&mut self, request: &R) -> Result<R::Response> {
        let address = self.retry(|remote| {
            remote.refresh_brokers()?;
            let address = remote.address_of(remote.controller)?;
            // A connection may have died while the user thought about a question.
            remote.connections.remove(&address);
            remote.exchange::<R, _>(&address, |_, _| Ok(()))?;
            Ok(address)
        })?;
        let patience = self.timeout + self.answer_timeout;
        let answer = self.exchange::<R, _>(&address, |client, version| {
            client.set_read_timeout(patience)?;
            client.call(version, request)
        });
        self.connections.remove(&address);
        answer.map_err(|cause| cause.context("the change may or may not have been made"))
    }

    /// How long a broker may work on a [`Remote::change`].
    pub fn change_timeout_ms(&self) -> i32 {
        self.timeout.as_millis() as i32
    }

    /// How long a broker may work on any other request, so that it answers before we give up.
    pub fn answer_timeout_ms(&self) -> i32 {
        self.answer_timeout.as_millis() as i32 * 3 / 4
    }

    /// A client of the group's coordinator, for its offsets or to join it.
    pub fn group(&self, id: &str) -> Group {
        Group::new(&Vec::from(self.addresses.clone()).join(","), id)
            .with_connector(self.connector.clone())
            .with_patience(self.timeout)
    }

    fn address_of(&self, broker: i32) -> Result<String> {
        let found = self.brokers.get(&broker).map(|found| found.address.clone());
        found.ok_or_else(|| Error::of(Kind::Unreachable, format!("broker {broker} is down")))
    }

    fn ask_at<R: Spoken>(&mut self, address: &str, request: &R) -> Result<R::Response> {
        self.exchange::<R, _>(address, |client, version| client.call(version, request))
    }

    /// Runs `step` on the connection to `address`, with the version of `R` to use there.
    fn exchange<R: Spoken, T>(
        &mut self,
        address: &str,
        step: impl FnOnce(&mut Client, i16) -> std::result::Result<T, ClientError>,
    ) -> Result<T> {
        let mut client = match self.connections.remove(address) {
            Some(client) => client,
            None => self.connector.connect(address)?,
        };
        match (client.negotiate::<R>(R::SPOKEN)).and_then(|version| step(&mut client, version)) {
            Ok(outcome) => {
                self.connections.insert(address.to_owned(), client);
                Ok(outcome)
            }
            Err(ClientError::NoCommonVersion { api_key, .. }) => {
                let name = ApiKey::try_from(api_key).expect("a request that we can encode");
                let message = format!("{address} doesn't serve {name:?} requests");
                Err(Error::of(Kind::Unsupported, message))
            }
            Err(cause) => Err(Error::from(cause).context(address)),
        }
    }
}

pub fn text<T: From<StrBytes>>(text: &str) -> T {
    StrBytes::from_string(text.to_owned()).into()
}
