//! Why a routed request failed, and the one rule for whether to try it again.

use std::fmt::Display;
use std::sync::Arc;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::ApiKey;
use kafka_protocol::protocol::StrBytes;

use crate::error::ClientError;

pub(crate) type Result<T = ()> = std::result::Result<T, RequestError>;

/// A failure with a message for people. It is `Clone` because one lost connection fails every
/// partition of a request.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct RequestError {
    kind: ErrorKind,
    message: String,
    connection_error: Option<Arc<ClientError>>,
}

/// What a caller may need to tell apart.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ErrorKind {
    /// A broker answered with this error code.
    Refused(ResponseError),
    /// A broker could not be reached, or went silent.
    Unreachable,
    /// A broker doesn't yet show what it should.
    Stale,
    /// A broker doesn't serve the request.
    Unsupported,
    /// A change was sent and not answered, so it may or may not have been made.
    OutcomeUnknown,
    /// Any other failure that would happen again, such as a refused login.
    Other,
}

impl RequestError {
    /// An error of the caller's own, as for [`Router::retry`](crate::Router::retry).
    pub fn new(kind: ErrorKind, message: impl Display) -> RequestError {
        RequestError {
            kind,
            message: message.to_string(),
            connection_error: None,
        }
    }

    /// The failure of the connection to `address`.
    pub(super) fn at(address: &str, cause: ClientError) -> RequestError {
        let kind = match cause {
            ClientError::Connect { .. }
            | ClientError::Closed
            | ClientError::TimedOut
            | ClientError::Io(_) => ErrorKind::Unreachable,
            ClientError::NoCommonVersion { .. } => ErrorKind::Unsupported,
            ClientError::Tls(_)
            | ClientError::Authentication(_)
            | ClientError::Frame(_)
            | ClientError::OutOfOrder { .. } => ErrorKind::Other,
        };
        let message = match cause {
            ClientError::Connect { .. } => cause.to_string(),
            ClientError::NoCommonVersion { api_key, .. } => {
                let name = ApiKey::try_from(api_key).expect("a request that we can encode");
                format!("{address} doesn't serve {name:?} requests")
            }
            _ => format!("{address}: {cause}"),
        };
        RequestError {
            kind,
            message,
            connection_error: Some(Arc::new(cause)),
        }
    }

    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// Whether a broker answered with this error code.
    pub fn is(&self, code: ResponseError) -> bool {
        self.kind == ErrorKind::Refused(code)
    }

    /// Whether the same request may succeed later, or at another broker.
    pub fn is_retriable(&self) -> bool {
        match self.kind {
            // The markers of the producer's last transaction are still being written.
            ErrorKind::Refused(ResponseError::ConcurrentTransactions) => true,
            ErrorKind::Refused(code) => code.is_retriable(),
            ErrorKind::Unreachable | ErrorKind::Stale => true,
            ErrorKind::Unsupported | ErrorKind::OutcomeUnknown | ErrorKind::Other => false,
        }
    }

    /// How the connection failed, if that is the cause.
    pub fn connection_error(&self) -> Option<&ClientError> {
        self.connection_error.as_deref()
    }

    /// Puts what was being done before the cause.
    pub fn context(mut self, doing: impl Display) -> RequestError {
        self.message = format!("{doing}: {}", self.message);
        self
    }

    pub(super) fn with_kind(self, kind: ErrorKind) -> RequestError {
        RequestError { kind, ..self }
    }
}

impl From<ResponseError> for RequestError {
    /// `NotEnoughReplicas` reads "not enough replicas (error 19)".
    fn from(code: ResponseError) -> RequestError {
        let mut words = String::new();
        for letter in code.to_string().chars() {
            if letter.is_uppercase() && !words.is_empty() {
                words.push(' ');
            }
            words.push(letter.to_ascii_lowercase());
        }
        refusal(code, &words)
    }
}

/// Turns one of Kafka's error codes, with the broker's words for it if any, into an error.
pub fn check(code: i16, message: Option<&StrBytes>) -> Result {
    let Some(code) = ResponseError::try_from_code(code) else {
        return Ok(());
    };
    Err(match message.filter(|message| !message.is_empty()) {
        Some(message) => refusal(code, message.trim_end_matches('.')),
        None => code.into(),
    })
}

fn refusal(code: ResponseError, words: &str) -> RequestError {
    let message = format!("{words} (error {})", code.code());
    RequestError::new(ErrorKind::Refused(code), message)
}
