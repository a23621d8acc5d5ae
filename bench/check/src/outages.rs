//! How long a client that kept asking went unserved.

use std::time::Duration;

/// A shorter wait is latency, not an outage.
const LEAST: Duration = Duration::from_millis(500);

/// The long waits between one client's successes.
#[derive(Clone, Debug, Default)]
pub struct Outages {
    last: Option<Duration>,
    total: Duration,
}

impl Outages {
    /// Notes a success, at a time no earlier than the last.
    pub fn served(&mut self, at: Duration) {
        let wait = self.last.replace(at).map(|last| at - last);
        self.total += wait.filter(|wait| *wait >= LEAST).unwrap_or_default();
    }

    /// The sum of the waits of half a second or more.
    pub fn total(&self) -> Duration {
        self.total
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{History, RecordId};

    #[test]
    fn only_long_waits_after_the_first_success_count() {
        let mut outages = Outages::default();
        for at_ms in [5000, 5400, 7400, 7500, 8000] {
            outages.served(Duration::from_millis(at_ms));
        }
        assert_eq!(outages.total(), Duration::from_millis(2500));
    }

    #[test]
    fn a_presumed_record_is_lost_if_it_is_nowhere_but_a_timed_out_one_is_not() {
        let [there, gone, timed_out] = [0, 1, 2].map(|number| RecordId {
            producer: 0,
            number,
        });
        let mut history = History::default();
        [there, gone, timed_out]
            .into_iter()
            .for_each(|it| history.sent(it));
        [there, gone]
            .into_iter()
            .for_each(|it| history.presumed(it));
        let verdict = history.check(0, &[(7, there)]);
        assert_eq!((verdict.acknowledged, verdict.lost()), (2, 1));
    }
}
