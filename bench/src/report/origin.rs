//! Where results came from: the command, the build and the machine.

use std::fmt::{self, Display, Formatter};
use std::time::SystemTime;
use std::{env, fs, thread};

use serde::{Deserialize, Serialize};

/// What a reader needs to repeat a measurement.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Origin {
    pub(crate) command: String,
    pub(crate) started: String,
    penstock_version: String,
    commit: Option<String>,
    pub(crate) debug_build: bool,
    machine: Machine,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
struct Machine {
    cpu: String,
    cores: usize,
    memory_bytes: u64,
    kernel: String,
}

impl Origin {
    /// Describes this process, which was built from `commit`.
    pub fn here(commit: Option<&str>) -> Origin {
        let arguments = env::args_os().map(|argument| quoted(&argument.to_string_lossy()));
        let processors = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
        let model =
            (processors.lines()).find_map(|line| line.strip_prefix("model name")?.split_once(':'));
        let (names, memory) = (rustix::system::uname(), rustix::system::sysinfo());
        Origin {
            command: Vec::from_iter(arguments).join(" "),
            started: humantime::format_rfc3339_seconds(SystemTime::now()).to_string(),
            penstock_version: env!("CARGO_PKG_VERSION").to_owned(),
            commit: commit.map(str::to_owned),
            debug_build: cfg!(debug_assertions),
            machine: Machine {
                cpu: model
                    .map_or(env::consts::ARCH, |(_, name)| name.trim())
                    .to_owned(),
                cores: thread::available_parallelism().map_or(1, usize::from),
                memory_bytes: (memory.totalram as usize as u64) * u64::from(memory.mem_unit),
                kernel: names.release().to_string_lossy().into_owned(),
            },
        }
    }
}

impl Display for Origin {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "Penstock {}", self.penstock_version)?;
        if let Some(commit) = &self.commit {
            write!(f, " ({commit})")?;
        }
        if self.debug_build {
            write!(f, " (a debug build)")?;
        }
        let Machine {
            cpu,
            cores,
            memory_bytes,
            kernel,
        } = &self.machine;
        let gib = *memory_bytes as f64 / f64::from(1 << 30);
        write!(
            f,
            " on {cores} cores of {cpu}, {gib:.0} GiB, Linux {kernel}"
        )
    }
}

/// As a shell would need it.
pub(crate) fn quoted(word: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_=+.,:/@%".contains(c);
    match !word.is_empty() && word.chars().all(is_plain) {
        true => word.to_owned(),
        false => format!("'{}'", word.replace('\'', "'\\''")),
    }
}
