//! Why a subcommand failed, whether trying again may help, and the exit status that says so.

use std::fmt::{self, Display};
use std::io;
use std::process::ExitCode;

use kafka_protocol::ResponseError;
use kafka_protocol::protocol::StrBytes;
use penstock_client::{ClientError, GroupError};

use crate::terminal::tell;

pub type Result<T = ()> = std::result::Result<T, Error>;

#[derive(Clone, Debug)]
pub struct Error {
    pub kind: Kind,
    message: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    /// A broker answered with this error code.
    Refused(ResponseError),
    /// A broker could not be reached, or went silent.
    Unreachable,
    /// A broker doesn't yet show a change that was made.
    Stale,
    /// A broker doesn't serve the request.
    Unsupported,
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

    pub fn is(&self, code: ResponseError) -> bool {
        self.kind == Kind::Refused(code)
    }

    /// Whether the same request may succeed later, or at another broker.
    pub fn may_pass(&self) -> bool {
        match self.kind {
            Kind::Refused(code) => code.is_retriable(),
            kind => matches!(kind, Kind::Unreachable | Kind::Stale),
        }
    }

    /// Prints it. The statuses above 128 are those of a process that the signal ended.
    pub fn report(&self) -> ExitCode {
        let (label, status) = match self.kind {
            Kind::ClosedOutput => return ExitCode::from(141),
            Kind::Interrupted => ("interrupted", 130),
            Kind::Found => ("found", 3),
            _ => ("error", 1),
        };
        tell(format!("{label}: {self}"));
        ExitCode::from(status)
    }
}

/// Turns one of Kafka's error codes, with the broker's words for it if any, into an error.
pub fn check(code: i16, message: Option<&StrBytes>) -> Result {
    let Some(code) = ResponseError::try_from_code(code) else {
        return Ok(());
    };
    Err(match message.filter(|message| !message.is_empty()) {
        Some(message) => {
            let message = format!("{} (error {})", message.trim_end_matches('.'), code.code());
            Error::of(Kind::Refused(code), message)
        }
        None => code.into(),
    })
}

impl From<ResponseError> for Error {
    /// `NotEnoughReplicas` reads "not enough replicas (error 19)".
    fn from(code: ResponseError) -> Error {
        let mut words = String::new();
        for letter in code.to_string().chars() {
            if letter.is_uppercase() && !words.is_empty() {
                words.push(' ');
            }
            words.push(letter.to_ascii_lowercase());
        }
        let message = format!("{words} (error {})", code.code());
        Error::of(Kind::Refused(code), message)
    }
}

impl From<ClientError> for Error {
    fn from(cause: ClientError) -> Error {
        let kind = match cause {
            ClientError::NoCommonVersion { .. } => Kind::Unsupported,
            ClientError::Frame(_) | ClientError::OutOfOrder { .. } => Kind::Other,
            ClientError::Tls(_) | ClientError::Authentication(_) => Kind::Other,
            _ => Kind::Unreachable,
        };
        Error::of(kind, cause)
    }
}

impl From<GroupError> for Error {
    fn from(cause: GroupError) -> Error {
        match cause {
            GroupError::Rejoin(code) | GroupError::Refused(code) => code.into(),
            GroupError::Client(cause) => cause.into(),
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
