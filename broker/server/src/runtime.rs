//! Which cores the shards run on, and how they do their I/O.

use std::{fmt, io};

use compio::driver::{DriverType, ProactorBuilder};
use compio::runtime::Runtime;
use penstock_config::IoBackend;
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

const RING_ENTRIES: u32 = 1024;

/// The core of each shard, if shards are pinned.
pub struct Cores(pub Vec<Option<usize>>);

impl Cores {
    /// One shard for each core that the process's affinity and CPU quota allow, unless `shards`
    /// says otherwise. They are pinned only if each allowed core gets exactly one.
    pub fn plan(shards: Option<usize>) -> Cores {
        let allowed = sched_getaffinity(None).unwrap_or_default();
        let cores: Vec<_> = (0..CpuSet::MAX_CPU)
            .filter(|core| allowed.is_set(*core))
            .map(Some)
            .collect();
        let shards =
            shards.unwrap_or_else(|| std::thread::available_parallelism().map_or(1, usize::from));
        Cores(if shards == cores.len() {
            cores
        } else {
            vec![None; shards]
        })
    }
}

/// How the shards do their I/O.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backend {
    IoUring,
    Epoll,
}

impl fmt::Display for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Backend::IoUring {
            "io_uring"
        } else {
            "epoll"
        })
    }
}

/// The kernel gave fewer rings than were asked for.
#[derive(Debug)]
pub struct RingShortage {
    /// How many it gave.
    pub made: usize,
    /// Why it refused the next.
    pub error: io::Error,
}

impl Backend {
    /// Fails, with the kernel's reason, if io_uring is demanded and can't be had.
    pub fn choose(wanted: IoBackend) -> io::Result<Backend> {
        if wanted == IoBackend::Epoll {
            return Ok(Backend::Epoll);
        }
        match Backend::IoUring.runtime(None) {
            Ok(_) => Ok(Backend::IoUring),
            Err(error) if wanted == IoBackend::IoUring => Err(error),
            Err(error) => {
                tracing::warn!("io_uring is not available ({error}): serving on epoll");
                Ok(Backend::Epoll)
            }
        }
    }

    /// Checks that `count` rings can be open at once, as that many shards need.
    pub fn try_rings(count: usize) -> Result<(), RingShortage> {
        let ring = |made| {
            Backend::IoUring
                .runtime(None)
                .map_err(|error| RingShortage { made, error })
        };
        (0..count)
            .map(ring)
            .collect::<Result<Vec<_>, _>>()
            .map(drop)
    }

    /// A runtime for the current thread, which is pinned to `core` if there is one.
    pub fn runtime(self, core: Option<usize>) -> io::Result<Runtime> {
        if let Some(core) = core {
            let mut only = CpuSet::new();
            only.set(core);
            sched_setaffinity(None, &only)?;
        }
        let mut plain = ProactorBuilder::new();
        plain.capacity(RING_ENTRIES);
        plain.driver_type(if self == Backend::IoUring {
            DriverType::IoUring
        } else {
            DriverType::Poll
        });
        // A shard enters the kernel often, so completions needn't interrupt it. Linux has these
        // flags from 6.0.
        let mut tuned = plain.clone();
        tuned
            .single_issuer(true)
            .coop_taskrun(true)
            .taskrun_flag(true);
        let build = |driver| Runtime::builder().with_proactor(driver).build();
        build(tuned).or_else(|_| build(plain))
    }
}
