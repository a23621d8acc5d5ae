//! Why a subcommand failed, and the exit status that says so.

use std::fmt::{self, Display};
use std::io;
use std::process::ExitCode;

use penstock_client::{GroupError, RequestError};

pub type Result<T = ()> = std::result::Result<T, Error>;

#[derive(Clone, Debug)]
pub struct Error {
    pub kind: Kind,
    message: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    /// A check ran to its end, and found something wrong.
    Found,
    /// A signal ended the work early.
    Interrupted,
    /// Nobody reads standard output any more.
    ClosedOutput,
    Other,
}

impl Error {
    pub fn new(message: impl Display) -> Error {
        Error::of(Kind::Other, message)
    }

    pub fn of(kind: Kind, message: impl Display) -> Error {
        let message = message.to_string();
        Error { kind, message }
    }

    /// A failure to write to standard output.
    pub fn output(cause: io::Error) -> Error {
        match cause.kind() {
            io::ErrorKind::BrokenPipe => Error::of(Kind::ClosedOutput, cause),
            _ => Error::new(format!("cannot write the output: {cause}")),
        }
    }

    /// Puts what was being done before the cause.
    pub fn context(self, doing: impl Display) -> Error {
        Error::of(self.kind, format!("{doing}: {self}"))
    }

    /// The statuses above 128 are those of a process that the signal ended.
    pub fn exit_code(&self) -> ExitCode {
        ExitCode::from(match self.kind {
            Kind::Other => 1,
            Kind::Found => 3,
            Kind::Interrupted => 130,
            Kind::ClosedOutput => 141,
        })
    }

    /// The line for standard error. A closed pipe ends the command quietly.
    pub fn line(&self) -> Option<String> {
        let label = match self.kind {
            Kind::Other => "error",
            Kind::Found => "found",
            Kind::Interrupted => "interrupted",
            Kind::ClosedOutput => return None,
        };
        Some(format!("{label}: {self}"))
    }
}

impl From<RequestError> for Error {
    fn from(cause: RequestError) -> Error {
        Error::new(cause)
    }
}

impl From<GroupError> for Error {
    fn from(cause: GroupError) -> Error {
        match cause {
            GroupError::Rejoin(code) | GroupError::Refused(code) => RequestError::from(code).into(),
            other => Error::new(other),
        }
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}
