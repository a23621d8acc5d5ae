//! The links between nodes, and between each node and the quorum.
//!
//! A lane keeps its order, as a connection does. A link is cut one way at a time, and then either
//! holds its messages back or drops them. In bad weather single messages are lost, hold their lane
//! up, or come a second time: within seconds, or after being stranded for any number of epochs.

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

/// The quorum's end of a link.
pub(super) const QUORUM: NodeId = NodeId(0);

impl Cluster {
    pub fn cut(&self, link: (NodeId, NodeId), lasts: Duration, drops: bool) {
        let until = self.now() + lasts;
        self.network
            .cuts
            .borrow_mut()
            .insert(link, Cut { until, drops });
    }

    pub fn is_cut(&self, link: (NodeId, NodeId)) -> bool {
        let cuts = self.network.cuts.borrow();
        cuts.get(&link).is_some_and(|cut| self.now() < cut.until)
    }

    /// How long a message sent now takes, and whether it arrives.
    pub fn transit(&self, from: NodeId, to: NodeId, lane: Lane) -> (Duration, bool) {
        let (now, weather) = (self.now(), self.network.weather.get());
        let cut = self.network.cuts.borrow().get(&(from, to)).copied();
        let cut = cut.filter(|cut| now < cut.until);
        let mut arrival = cut.map_or(now, |cut| cut.until) + self.some_millis(0..=2);
        if cut.is_some_and(|cut| cut.drops) || self.chance(weather) {
            self.count("messages lost", 1);
            return (arrival - now, false);
        } else if self.chance(weather) {
            self.count("messages delayed", 1);
            arrival += self.some_millis(10..=400);
        }
        let mut last_arrivals = self.network.last_arrivals.borrow_mut();
        let last = last_arrivals.entry((from, to, lane)).or_default();
        *last = arrival.max(*last);
        (*last - now, true)
    }

    /// When a second copy of a message arrives, if one does.
    pub fn echo(&self) -> Option<Duration> {
        self.chance(self.network.weather.get()).then(|| {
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
        let (from, size) = (envelope.from, records.size());
        *self.network.pushed.borrow_mut().entry(to).or_default() += size;
        self.count("messages sent", 1);
        match (&records, envelope.message) {
            (_, Message::Cleaned(_)) if self.network.drops_cleaning.get() => return,
            (_, Message::Truncate { .. }) => self.count("truncations asked", 1),
            (_, Message::Reset { .. }) => self.count("resets asked", 1),
            (Records::Memory(_), _) => self.count("bytes pushed from memory", size),
            (Records::Stored(_), _) => self.count("bytes pushed from files", size),
        }
        let (delay, arrives) = self.transit(from, to, lane);
        if !arrives && lane != Lane::Answers && self.chance(0.3) {
            self.after(ms(100), move |_| (origin.on_break)(to));
        }
        let in_flight = Rc::new(InFlightMessage {
            from_shard: origin.shard,
            to,
            envelope,
            records,
        });
        for delay in arrives.then_some(delay).into_iter().chain(self.echo()) {
            self.deliver(delay, in_flight.clone());
        }
        if self.chance(self.network.weather.get() * 5.0) {
            self.network.stranded.borrow_mut().push(in_flight);
        }
    }

    /// A peer message may also be overtaken, as by one on a newer connection.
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
        let (delay, arrives) = self.transit(from, to, Lane::Live);
        let delay = delay.max(self.straggler().unwrap_or_default());
        for delay in arrives.then_some(delay).into_iter().chain(self.straggler()) {
            let message = message.clone();
            self.after(delay, move |cluster| {
                cluster.on_node(to, move |cluster, serving| {
                    cluster.note(format_args!("{from}>{to} {message:?}"));
                    let shard = cluster.rng().usize(..serving.shards().len());
                    serving.shards()[shard].route(message);
                })
            });
        }
    }

    /// How long a request or a response takes between a node and a producer.
    pub fn client_delay(&self) -> Duration {
        let is_late = self.chance(self.network.weather.get());
        self.some_millis(if is_late { 100..=900 } else { 0..=1 })
    }

    /// When a second copy of a transaction's message arrives, if one does. Most come soon enough
    /// to meet the producer's next transaction.
    pub fn straggler(&self) -> Option<Duration> {
        let is_soon = !self.is_healing.get() && self.chance(0.05);
        is_soon
            .then(|| self.some_millis(1..=60))
            .or_else(|| self.echo())
    }

    /// Delivers the copies that were stranded, however many epochs ago. Says whether there were any.
    pub fn release_stranded(self: &Rc<Self>) -> bool {
        let stranded = self.network.stranded.take();
        for in_flight in &stranded {
            self.deliver(self.some_millis(0..=50), in_flight.clone());
        }
        !stranded.is_empty()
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
                cluster.note(format_args!(
                    "t{topic} {from}>{to} epoch {leader_epoch} stream {stream} {message:?}"
                ));
                cluster.sample(topic, *to);
                // A connection goes to the shard with its sender's number.
                let shards = serving.shards();
                shards[from_shard.0 % shards.len()].receive(envelope.clone(), bytes_now(records));
            });
        });
    }
}

/// A socket refers to a file's pages, so the receiver gets what they hold when it reads.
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
