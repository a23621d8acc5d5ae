//! Decides which brokers the quorum's leader fences and unfences.
//!
//! It reads no clock or socket: events and the time go in, and commands, probes and a deadline come
//! out. A leader makes a new one each time it gains a majority, and drops it on losing that.
//!
//! - Silence counts only while this node was listening: a new leader, and one that was paused,
//!   gives every broker a whole session.
//! - A refused connection fences at once, unless a heartbeat has come since the probes began.
//! - A broker is unfenced only once it has seen that it was fenced.
//! - A command is repeated until the image shows it, so losing one does no harm.

use std::collections::BTreeMap;
use std::time::Duration;

use penstock_metadata::{BrokerState, Command, Image, NodeId};

const PROBE_INTERVAL: Duration = Duration::from_millis(100);
const REPEAT_INTERVAL: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    /// The broker is healthy, and its image has this version.
    Heartbeat {
        node: NodeId,
        epoch: i64,
        version: u64,
    },
    /// The connection that carried its heartbeats has ended.
    Disconnected(NodeId),
    /// A probe found nothing listening.
    Refused { node: NodeId, epoch: i64 },
    /// The deadline has come.
    Timer,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Actions {
    pub commands: Vec<Command>,
    /// The brokers to try connecting to, with their epochs.
    pub probes: Vec<(NodeId, i64)>,
    /// When to send [`Event::Timer`]. A step that comes much later is taken to mean that this node
    /// was paused.
    pub deadline: Duration,
}

#[derive(Clone, Debug)]
pub struct Liveness {
    session_timeout: Duration,
    last_step: Duration,
    sessions: BTreeMap<NodeId, Session>,
}

#[derive(Clone, Debug)]
struct Session {
    epoch: i64,
    expires: Duration,
    /// When to probe next. It is set while the broker is in doubt: from a disconnection, or the
    /// start of this node's lead, until the broker's next heartbeat.
    probe_at: Option<Duration>,
    /// The version of the first image seen in which it is fenced.
    fenced_in: Option<u64>,
    /// Until when the last command is given time to be committed.
    quiet_until: Duration,
}

impl Liveness {
    /// For a node that has just come to lead, and has applied its whole log.
    pub fn new(session_timeout: Duration, now: Duration, image: &Image) -> Liveness {
        let mut liveness = Liveness {
            session_timeout,
            last_step: now,
            sessions: BTreeMap::new(),
        };
        liveness.sync_sessions(now, image);
        for session in liveness.sessions.values_mut() {
            session.probe_at = Some(now);
        }
        liveness
    }

    /// `image` is the latest, and `now` never goes back.
    pub fn step(&mut self, now: Duration, image: &Image, event: Event) -> Actions {
        // After a pause of this node, the silence says nothing about the brokers.
        if now > self.last_step + self.session_timeout / 2 {
            for session in self.sessions.values_mut() {
                session.expires = now + self.session_timeout;
            }
        }
        self.last_step = now;
        self.sync_sessions(now, image);
        let mut actions = Actions {
            commands: Vec::from_iter(self.handle_event(now, event)),
            probes: Vec::new(),
            deadline: now + self.session_timeout / 8,
        };
        for (&node, session) in &mut self.sessions {
            if session.fenced_in.is_some() {
                continue;
            }
            let epoch = session.epoch;
            if now >= session.expires && session.may_command(now) {
                actions.commands.push(Command::Fence { node, epoch });
            }
            if session.probe_at.is_some_and(|at| now >= at) {
                session.probe_at = Some(now + PROBE_INTERVAL);
                actions.probes.push((node, epoch));
            }
            let fence_at = session.expires.max(session.quiet_until);
            let due = session.probe_at.map_or(fence_at, |at| at.min(fence_at));
            actions.deadline = actions.deadline.min(due);
        }
        actions
    }

    /// Keeps one session for each registration in `image`. Fencing or unfencing starts it anew.
    fn sync_sessions(&mut self, now: Duration, image: &Image) {
        self.sessions.retain(|node, session| {
            (image.brokers.get(node)).is_some_and(|broker| broker.epoch == session.epoch)
        });
        for (&node, broker) in &image.brokers {
            let fresh = Session {
                epoch: broker.epoch,
                expires: now + self.session_timeout,
                probe_at: None,
                fenced_in: None,
                quiet_until: now,
            };
            let session = self.sessions.entry(node).or_insert(fresh.clone());
            let is_fenced = broker.state == BrokerState::Fenced;
            if is_fenced != session.fenced_in.is_some() {
                *session = fresh;
                session.fenced_in = is_fenced.then_some(image.version);
            }
        }
    }

    fn handle_event(&mut self, now: Duration, event: Event) -> Option<Command> {
        match event {
            Event::Heartbeat {
                node,
                epoch,
                version,
            } => {
                let session = self.sessions.get_mut(&node).filter(|s| s.epoch == epoch)?;
                session.expires = now + self.session_timeout;
                session.probe_at = None;
                let is_back = version >= session.fenced_in? && session.may_command(now);
                return is_back.then_some(Command::Unfence { node, epoch });
            }
            Event::Disconnected(node) => self.sessions.get_mut(&node)?.probe_at = Some(now),
            Event::Refused { node, epoch } => {
                let session = self.sessions.get_mut(&node).filter(|s| s.epoch == epoch)?;
                if session.probe_at.is_some() {
                    session.expires = now;
                }
            }
            Event::Timer => {}
        }
        None
    }
}

impl Session {
    /// Allows one command in each `REPEAT_INTERVAL`, and counts this one if it is allowed.
    fn may_command(&mut self, now: Duration) -> bool {
        let may = now >= self.quiet_until;
        if may {
            self.quiet_until = now + REPEAT_INTERVAL;
        }
        may
    }
}
