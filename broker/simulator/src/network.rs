//! The links between nodes, and between each node and the quorum.
//!
//! A lane keeps its order, as a connection does. A link is cut one way at a time, and then either
//! holds its messages back or drops them. Single messages are also lost, delayed along with the
//! rest of their lane, or delivered a second time: within seconds, or any number of epochs later.

use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use penstock_engine::disk::sim::SimFile;
use penstock_metadata::NodeId;
use penstock_node::peer_message::PeerMessage;
use penstock_replication::{Envelope, Lane, Message, Records};

use super::cluster::Cluster;
use super::ms;
use super::plan::topic_of;
use super::state::network::{Cut, InFlightMessage, Origin};

/// The quorum's address on the network.
pub(super) const QUORUM: NodeId = NodeId(0);

/// What the network does with one message.
pub(super) struct Transit {
    /// How long the message takes, or would have taken had it not been lost.
    pub delay: Duration,
    pub arrives: bool,
}

impl Transit {
    /// The delay, unless the message is lost.
    pub fn arrival(self) -> Option<Duration> {
        self.arrives.then_some(self.delay)
    }
}

impl Cluster {
    pub fn cut(&self, from: NodeId, to: NodeId, lasts: Duration, drops: bool) {
        let until = self.now() + lasts;
        self.network
            .cuts
            .borrow_mut()
            .insert((from, to), Cut { until, drops });
    }

    pub fn is_cut(&self, from: NodeId, to: NodeId) -> bool {
        let cuts = self.network.cuts.borrow();
        cuts.get(&(from, to))
            .is_some_and(|cut| self.now() < cut.until)
    }

    /// Draws the delay of a message that is sent now, and whether it arrives.
    pub fn transit(&self, from: NodeId, to: NodeId, lane: Lane) -> Transit {
        let now = self.now();
        let fault_chance = self.network.fault_chance.get();
        let cut = self.network.cuts.borrow().get(&(from, to)).copied();
        let cut = cut.filter(|cut| now < cut.until);
        let mut arrival = cut.map_or(now, |cut| cut.until) + self.some_millis(0..=2);
        if cut.is_some_and(|cut| cut.drops) || self.chance(fault_chance) {
            self.count("messages lost", 1);
            return Transit {
                delay: arrival - now,
                arrives: false,
            };
        } else if self.chance(fault_chance) {
            self.count("messages delayed", 1);
            arrival += self.some_millis(10..=400);
        }
        let mut last_arrivals = self.network.last_arrivals.borrow_mut();
        let last = last_arrivals.entry((from, to, lane)).or_default();
        *last = arrival.max(*last);
        Transit {
            delay: *last - now,
            arrives: true,
        }
    }

    /// Draws whether a message is duplicated, and if so the duplicate's delay.
    pub fn duplicate_delay(&self) -> Option<Duration> {
        self.chance(self.network.fault_chance.get()).then(|| {
            self.count("messages repeated", 1);
            self.some_millis(1..=2500)
        })
    }

    pub fn send_envelope(
        self: &Rc<Self>,
        origin: Origin,
        to: NodeId,
        lane: Lane,
        envelope: Envelope,
        records: Records<SimFile>,
    ) {
        let from = envelope.from;
        let size = records.size();
        *self.network.pushed.borrow_mut().entry(to).or_default() += size;
        self.count("messages sent", 1);
        match (&records, envelope.message) {
            (_, Message::Cleaned(_)) if self.network.drops_cleaning.get() => return,
            (_, Message::Truncate { .. }) => self.count("truncations asked", 1),
            (_, Message::Reset { .. }) => self.count("resets asked", 1),
            (Records::Memory(_), _) => self.count("bytes pushed from memory", size),
            (Records::Stored(_), _) => self.count("bytes pushed from files", size),
        }
        let Transit { delay, arrives } = self.transit(from, to, lane);
        if !arrives && lane != Lane::Answers && self.chance(0.3) {
            self.after(ms(100), move |_| (origin.on_break)(to));
        }
        let in_flight = Rc::new(InFlightMessage {
            from_shard: origin.shard,
            to,
            envelope,
            records,
        });
        for delay in arrives
            .then_some(delay)
            .into_iter()
            .chain(self.duplicate_delay())
        {
            self.deliver(delay, in_flight.clone());
        }
        if self.chance(self.network.fault_chance.get() * 5.0) {
            self.network.stale_duplicates.borrow_mut().push(in_flight);
        }
    }

