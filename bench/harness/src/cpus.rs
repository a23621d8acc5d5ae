//! A choice of CPUs, with which brokers and load are kept apart.

use std::str::FromStr;

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use crate::error::{During, Error};

/// Some of the CPUs that this process may use, read from a list such as `0-3,8`.
#[derive(Clone, Debug)]
pub struct Cpus(Box<CpuSet>);

impl Cpus {
    /// All that the calling thread may use.
    pub fn allowed() -> Result<Cpus, Error> {
        (sched_getaffinity(None).map(|set| Cpus(set.into()))).during("find the allowed CPUs")
    }

    /// Confines the calling thread to these, and so all that it starts from now on.
    pub fn confine_this_thread(&self) -> Result<(), Error> {
        sched_setaffinity(None, &self.0).during("move the load to its CPUs")
    }

    pub(crate) fn set(&self) -> CpuSet {
        *self.0
    }
}

impl FromStr for Cpus {
    type Err = Error;

    fn from_str(list: &str) -> Result<Cpus, Error> {
        let allowed = Cpus::allowed()?.0;
        let mut chosen = CpuSet::new();
        for item in list.split(',') {
            let (first, last) = item.split_once('-').unwrap_or((item, item));
            let cpus = match (first.trim().parse(), last.trim().parse::<usize>()) {
                (Ok(first), Ok(last)) if first <= last => first..=last,
                _ => return Err(Error::Options("expected a list such as 0-3,8".to_owned())),
            };
            for cpu in cpus {
                if cpu >= CpuSet::MAX_CPU || !allowed.is_set(cpu) {
                    return Err(Error::Options(format!(
                        "this process may not use CPU {cpu}"
                    )));
                }
                chosen.set(cpu);
            }
        }
        Ok(Cpus(chosen.into()))
    }
}
