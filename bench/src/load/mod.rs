//! One pass of load on one new topic: warm up, measure, let the answers in, read everything back.
//!
//! Producers and consumers run on separate threads, each an epoll loop, so reading a large fetch
//! never delays a send. A record belongs to the window if it was due in it, however late it is
//! sent, acknowledged or read. A lost connection or a change of leader fails the pass.

mod batches;
mod consumers;
mod crash_pass;
mod drain;
mod ledger;
mod link;
mod observer;
mod pass;
mod producers;
mod run;
mod schedule;
mod threads;
mod window;

pub(crate) use self::crash_pass::CrashLoss;
pub(crate) use self::drain::Drain;
pub(crate) use self::observer::Reading;
pub(crate) use self::pass::Pass;
pub(crate) use self::run::Outcome;
pub(crate) use self::schedule::Pace;