    /// Sends a message that isn't replication. Later ones may overtake it, as if they were sent on
    /// a newer connection.
    pub fn send_peer_message(self: &Rc<Self>, from: NodeId, to: NodeId, message: PeerMessage) {
        self.count("peer messages sent", 1);
        if self
            .network
            .trap
            .get()
            .is_some_and(|trap| trap(from, &message))
        {
            self.network.trap.set(None);
            return drop(self.network.trapped.replace(Some(message)));
        }
        let Transit { delay, arrives } = self.transit(from, to, Lane::Live);
        let delay = delay.max(self.frequent_duplicate_delay().unwrap_or_default());
        for delay in arrives
            .then_some(delay)
            .into_iter()
            .chain(self.frequent_duplicate_delay())
        {
            let message = message.clone();
            self.after(delay, move |cluster| {
                cluster.on_node(to, move |cluster, serving| {
                    cluster.trace(format_args!("{from}>{to} {message:?}"));
                    let shard = cluster.rng().usize(..serving.shards().len());
                    serving.shards()[shard].route(message);
                })
            });
        }
    }

    /// How long a request or a response takes between a node and a producer.
    pub fn client_delay(&self) -> Duration {
        let is_late = self.chance(self.network.fault_chance.get());
        self.some_millis(if is_late { 100..=900 } else { 0..=1 })
    }

    /// Like [`Cluster::duplicate_delay`], but adds frequent short delays, so that a transaction's
    /// duplicate meets the producer's next transaction.
    pub fn frequent_duplicate_delay(&self) -> Option<Duration> {
        let is_soon = !self.is_healing.get() && self.chance(0.05);
        is_soon
            .then(|| self.some_millis(1..=60))
            .or_else(|| self.duplicate_delay())
    }

    /// Delivers the duplicates that were kept, however many epochs ago. Returns whether there were
    /// any.
    pub fn deliver_stale_duplicates(self: &Rc<Self>) -> bool {
        let stale_duplicates = self.network.stale_duplicates.take();
        for in_flight in &stale_duplicates {
            self.deliver(self.some_millis(0..=50), in_flight.clone());
        }
        !stale_duplicates.is_empty()
    }

    fn deliver(self: &Rc<Self>, delay: Duration, in_flight: Rc<InFlightMessage>) {
        self.after(delay, move |cluster| {
            cluster.on_node(in_flight.to, move |cluster, serving| {
                let InFlightMessage {
                    from_shard,
                    to,
                    envelope,
                    records,
                } = &*in_flight;
                let topic = topic_of(envelope.partition);
                let Envelope {
                    from,
                    leader_epoch,
                    stream,
                    message,
                    ..
                } = envelope;
                cluster.trace(format_args!(
                    "t{topic} {from}>{to} epoch {leader_epoch} stream {stream} {message:?}"
                ));
                cluster.sample(topic, *to);
                // The receiving shard has the sending shard's number, modulo the number of shards.
                let shards = serving.shards();
                shards[from_shard.0 % shards.len()].receive(envelope.clone(), bytes_now(records));
            });
        });
    }
}

/// Reads the records on arrival. With `sendfile` a socket refers to a file's pages, so the receiver
/// gets what they hold when it reads.
fn bytes_now(records: &Records<SimFile>) -> Bytes {
    let mut bytes = Vec::new();
    match records {
        Records::Memory(batches) => {
            for (header, records) in batches.iter().map(|batch| batch.parts()) {
                bytes.extend_from_slice(header);
                bytes.extend_from_slice(records);
            }
        }
        Records::Stored(slice) => bytes = slice.file.pages(slice.position, slice.length),
    }
    bytes.into()
}
