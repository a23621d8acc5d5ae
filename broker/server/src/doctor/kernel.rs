//! Checks the kernel's release, io_uring, and the process's limits.

use std::{fs, io};

use crate::runtime::{Backend, RingShortage};
use penstock_config::{Config, IoBackend};
use rustix::io::Errno;
use rustix::process::{Resource, getrlimit};

use super::finding::Finding;

/// The first release with every flag that a shard asks of its ring.
const TUNED_FROM: (u32, u32) = (6, 0);
/// The descriptors that a node needs to start, apart from those of its shards.
const NODE_FILES: u64 = 12;
/// The descriptors of each shard's ring and its wake-up.
const SHARD_FILES: u64 = 2;
/// An allowance for each shard's journals, peers and segments in use.
const BUSY_SHARD_FILES: u64 = 64;

pub(super) fn check(config: &Config, shards: usize) -> Vec<Finding> {
    let mut findings = vec![release(), rings(config, shards), open_files(config, shards)];
    findings.extend(getrlimit(Resource::Fsize).current.map(|bytes| {
        let found = format!("the kernel ends the process when a file grows past {bytes} bytes");
        Finding::warning("file-size", found)
            .advise("lift the limit: `ulimit -f unlimited`, or LimitFSIZE=infinity in a unit")
    }));
    findings
}

fn release() -> Finding {
    let system = rustix::system::uname();
    let release = system.release().to_string_lossy();
    let mut numbers = release.split(['.', '-', '+']).map(str::parse::<u32>);
    match (numbers.next(), numbers.next()) {
        (Some(Ok(major)), Some(Ok(minor))) if (major, minor) < TUNED_FROM => {
            let found = format!("Linux {release} lacks some of what the shards ask of io_uring");
            Finding::warning("kernel", found).advise("use Linux 6.0 or later")
        }
        _ => Finding::fine("kernel", format!("Linux {release}")),
    }
}

fn rings(config: &Config, shards: usize) -> Finding {
    const CHECK: &str = "io_uring";
    if shards == 0 {
        return Finding::fine(CHECK, "not used by a node that is only a controller");
    } else if config.io_backend == IoBackend::Epoll {
        return Finding::fine(CHECK, "not used, since io.backend is epoll");
    }
    let Err(RingShortage { made, error }) = Backend::try_rings(shards) else {
        return Finding::fine(CHECK, format!("a ring for each shard ({shards})"));
    };
    let finding = match (made, config.io_backend) {
        (0, IoBackend::Auto) => {
            let found = format!("not available ({error}), so the broker would serve on epoll");
            Finding::warning(CHECK, found)
        }
        (0, _) => {
            let found = format!("not available ({error}), and io.backend demands it");
            Finding::problem(CHECK, found)
        }
        _ => {
            let found = format!("only {made} of the {shards} shards get a ring ({error})");
            Finding::problem(CHECK, found)
        }
    };
    let advice = RingRestrictions::read().advice(&error);
    finding.advise(format!("{advice}; or set io.backend=epoll"))
}

/// The settings that can keep a process from using io_uring.
#[derive(Default)]
struct RingRestrictions {
    /// `kernel.io_uring_disabled`, which is 0 where the kernel has no such switch.
    disabled: u8,
    has_seccomp_filter: bool,
    memlock_bytes: Option<u64>,
}

impl RingRestrictions {
    fn read() -> RingRestrictions {
        let text = |path| fs::read_to_string(path).unwrap_or_default();
        let disabled = text("/proc/sys/kernel/io_uring_disabled").trim().parse();
        RingRestrictions {
            disabled: disabled.unwrap_or(0),
            has_seccomp_filter: text("/proc/self/status").contains("Seccomp:\t2"),
            memlock_bytes: getrlimit(Resource::Memlock).current,
        }
    }

    fn advice(&self, error: &io::Error) -> String {
        let advice = match (Errno::from_io_error(error), self.memlock_bytes) {
            (Some(Errno::MFILE), _) => "raise the limit of open files",
            (Some(Errno::NOMEM), Some(bytes)) => {
                return format!(
                    "rings count as locked memory, of which this user may have {} KiB: raise \
                     `ulimit -l`, or LimitMEMLOCK in a unit",
                    bytes >> 10
                );
            }
            (Some(Errno::NOMEM), None) => "free some memory",
            (Some(Errno::PERM), _) if self.disabled == 1 => {
                "add this user to the group that the sysctl kernel.io_uring_group names, or run \
                 `sysctl kernel.io_uring_disabled=0`"
            }
            (Some(Errno::PERM), _) if self.disabled > 1 => {
                "run `sysctl kernel.io_uring_disabled=0`"
            }
            _ if self.has_seccomp_filter => {
                "have the seccomp filter, which is a container's profile or a unit's \
                 SystemCallFilter, allow io_uring_setup, io_uring_enter and io_uring_register"
            }
            (Some(Errno::PERM | Errno::ACCESS), _) => "have SELinux or AppArmor allow io_uring",
            _ => "use a kernel that is built with io_uring",
        };
        advice.to_owned()
    }
}

fn open_files(config: &Config, shards: usize) -> Finding {
    const CHECK: &str = "open-files";
    let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    let least = NODE_FILES + SHARD_FILES * shards as u64;
    let wanted = match shards as u64 {
        0 => least + BUSY_SHARD_FILES,
        shards => {
            let bounded = config.max_connections + config.max_open_segments;
            least + BUSY_SHARD_FILES * shards + bounded as u64
        }
    };
    let raise = format!("raise it to {wanted} or more: `ulimit -Hn`, or LimitNOFILE in a unit");
    if limit < least {
        Finding::problem(CHECK, format!("a limit of {limit} is too low to start")).advise(raise)
    } else if limit < wanted {
        let found = format!(
            "a limit of {limit} runs out before max.connections and log.max.open.segments do"
        );
        Finding::warning(CHECK, found).advise(format!("{raise}; or lower those settings"))
    } else {
        Finding::fine(CHECK, format!("a limit of {limit}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The sysctl applies to the whole machine, so no test may really set it.
    #[test]
    fn the_sysctl_is_blamed_only_when_it_is_set_and_explains_the_error() {
        let advice = |disabled, errno: Errno| {
            let restrictions = RingRestrictions {
                disabled,
                ..RingRestrictions::default()
            };
            restrictions.advice(&errno.into())
        };
        assert!(advice(1, Errno::PERM).contains("kernel.io_uring_group"));
        assert_eq!(
            advice(2, Errno::PERM),
            "run `sysctl kernel.io_uring_disabled=0`"
        );
        assert!(advice(0, Errno::PERM).contains("SELinux"));
        assert!(advice(2, Errno::NOSYS).contains("built with io_uring"));
    }
}
