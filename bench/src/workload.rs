//! What load is offered, and the limits within which that makes sense.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::error::Error;

/// The start of each value holds the record's id and the time it was due.
pub(crate) const STAMP_BYTES: usize = 16;

const MAX_REQUEST_BYTES: u64 = 64 << 20;
const MAX_TIME: Duration = Duration::from_secs(24 * 60 * 60);

/// A record must never expire during a run, or it would count as lost.
pub(crate) const KEEP_EVERYTHING: [(&str, &str); 3] = [
    ("cleanup.policy", "delete"),
    ("retention.bytes", "-1"),
    ("retention.ms", "-1"),
];

/// What a producer waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Acks {
    /// `acks=0`: no reply.
    None,
    /// `acks=1`: the leader holds the batch.
    Leader,
    /// `acks=all`: every in-sync replica holds it.
    All,
}

impl Acks {
    pub(crate) fn on_wire(self) -> i16 {
        match self {
            Acks::None => 0,
            Acks::Leader => 1,
            Acks::All => -1,
        }
    }
}

impl fmt::Display for Acks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Acks::None => "0",
            Acks::Leader => "1",
            Acks::All => "all",
        })
    }
}

impl FromStr for Acks {
    type Err = Error;

    fn from_str(text: &str) -> Result<Acks, Error> {
        match text.trim().to_ascii_lowercase().as_str() {
            "0" => Ok(Acks::None),
            "1" => Ok(Acks::Leader),
            "all" | "-1" => Ok(Acks::All),
            _ => Err(Error::Options("an ack level is 0, 1 or all".to_owned())),
        }
    }
}

impl Serialize for Acks {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Acks {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Acks, D::Error> {
        (String::deserialize(deserializer)?.parse()).map_err(serde::de::Error::custom)
    }
}

/// The shape of the load. Errors name each field as the option that sets it.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Workload {
    /// Records a second from all producers together; `None` finds the top rate.
    pub rate: Option<u64>,
    /// Without a rate, latency is measured in a second pass at this percentage of the top rate.
    /// Zero leaves that pass out.
    pub latency_at: u8,
    /// The measured time for one ack level, shared equally by its passes.
    #[serde(rename = "duration_s", serialize_with = "seconds")]
    pub duration: Duration,
    /// The unmeasured start of each pass.
    #[serde(rename = "warmup_s", serialize_with = "seconds")]
    pub warmup: Duration,
    /// Bytes in a record's value.
    pub record_size: usize,
    /// The most records that a producer sends at once.
    pub batch_records: u32,
    /// How long a due record may wait for its batch to fill.
    #[serde(rename = "linger_s", serialize_with = "seconds")]
    pub linger: Duration,
    /// The most unanswered requests on a connection.
    pub in_flight: usize,
    /// How many distinct keys are drawn from; zero sends no keys.
    pub keys: u64,
    /// The topic's partitions.
    pub partitions: u32,
    /// The topic's replication factor.
    pub replicas: u16,
    /// Producers, each with a connection to every leader.
    pub producers: u32,
    /// Consumers, which share out the partitions. With none, records are read back afterwards.
    pub consumers: u32,
    /// Threads for the producers, and as many again for the consumers.
    pub threads: u32,
    /// Topic settings, such as the flush policy.
    #[serde(serialize_with = "pairs")]
    pub topic_config: Vec<(String, String)>,
    /// A pass ends early once it has written this many bytes, counting every replica.
    pub max_disk: u64,
    /// How long to wait for a broker that makes no progress.
    #[serde(rename = "timeout_s", serialize_with = "seconds")]
    pub timeout: Duration,
}

pub(crate) fn seconds<S: Serializer>(time: &Duration, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_f64(time.as_secs_f64())
}

fn pairs<S: Serializer>(pairs: &[(String, String)], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(pairs.iter().map(|(key, value)| (key, value)))
}

impl Default for Workload {
    fn default() -> Workload {
        Workload {
            rate: None,
            latency_at: 50,
            duration: Duration::from_secs(10),
            warmup: Duration::from_secs(1),
            record_size: 1024,
            batch_records: 16,
            linger: Duration::ZERO,
            in_flight: 5,
            keys: 0,
            partitions: 4,
            replicas: 1,
            producers: 4,
            consumers: 1,
            threads: 1,
            topic_config: Vec::new(),
            max_disk: 8 << 30,
            timeout: Duration::from_secs(30),
        }
    }
}

impl Workload {
    /// An upper bound on the size of one batch.
    pub(crate) fn batch_bytes(&self) -> u64 {
        const BATCH_HEADER: u64 = 61;
        const KEY_AND_FRAMING: u64 = 40;
        BATCH_HEADER + u64::from(self.batch_records) * (self.record_size as u64 + KEY_AND_FRAMING)
    }

    /// Fails if an option is out of its range, or two contradict each other.
    pub fn validate(&self) -> Result<(), Error> {
        let (zero, tick) = (Duration::ZERO, Duration::from_millis(100));
        within("--rate", self.rate.unwrap_or(1), 1, 1_000_000_000)?;
        within("--latency-at", self.latency_at, 0, 100)?;
        within("--duration", self.duration, tick, MAX_TIME)?;
        within("--warmup", self.warmup, zero, MAX_TIME)?;
        within("--linger", self.linger, zero, Duration::from_secs(1))?;
        within("--timeout", self.timeout, Duration::from_secs(1), MAX_TIME)?;
        within("--record-size", self.record_size, STAMP_BYTES, 32 << 20)?;
        within("--batch-records", self.batch_records, 1, 1_000_000)?;
        within("--in-flight", self.in_flight, 1, 1024)?;
        within("--partitions", self.partitions, 1, 100_000)?;
        within("--replicas", self.replicas, 1, i16::MAX as u16)?;
        within("--producers", self.producers, 1, 20_000)?;
        within("--threads", self.threads, 1, 256)?;
        within("--max-disk", self.max_disk, 1 << 20, 1 << 60)?;
        if self.consumers > self.partitions {
            return Err(Error::Options(format!(
                "--consumers {} is more than --partitions {}, so some would have nothing to read",
                self.consumers, self.partitions
            )));
        }
        if self.batch_bytes() > MAX_REQUEST_BYTES {
            return Err(Error::Options(format!(
                "--batch-records {} of --record-size {} make a request of more than 64 MiB",
                self.batch_records, self.record_size
            )));
        }
        self.validate_topic_config()
    }

    fn validate_topic_config(&self) -> Result<(), Error> {
        for (index, (key, _)) in self.topic_config.iter().enumerate() {
            let problem = if KEEP_EVERYTHING.iter().any(|(fixed, _)| fixed == key) {
                "cannot be changed: every record is kept until it has been read back"
            } else if self.topic_config[..index].iter().any(|(k, _)| k == key) {
                "is given twice"
            } else {
                continue;
            };
            return Err(Error::Options(format!("the topic setting {key} {problem}")));
        }
        Ok(())
    }
}

pub(crate) fn within<T: PartialOrd + fmt::Debug>(
    option: &str,
    value: T,
    min: T,
    max: T,
) -> Result<(), Error> {
    if min <= value && value <= max {
        return Ok(());
    }
    Err(Error::Options(format!(
        "{option} must be from {min:?} to {max:?}, not {value:?}"
    )))
}
