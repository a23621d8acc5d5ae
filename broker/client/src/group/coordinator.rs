//! The connection to a group's coordinator, made anew whenever that moves or goes silent.
//!
//! Any broker that has been heard of can be asked, so the bootstrap brokers need not stay up.

use std::collections::VecDeque;
use std::thread;
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError;
use kafka_protocol::ResponseError::{
    CoordinatorLoadInProgress, CoordinatorNotAvailable, NotCoordinator, RequestTimedOut,
};
use kafka_protocol::messages::{
    FindCoordinatorRequest, JoinGroupRequest, MetadataRequest, SyncGroupRequest,
};
use kafka_protocol::protocol::{Request, StrBytes};

use super::error::{GroupError, check};
use crate::connection::{Client, Connector, address};
use crate::error::ClientError;

const BACKOFF: Duration = Duration::from_millis(50);
/// Twice what a coordinator allows a commit by default.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);
/// A join waits for the slowest member, and other clients allow themselves five minutes.
const REBALANCE_TIMEOUT: Duration = Duration::from_secs(310);

#[derive(Debug)]
pub(super) struct Coordinator {
    pub(super) patience: Duration,
    pub(super) connector: Connector,
    key: StrBytes,
    /// The addresses of the known brokers, which are asked in turn. There is always one.
    brokers: VecDeque<String>,
    connection: Option<Client>,
}

impl Coordinator {
    pub(super) fn new(bootstrap: &str, key: StrBytes) -> Coordinator {
        Coordinator {
            patience: Duration::from_secs(60),
            connector: Connector::default(),
            key,
            brokers: bootstrap
                .split(',')
                .map(|one| one.trim().to_owned())
                .collect(),
            connection: None,
        }
    }

    /// Repeats `request`, finding the coordinator anew each time, until the error code that `code`
    /// reads from its response is not a retriable one.
    pub(super) fn call<R: Request>(
        &mut self,
        version: i16,
        request: &R,
        code: impl Fn(&R::Response) -> i16,
    ) -> Result<R::Response, GroupError> {
        let mut failing_since = None;
        loop {
            let error = match self.attempt(version, request) {
                Ok(response) => match ResponseError::try_from_code(code(&response)) {
                    Some(error) if is_retriable(error) => GroupError::Refused(error),
                    _ => return Ok(response),
                },
                Err(error) => error,
            };
            self.connection = None;
            let is_fatal = match error {
                GroupError::Refused(error) => !is_retriable(error),
                _ => matches!(error, GroupError::Client(ClientError::Frame(_))),
            };
            if is_fatal || failing_since.get_or_insert_with(Instant::now).elapsed() >= self.patience
            {
                return Err(error);
            }
            thread::sleep(BACKOFF);
        }
    }

    fn attempt<R: Request>(
        &mut self,
        version: i16,
        request: &R,
    ) -> Result<R::Response, GroupError> {
        let connection = match self.connection.take() {
            Some(connection) => connection,
            None => self.find()?,
        };
        let connection = self.connection.insert(connection);
        let waits = [JoinGroupRequest::KEY, SyncGroupRequest::KEY].contains(&R::KEY);
        connection.set_read_timeout(if waits {
            REBALANCE_TIMEOUT
        } else {
            ANSWER_TIMEOUT
        })?;
        Ok(connection.call(version, request)?)
    }

    fn find(&mut self) -> Result<Client, GroupError> {
        let broker = self.brokers[0].clone();
        self.brokers.rotate_left(1);
        let mut client = self.connector.connect(&broker)?;
        client.set_read_timeout(ANSWER_TIMEOUT)?;
        let no_topics = MetadataRequest::default().with_topics(Some(Vec::new()));
        for broker in client.call(4, &no_topics)?.brokers {
            let address = address(&broker.host, broker.port);
            if !self.brokers.contains(&address) {
                self.brokers.push_back(address);
            }
        }
        let found = client.call(
            2,
            &FindCoordinatorRequest::default().with_key(self.key.clone()),
        )?;
        check(found.error_code)?;
        Ok(self.connector.connect(&address(&found.host, found.port))?)
    }
}

fn is_retriable(error: ResponseError) -> bool {
    matches!(
        error,
        CoordinatorLoadInProgress | CoordinatorNotAvailable | NotCoordinator | RequestTimedOut
    )
}
