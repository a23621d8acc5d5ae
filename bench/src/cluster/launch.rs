//! The ports, folders and settings of Penstock nodes on loopback.
//!
//! Whatever their configuration names, they bind only 127.0.0.1 and reach only one another.

use std::net::{Ipv4Addr, SocketAddrV4};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fs, io};

use rustix::net::{self, AddressFamily, SocketFlags, SocketType};

use super::{Cpus, Kafka};
use crate::error::{During, Error};
use crate::sys;

const MAX_BROKERS: u16 = 32;
const FOLDER_PREFIX: &str = "node-";

/// [`Launch::command`] sets these, or a key that outranks them.
const RESERVED_KEYS: [&str; 14] = [
    "node.id",
    "broker.id",
    "process.roles",
    "listeners",
    "advertised.listeners",
    "listener.security.protocol.map",
    "inter.broker.listener.name",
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
    pub(crate) kafka: Option<Kafka>,
}

/// A port that the kernel gives to no one who asks for a free one. It is bound but not listened
/// on, which lets a node that names it bind it too.
#[derive(Debug)]
pub(crate) struct Port {
    pub(crate) address: SocketAddrV4,
    _claim: OwnedFd,
}

/// In order of node id, from 1.
#[derive(Debug)]
pub(super) struct Ports {
    pub(super) clients: Vec<Port>,
    voters: Vec<Port>,
    /// Empty unless the brokers serve metrics.
    pub(super) metrics: Vec<Port>,
}

impl Port {
    pub(crate) fn claim(number: u16) -> io::Result<Port> {
        let (family, kind) = (AddressFamily::INET, SocketType::STREAM);
        let socket = net::socket_with(family, kind, SocketFlags::CLOEXEC, None)?;
        net::sockopt::set_socket_reuseaddr(&socket, true)?;
        net::bind(&socket, &SocketAddrV4::new(Ipv4Addr::LOCALHOST, number))?;
        Ok(Port {
            address: net::getsockname(&socket)?.try_into()?,
            _claim: socket,
        })
    }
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
        }
    }

    pub(crate) fn validate(&self) -> Result<(), Error> {
        let refuse = |text| Err(Error::Options(text));
        if !(1..=MAX_BROKERS).contains(&self.brokers) {
            return refuse(format!("--brokers must be from 1 to {MAX_BROKERS}"));
        }
        let (port, ports) = (self.port, self.brokers + self.voters());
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

    pub(super) fn claim_ports(&self, serves_metrics: bool) -> Result<Ports, Error> {
        let claim = |index| {
            let number = if self.port == 0 { 0 } else { self.port + index };
            Port::claim(number).during(format_args!("listen on 127.0.0.1:{number}"))
        };
        let all = (0..self.brokers + self.voters()).map(claim);
        let mut clients = all.collect::<Result<Vec<_>, _>>()?;
        let voters = clients.split_off(self.brokers.into());
        let mut metrics = Vec::new();
        if serves_metrics && self.kafka.is_none() {
            for _ in 0..self.brokers {
                metrics.push(Port::claim(0).during("claim a port for metrics")?);
            }
        }
        Ok(Ports {
            clients,
            voters,
            metrics,
        })
    }

    /// Where node `id` keeps its data.
    pub(crate) fn folder(home: &Path, id: usize) -> PathBuf {
        home.join(format!("{FOLDER_PREFIX}{id}"))
    }

    /// Runs node `id`, with its folder inside `home`.
    pub(super) fn command(&self, id: usize, ports: &Ports, home: &Path) -> Result<Command, Error> {
        let mut listeners = format!("PLAINTEXT://{}", ports.clients[id - 1].address);
        let mut roles = "broker,controller";
        match ports.voters.get(id - 1) {
            Some(port) => listeners += &format!(",CONTROLLER://{}", port.address),
            None if self.brokers > 1 => roles = "broker",
            None => {}
        }
        let voters = (1..).zip(&ports.voters);
        let voters: Vec<_> = voters
            .map(|(id, port)| format!("{id}@{}", port.address))
            .collect();
        let folder = Launch::folder(home, id);
        let metrics = ports.metrics.get(id - 1);
        let metrics = metrics.map_or_else(String::new, |port| port.address.to_string());
        let own = [
            ("node.id", &*id.to_string()),
            ("process.roles", roles),
            ("listeners", &listeners),
            ("controller.quorum.voters", &voters.join(",")),
            ("metrics.listener", &metrics),
        ];
        self.command_with(&own, &folder)
    }

    /// Runs a node on `folder`, with `own` settings that say which it is and where it listens.
    pub(crate) fn command_with(
        &self,
        own: &[(&str, &str)],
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
        let settings = chosen.chain(fixed).chain(own.iter().copied());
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
        let mut command = Command::new(&self.program);
        command.arg("serve");
        // Such variables describe another node, or a client of one.
        let names = std::env::vars_os().map(|(name, _)| name);
        for name in names {
            let text = name.to_string_lossy();
            if text.starts_with("KAFKA_") || text.starts_with("PENSTOCK_IMAGE_") {
                command.env_remove(&name);
            }
        }
        if let Some(config) = &self.config {
            command.arg("--config").arg(config);
        }
        for (key, value) in settings {
            command.arg("--override").arg(format!("{key}={value}"));
        }
        command
    }
}
