//! A transactional producer, and the loop that replaces it whenever it fails.

use std::rc::Rc;
use std::time::Duration;

use futures_util::future::join_all;
use kafka_protocol::ResponseError as Code;
use penstock_check::Output;
use penstock_coordinator::state_machine::Producer;
use penstock_engine::disk::Clock;
use penstock_engine::format::{BatchBuilder, Compression};
use penstock_metadata::NodeId;

use super::fixture::{Fixture, InputStream, OFFSETS, OUTPUTS};
use super::link::{Link, Request};
use super::reader;
use super::requests::{NO_PRODUCER, Sender};
use crate::ms;
use crate::plan::pick;

pub(super) async fn run(fixture: Rc<Fixture>, stream: InputStream) {
    let cluster = fixture.cluster.clone();
    let mut resuming = None;
    while !fixture.is_over.get() {
        let mut processor = Processor::new(&fixture, stream);
        if processor.start(resuming.take()).await.is_err() {
            continue;
        }
        while !fixture.is_over.get() {
            let longest = pick(&mut cluster.rng(), [0, 1, 150]);
            cluster.sleep(cluster.some_millis(0..=longest)).await;
            let Ok(transaction) = processor.write().await else {
                cluster.count("transactions refused", 1);
                resuming = Some(processor.sender.producer);
                break;
            };
            let choice = cluster.rng().u8(..100);
            let goes_on = match choice {
                0..4 => {
                    cluster.count("producers that died", 1);
                    // Its successor may come before the transaction times out, or after.
                    cluster.sleep(cluster.some_millis(0..=1500)).await;
                    false
                }
                4..10 => {
                    cluster.count("zombies", 1);
                    cluster.spawn(processor.run_as_zombie(transaction));
                    break;
                }
                10..25 => {
                    resuming = processor.give_up().await.ok();
                    false
                }
                25..40 => processor.abort().await.is_ok(),
                _ => processor.commit(transaction).await.is_ok(),
            };
            if !goes_on {
                break;
            }
        }
    }
}

pub(super) struct Processor {
    fixture: Rc<Fixture>,
    pub link: Link,
    pub timeout_ms: i32,
    stream: u32,
    sender: Sender,
    position: i64,
    /// The next sequence number for each output topic.
    pub sequences: [i32; 2],
}

impl Processor {
    pub fn new(fixture: &Rc<Fixture>, input: InputStream) -> Processor {
        let InputStream { number: stream, id } = input;
        let cluster = fixture.cluster.clone();
        let address = NodeId(100 + stream as i32);
        Processor {
            fixture: fixture.clone(),
            link: Link {
                cluster,
                address,
                pinned: None,
            },
            timeout_ms: 1200,
            stream,
            sender: Sender {
                id,
                is_new: stream == 0,
                producer: NO_PRODUCER,
            },
            position: 0,
            sequences: [0; 2],
        }
    }

    pub async fn start(&mut self, resuming: Option<Producer>) -> Result<(), Code> {
        self.sender.producer = resuming.unwrap_or(NO_PRODUCER);
        self.sender.producer = self
            .link
            .send_with_retries(self.sender.init(self.timeout_ms))
            .await?;
        self.position = self.position().await;
        Ok(())
    }

    pub async fn position(&self) -> i64 {
        self.link
            .send_with_retries(self.sender.position())
            .await
            .expect("a fetch isn't refused")
    }

    /// Writes a transaction's outputs and position, without ending it. Returns its number.
    pub async fn write(&mut self) -> Result<usize, Code> {
        let transaction = (self.fixture.history.borrow_mut()).began(self.stream, self.position);
        self.add_partitions(&[OFFSETS, OUTPUTS[0], OUTPUTS[1]])
            .await?;
        let rounds = self.link.cluster.rng().u32(1..3);
        for number in 0..rounds {
            let batches = [0, 1].map(|output| self.batch(transaction, output, number));
            let outcomes = join_all(batches.map(|batch| self.link.send_with_retries(batch))).await;
            outcomes.into_iter().collect::<Result<(), _>>()?;
        }
        let position = self.sender.commit_position(self.position + 1);
        self.link.send_with_retries(position).await?;
        Ok(transaction)
    }

