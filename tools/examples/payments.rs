//! Payments that are booked exactly once, with an ordinary Kafka client (librdkafka).
//!
//! ```sh
//! cargo run --example payments -- 127.0.0.1:9092 submit "alice bob 250" "not a payment"
//! cargo run --example payments -- 127.0.0.1:9092 process processor-1
//! ```
//!
//! A processor turns each record of `payments` into two of `ledger`, or into one of
//! `payments-dead-letter` if it makes no sense. Those and its offset are one transaction. After any
//! error it exits, and starting it again is all the recovery that it needs.

use std::error::Error;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::message::{BorrowedMessage, Header, OwnedHeaders};
use rdkafka::producer::{BaseProducer, BaseRecord, DeliveryResult, Producer, ProducerContext};
use rdkafka::{ClientConfig, ClientContext, Message, Offset, TopicPartitionList};

const TIMEOUT: Duration = Duration::from_secs(60);

fn main() -> Result<(), Box<dyn Error>> {
    let words = Vec::from_iter(std::env::args().skip(1));
    match Vec::from_iter(words.iter().map(String::as_str))[..] {
        [brokers, "submit", ref payments @ ..] => Ok(submit(brokers, payments)?),
        [brokers, "process", name] => Ok(process(brokers, name, &AtomicBool::new(false))?),
        _ => Err("usage: payments BROKERS (submit 'FROM TO CENTS'... | process NAME)".into()),
    }
}

fn safe_producer(brokers: &str) -> ClientConfig {
    let mut config = ClientConfig::new();
    config
        .set("bootstrap.servers", brokers)
        // An answer means that every in-sync replica has the record.
        .set("acks", "all")
        // A retry neither doubles nor reorders records. librdkafka has this off by default.
        .set("enable.idempotence", "true");
    config
}

/// A flush succeeds even if records failed, so a producer must look at their reports.
#[derive(Default)]
struct FirstFailure(OnceLock<KafkaError>);

impl ClientContext for FirstFailure {}

impl ProducerContext for FirstFailure {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult<'_>, (): ()) {
        if let Err((error, _)) = result {
            self.0.get_or_init(|| error.clone());
        }
    }
}

/// Stores each payment once. After an error some may be stored, so a real payment would carry an
/// id by which the processor knows one that was submitted again.
pub fn submit(brokers: &str, payments: &[&str]) -> KafkaResult<()> {
    let producer: BaseProducer<FirstFailure> =
        safe_producer(brokers).create_with_context(FirstFailure::default())?;
    for payment in payments {
        // The payer is the key, so one payer's payments keep their order.
        let payer = payment.split(' ').next().unwrap_or_default();
        let record = BaseRecord::to("payments").key(payer).payload(*payment);
        producer.send(record).map_err(|(error, _)| error)?;
    }
    producer.flush(TIMEOUT)?;
    producer.context().0.get().cloned().map_or(Ok(()), Err)
}

/// Books payments until `stop` is raised. Processors with different names share the work.
pub fn process(brokers: &str, name: &str, stop: &AtomicBool) -> KafkaResult<()> {
    let producer: BaseProducer = safe_producer(brokers)
        .set("transactional.id", name)
        .create()?;
    // Fences the last processor of this name, and aborts what it left open.
    producer.init_transactions(TIMEOUT)?;
    let consumer: BaseConsumer = ClientConfig::new()
        .set("bootstrap.servers", brokers)
        .set("group.id", "payments")
        .set("isolation.level", "read_committed")
        .set("auto.offset.reset", "earliest")
        // Only transactions commit offsets.
        .set("enable.auto.commit", "false")
        .create()?;
    consumer.subscribe(&["payments"])?;

    while !stop.load(Ordering::Relaxed) {
        let payment = match consumer.poll(Duration::from_millis(100)) {
            Some(Ok(payment)) => payment,
            Some(Err(error @ KafkaError::MessageConsumptionFatal(_))) => return Err(error),
            Some(Err(error)) => {
                eprintln!("the consumer will try again: {error}");
                continue;
            }
            None => continue,
        };
        // With this, the broker refuses a processor whose partition has gone to another.
        let member = consumer.group_metadata().expect("there is a group.id");
        let mut offsets = TopicPartitionList::new();
        let next = Offset::Offset(payment.offset() + 1);
        offsets.add_partition_offset(payment.topic(), payment.partition(), next)?;

        producer.begin_transaction()?;
        book(&producer, &payment)?;
        producer.send_offsets_to_transaction(&offsets, &member, TIMEOUT)?;
        producer.commit_transaction(TIMEOUT)?;
    }
    Ok(())
}

fn book(producer: &BaseProducer, payment: &BorrowedMessage<'_>) -> KafkaResult<()> {
    let send = |record: BaseRecord<'_, [u8], [u8]>| producer.send(record).map_err(|(e, _)| e);
    let payload = payment.payload().unwrap_or_default();
    match parse(payload) {
        Ok(legs) => legs.into_iter().try_for_each(|(account, cents)| {
            let entry = BaseRecord::to("ledger").key(account.as_bytes());
            send(entry.payload(cents.to_string().as_bytes()))
        }),
        // Trying again would never help, and would hold up the payments behind this one.
        Err(reason) => {
            let header = Header {
                key: "reason",
                value: Some(reason),
            };
            let letter = BaseRecord::to("payments-dead-letter").payload(payload);
            send(letter.headers(OwnedHeaders::new().insert(header)))
        }
    }
}

fn parse(payload: &[u8]) -> Result<[(&str, i64); 2], &'static str> {
    let text = str::from_utf8(payload).map_err(|_| "not text")?;
    let [from, to, cents] = Vec::from_iter(text.split(' '))[..] else {
        return Err("not FROM TO CENTS");
    };
    match cents.parse::<i64>() {
        Ok(cents @ 1..) => Ok([(from, -cents), (to, cents)]),
        _ => Err("not a positive amount"),
    }
}
