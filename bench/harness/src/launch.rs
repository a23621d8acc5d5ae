//! The ports, folders and settings of Penstock nodes on loopback.
//!
//! Whatever their configuration names, they bind only 127.0.0.1 and reach only one another.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use penstock_client::Connector;

use crate::cpus::Cpus;
use crate::error::{During, Error};
use crate::kafka::Kafka;
use crate::placement::{Listener, Placement};
use crate::port::Port;
use crate::sys;

const MAX_BROKERS: u16 = 32;
const FOLDER_PREFIX: &str = "node-";

/// [`Launch::node_command`] sets these, or a key that outranks them.
const RESERVED_KEYS: [&str; 15] = [
    "node.id",
    "broker.id",
    "process.roles",
    "listeners",
    "advertised.listeners",
    "listener.security.protocol.map",
    "inter.broker.listener.name",
    "security.inter.broker.protocol",
    "controller.listener.names",
    "controller.quorum.voters",
    "controller.quorum.bootstrap.servers",
    "log.dirs",
    "log.dir",
    "metadata.log.dir",
    "metrics.listener",
];

/// How to start a lone Penstock broker, or a cluster of them.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Launch {
    /// The `penstock` executable.
    pub program: PathBuf,
    /// An existing folder, in which the brokers get a temporary one.
    pub dir: PathBuf,
    /// Keep the data in `dir` itself, where the next start finds it. A lab refuses this.
    pub keep_data: bool,
    /// How many brokers. The first three vote, or the first alone if there are fewer.
    pub brokers: u16,
    /// The first of consecutive ports: the brokers', then the voters'. 0 takes free ones.
    pub port: u16,
    /// A `server.properties` file. Its node id, listeners, quorum and folders are overridden.
    pub config: Option<PathBuf>,
    /// Broker settings that take precedence over the file.
    pub overrides: Vec<(String, String)>,
    /// The only CPUs that the brokers may run on.
    pub cpus: Option<Cpus>,
    /// Starts this in place of `program`, and without `config`.
    pub kafka: Option<Kafka>,
    /// Has the clients' listener use TLS, and says how to connect. `overrides` name the certificate.
    pub tls: Option<Connector>,
}

/// In order of node id, from 1.
#[derive(Debug)]
pub(crate) struct Ports {
    pub(crate) clients: Vec<Port>,
    voters: Vec<Port>,
    /// Empty unless the brokers serve metrics.
    pub(crate) metrics: Vec<Port>,
}

impl Launch {
    /// A lone broker with default settings, a free port and a temporary folder.
    pub fn new(program: PathBuf, dir: PathBuf) -> Launch {
        Launch {
            program,
            dir,
            keep_data: false,
            brokers: 1,
            port: 0,
            config: None,
            overrides: Vec::new(),
            cpus: None,
            kafka: None,
            tls: None,
        }
    }

    /// Refuses what could not start, or would reach outside loopback and `dir`.
    pub fn validate(&self) -> Result<(), Error> {
        let refuse = |text| Err(Error::Options(text));
        if !(1..=MAX_BROKERS).contains(&self.brokers) {
            return refuse(format!("--brokers must be from 1 to {MAX_BROKERS}"));
        }
        let port = self.port;
        let ports = self.brokers + self.voters();
        if port.checked_add(ports - 1).is_none() {
            return refuse(format!("--port {port} leaves no room for {ports} ports"));
        }
        if let Some(config) = &self.config {
            fs::File::open(config).during(format_args!("read {}", config.display()))?;
        }
        // The broker would read such a name as another folder's, and write there.
        if self.dir.to_str().is_none_or(|dir| dir.contains(',')) {
            return refuse(format!(
                "--dir {} cannot go in log.dirs, which takes UTF-8 names without commas",
                self.dir.display()
            ));
        }
        let mut keys = self.overrides.iter().map(|(key, _)| key.as_str());
        if let Some(key) = keys.find(|key| RESERVED_KEYS.contains(key)) {
            return refuse(format!(
                "--override cannot set {key}: these brokers run on 127.0.0.1, under --dir. Start \
                 any others with `penstock serve`"
            ));
        }
        if self.keep_data {
            self.check_kept_data()?;
        }
        Ok(())
    }

    /// Fewer nodes would leave partitions or the quorum waiting, and more may have other voters.
    fn check_kept_data(&self) -> Result<(), Error> {
        let dir = self.dir.display();
        let entries = fs::read_dir(&self.dir).during(format_args!("read {dir}"))?;
        let ids = entries.flatten().filter_map(|entry| {
            let name = entry.file_name();
            name.to_str()?.strip_prefix(FOLDER_PREFIX)?.parse().ok()
        });
        match ids.max() {
            Some::<u16>(last) if last != self.brokers => Err(Error::Options(format!(
                "{dir} holds a cluster of {last}: give --brokers {last}, or another --dir"
            ))),
            _ => Ok(()),
        }
    }