    pub async fn commit(&mut self, transaction: usize) -> Result<(), Code> {
        self.fixture
            .history
            .borrow_mut()
            .asked_to_commit(transaction);
        self.end(true).await?;
        self.fixture.history.borrow_mut().committed(transaction);
        *self
            .fixture
            .commits
            .borrow_mut()
            .entry(self.stream)
            .or_default() += 1;
        self.link.cluster.count("commits", 1);
        self.position += 1;
        Ok(())
    }

    /// Asks to commit, and dies.
    pub fn commit_and_die(self, transaction: usize) {
        self.fixture
            .history
            .borrow_mut()
            .asked_to_commit(transaction);
        let request = self.sender.end(true);
        let fixture = self.fixture.clone();
        let answer = self.link.send(&request, ms(0));
        self.link.cluster.spawn(async move {
            if let Ok(Ok(_)) = answer.await {
                fixture.history.borrow_mut().committed(transaction);
            }
        });
    }

    pub async fn abort(&mut self) -> Result<(), Code> {
        self.end(false).await?;
        self.link.cluster.count("aborts", 1);
        Ok(())
    }

    /// Begins a transaction for the first output alone, and returns its number.
    pub async fn begin_on_one(&self) -> Result<usize, Code> {
        self.add_partitions(&OUTPUTS[..1]).await?;
        Ok((self.fixture.history.borrow_mut()).began(self.stream, self.position))
    }

    /// Sends a batch to the first output, and doesn't wait for it.
    pub fn leave_batch(&mut self, transaction: usize, hold: Duration) {
        let batch = self.batch(transaction, 0, 0);
        drop(self.link.send(&batch, hold));
        self.link.cluster.count("batches left behind", 1);
    }

    /// Aborts a transaction, then another with a batch still on its way. The producer has lost its
    /// place in the sequence, and must take a new epoch.
    async fn give_up(&mut self) -> Result<Producer, Code> {
        self.abort().await?;
        let cluster = self.link.cluster.clone();
        let transaction = self.begin_on_one().await?;
        let longest = pick(&mut cluster.rng(), [0, 0, 40]);
        self.leave_batch(transaction, cluster.some_millis(0..=longest));
        cluster.sleep(cluster.some_millis(0..=4)).await;
        self.abort().await?;
        cluster.sleep(cluster.some_millis(0..=60)).await;
        Ok(self.sender.producer)
    }

    /// Keeps committing and writing, though a successor is starting and may fence it.
    async fn run_as_zombie(mut self, transaction: usize) {
        let cluster = self.link.cluster.clone();
        cluster.sleep(cluster.some_millis(0..=20)).await;
        let outcome = async {
            self.commit(transaction).await?;
            let next = self.write().await?;
            self.commit(next).await
        };
        cluster.count("zombies fenced", usize::from(outcome.await.is_err()));
    }

    async fn end(&mut self, commit: bool) -> Result<(), Code> {
        self.sender.producer = self.link.send_with_retries(self.sender.end(commit)).await?;
        if self.sender.is_new {
            self.sequences = [0; 2];
        }
        Ok(())
    }

    /// A new client's writes add their partitions themselves.
    async fn add_partitions(&self, topics: &[usize]) -> Result<(), Code> {
        if self.sender.is_new {
            return Ok(());
        }
        let add = self.sender.add_partitions(&self.link.cluster.plan, topics);
        self.link.send_with_retries(add).await
    }

    fn batch(&mut self, transaction: usize, place: usize, number: u32) -> Rc<Request<()>> {
        let topic = OUTPUTS[place];
        let output = Output {
            transaction,
            partition: topic as u32,
            number,
        };
        self.fixture.history.borrow_mut().sent(output);
        let batch = BatchBuilder::new(Compression::None)
            .producer(
                self.sender.producer.id,
                self.sender.producer.epoch,
                self.sequences[place],
            )
            .transactional()
            .push(
                self.link.cluster.clock.unix_ms(),
                None,
                Some(&reader::encode(output)),
            )
            .finish();
        self.sequences[place] += 1;
        self.sender.produce(&self.link.cluster.plan, topic, batch)
    }
}
