//! The runtimes that the engine has a disk for, and how each is started.

use std::fmt::{self, Display, Formatter};
use std::io;
use std::str::FromStr;

use compio::driver::{DriverType, ProactorBuilder};
use compio::runtime::Runtime;
use penstock_engine::disk::CompioDisk;
use serde::Serialize;

use super::drive::{Outcome, Run};
use crate::error::{During, Error};

/// A runtime that the engine can run on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(into = "String")]
#[non_exhaustive]
pub enum BackEnd {
    /// compio on io_uring, as the broker's shards use it.
    Compio,
    /// compio on epoll and a thread pool, as they do where io_uring is blocked.
    CompioEpoll,
    /// tokio-uring, with the cargo feature of that name.
    TokioUring,
    /// glommio, with the cargo feature of that name.
    Glommio,
}

impl BackEnd {
    pub(super) const ALL: [BackEnd; 4] = [
        BackEnd::Compio,
        BackEnd::CompioEpoll,
        BackEnd::TokioUring,
        BackEnd::Glommio,
    ];

    fn name(self) -> &'static str {
        match self {
            BackEnd::Compio => "compio",
            BackEnd::CompioEpoll => "compio-epoll",
            BackEnd::TokioUring => "tokio-uring",
            BackEnd::Glommio => "glommio",
        }
    }

    /// Says why this build or this machine can't run it, if so.
    pub(super) fn check(self) -> Result<(), Error> {
        let is_built_in = match self {
            BackEnd::Compio => true,
            BackEnd::CompioEpoll => return Ok(()),
            BackEnd::TokioUring => cfg!(feature = "tokio-uring"),
            BackEnd::Glommio => cfg!(feature = "glommio"),
        };
        if !is_built_in {
            return Err(self.not_built_in());
        }
        // The other runtimes panic without io_uring, so compio finds out for them.
        let ring = compio(DriverType::IoUring).map(drop);
        ring.during(format_args!("use io_uring, which {self} needs"))
    }

    fn not_built_in(self) -> Error {
        Error::Options(format!(
            "{self} is not built in: build with `cargo build --release --features {self}`"
        ))
    }

    /// Starts the runtime on this thread, and makes the run on it.
    pub(super) fn drive(self, run: &Run<'_>) -> Result<Outcome, Error> {
        let action = format!("start {self}");
        let on_compio = |driver| {
            let runtime = compio(driver).during(&action)?;
            runtime.block_on(run.on(CompioDisk::for_current_runtime))
        };
        match self {
            BackEnd::Compio => on_compio(DriverType::IoUring),
            BackEnd::CompioEpoll => on_compio(DriverType::Poll),
            #[cfg(feature = "tokio-uring")]
            BackEnd::TokioUring => {
                let runtime = tokio_uring::Runtime::new(&tokio_uring::builder()).during(&action)?;
                runtime.block_on(run.on(penstock_engine::disk::TokioUringDisk::for_current_runtime))
            }
            #[cfg(feature = "glommio")]
            BackEnd::Glommio => {
                let executor = glommio::LocalExecutorBuilder::default().make();
                (executor.during(&action)?)
                    .run(run.on(penstock_engine::disk::GlommioDisk::for_current_runtime))
            }
            #[allow(unreachable_patterns, reason = "with every feature on")]
            _ => Err(self.not_built_in()),
        }
    }
}

fn compio(driver: DriverType) -> io::Result<Runtime> {
    let mut proactor = ProactorBuilder::new();
    proactor.driver_type(driver);
    Runtime::builder().with_proactor(proactor).build()
}

impl Display for BackEnd {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl From<BackEnd> for String {
    fn from(back_end: BackEnd) -> String {
        back_end.name().to_owned()
    }
}

impl FromStr for BackEnd {
    type Err = Error;

    fn from_str(name: &str) -> Result<BackEnd, Error> {
        let found = BackEnd::ALL.into_iter().find(|known| known.name() == name);
        let names = BackEnd::ALL.map(BackEnd::name).join(", ");
        found.ok_or_else(|| Error::Options(format!("expected one of {names}")))
    }
}