    /// How many nodes have a controller listener. Two voters would tolerate no more than one does.
    fn voters(&self) -> u16 {
        match self.brokers {
            0 | 1 if self.kafka.is_none() => 0,
            0..=2 => 1,
            _ => 3,
        }
    }

    pub(crate) fn claim_ports(&self, serves_metrics: bool) -> Result<Ports, Error> {
        let claim = |index| match self.port {
            0 => Port::free(),
            first => Port::chosen(first + index),
        };
        let all = (0..self.brokers + self.voters()).map(claim);
        let mut clients = all.collect::<Result<Vec<_>, _>>()?;
        let voters = clients.split_off(self.brokers.into());
        let mut metrics = Vec::new();
        if serves_metrics && self.kafka.is_none() {
            for _ in 0..self.brokers {
                metrics.push(Port::free()?);
            }
        }
        Ok(Ports {
            clients,
            voters,
            metrics,
        })
    }

    /// Where node `id` keeps its data.
    pub fn folder(home: &Path, id: usize) -> PathBuf {
        home.join(format!("{FOLDER_PREFIX}{id}"))
    }

    /// Runs node `id`, with its folder inside `home`.
    pub(crate) fn command(&self, id: usize, ports: &Ports, home: &Path) -> Result<Command, Error> {
        let quorum = ports.voters.get(id - 1).map(Listener::on);
        let placement = Placement {
            id,
            clients: Some(Listener::on(&ports.clients[id - 1])),
            peers: None,
            quorum,
            is_controller: quorum.is_some() || self.brokers == 1,
            voters: (1..).zip(ports.voters.iter().map(Port::address)).collect(),
        };
        let mut own = placement.settings();
        if let Some(port) = ports.metrics.get(id - 1) {
            own.insert("metrics.listener", port.address().to_string());
        }
        if self.tls.is_some() {
            let protocols = "PLAINTEXT:SSL,CONTROLLER:PLAINTEXT";
            own.insert("listener.security.protocol.map", protocols.to_owned());
        }
        self.node_command(&own, &Launch::folder(home, id))
    }

    /// Runs a node on `folder`, with `own` settings such as those of a [`Placement`].
    pub fn node_command(
        &self,
        own: &BTreeMap<&str, String>,
        folder: &Path,
    ) -> Result<Command, Error> {
        let fixed = [
            ("advertised.listeners", ""),
            (
                "listener.security.protocol.map",
                "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT",
            ),
            ("inter.broker.listener.name", "PLAINTEXT"),
            ("security.inter.broker.protocol", ""),
            ("controller.listener.names", ""),
            ("controller.quorum.bootstrap.servers", ""),
            ("metrics.listener", ""),
            ("log.dirs", &folder.display().to_string()),
        ];
        let chosen = self.overrides.iter().map(|(key, value)| (&**key, &**value));
        let own = own.iter().map(|(key, value)| (*key, &**value));
        let settings = chosen.chain(fixed).chain(own);
        let mut command = match &self.kafka {
            Some(kafka) => kafka.command(settings, folder)?,
            None => self.serve(settings),
        };
        if let Some(cpus) = &self.cpus {
            sys::confine(&mut command, cpus.set());
        }
        Ok(command)
    }

    fn serve<'a>(&self, settings: impl Iterator<Item = (&'a str, &'a str)>) -> Command {
        let mut command = penstock_command(&self.program, &["serve"], settings);
        if let Some(config) = &self.config {
            command.arg("--config").arg(config);
        }
        command
    }
}

/// Runs a subcommand of `program` that takes a node's settings, as `serve` does.
///
/// It inherits no variable of a container image, since those describe another node or its client.
pub fn penstock_command<'a>(
    program: &Path,
    words: &[&str],
    settings: impl IntoIterator<Item = (&'a str, &'a str)>,
) -> Command {
    let mut command = Command::new(program);
    command.args(words);
    for (name, _) in env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("KAFKA_") || text.starts_with("PENSTOCK_IMAGE_") {
            command.env_remove(&name);
        }
    }
    for (key, value) in settings {
        command.arg("--override").arg(format!("{key}={value}"));
    }
    command
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_override_of_any_setting_that_a_launch_fixes_is_refused() {
        let mut launch = Launch::new(PathBuf::new(), PathBuf::new());
        launch.brokers = 3;
        let ports = launch.claim_ports(true).unwrap();
        let command = launch.command(1, &ports, Path::new("home")).unwrap();
        let fixed = (command.get_args()).filter_map(|word| word.to_str()?.split_once('='));
        let keys = Vec::from_iter(fixed.map(|(key, _)| key));
        assert!(keys.contains(&"log.dirs"));
        for key in keys {
            launch.overrides = vec![(key.to_owned(), "mine".to_owned())];
            let text = launch.validate().expect_err(key).to_string();
            assert!(text.contains(&format!("cannot set {key}")), "{text}");
        }
    }
}
