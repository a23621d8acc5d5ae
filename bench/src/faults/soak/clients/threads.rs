//! Runs each of the soak's clients on a thread, and waits for them to make progress.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::{self, Scope};
use std::time::Duration;

use super::shared::{Clients, Step};
use crate::error::Error;
use crate::faults::test_cluster::TestCluster;
use crate::faults::writer::Writer;

const PACE: Duration = Duration::from_millis(40);

impl Clients {
    pub fn spawn<'a>(
        &'a self,
        scope: &'a Scope<'a, '_>,
        writers: &'a [Writer],
        is_over: &'a AtomicBool,
    ) {
        let repeat = move |client: usize, step: &mut dyn FnMut() -> Step| {
            while !is_over.load(Relaxed) {
                if let Err(cause) = step() {
                    self.seen().errors[client] = cause.to_string();
                }
                thread::sleep(PACE);
            }
        };
        scope.spawn(move || {
            let (mut member, mut session, mut sent) = (None, self.session(), [0; 3]);
            repeat(0, &mut || {
                self.consume(&mut member, &mut session, &mut sent, writers)
            });
        });
        scope.spawn(move || {
            let mut processor = None;
            repeat(1, &mut || self.process(&mut processor));
        });
        scope.spawn(move || {
            let (mut session, mut positions) = (self.session(), [0; 3]);
            repeat(2, &mut || self.audit(&mut session, &mut positions));
        });
    }

    pub fn until_progress(&self, cluster: &mut TestCluster<'_>) -> Result<(), Error> {
        let before = self.seen().progress;
        cluster.get("the group, the processor and its reader to go on", |_| {
            let seen = self.seen();
            let stuck = (0..3).find(|client| seen.progress[*client] == before[*client]);
            stuck.map_or(Ok(()), |client| Err(seen.errors[client].clone()))
        })
    }
}
