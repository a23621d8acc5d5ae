//! When each of a producer's records is due.
//!
//! The times depend on nothing that the broker does, and a backlog is only a count: a stall costs
//! no memory, and shows in the latency of every record that was due meanwhile.

/// An offered rate.
#[derive(Clone, Copy)]
pub(crate) struct Pace {
    pub(crate) records_per_s: f64,
    /// How many records fall due at the same instant.
    pub(crate) burst: u64,
}

#[derive(Clone, Copy)]
pub(super) struct Schedule {
    burst: u64,
    first_ns: f64,
    interval_ns: f64,
}

impl Schedule {
    /// Producers take turns, so that together they send at even intervals.
    pub(super) fn new(pace: Pace, producer: u32, producers: u32) -> Schedule {
        let turn_ns = pace.burst as f64 * 1e9 / pace.records_per_s;
        Schedule {
            burst: pace.burst,
            first_ns: f64::from(producer) * turn_ns,
            interval_ns: f64::from(producers) * turn_ns,
        }
    }

    pub(super) fn due(self, record: u64) -> u64 {
        self.burst_due(record / self.burst)
    }

    fn burst_due(self, burst: u64) -> u64 {
        (self.first_ns + burst as f64 * self.interval_ns) as u64
    }

    /// How many records are due strictly before `time_ns`.
    pub(super) fn due_before(self, time_ns: u64) -> u64 {
        let mut count = ((time_ns as f64 - self.first_ns) / self.interval_ns).ceil() as u64;
        // Rounding must not make this disagree with `due`, or a timer would fire for nothing.
        while self.burst_due(count) < time_ns {
            count += 1;
        }
        while count > 0 && self.burst_due(count - 1) >= time_ns {
            count -= 1;
        }
        count * self.burst
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pace(rate: u64, burst: u64) -> Pace {
        Pace {
            records_per_s: rate as f64,
            burst,
        }
    }

    #[test]
    fn producers_together_offer_exactly_the_rate() {
        for (rate, burst, producers) in [(1, 1, 4), (7, 1, 3), (1600, 16, 3), (333_333, 1, 32)] {
            let due = |p| Schedule::new(pace(rate, burst), p, producers).due_before(2_999_999_990);
            assert_eq!((0..producers).map(due).sum::<u64>(), 3 * rate);
        }
    }

    #[test]
    fn a_record_is_counted_just_after_it_is_due() {
        let schedule = Schedule::new(pace(123_457, 1), 2, 7);
        for record in (0..1_000_000_000).step_by(999_983) {
            assert_eq!(schedule.due_before(schedule.due(record)), record);
            assert_eq!(schedule.due_before(schedule.due(record) + 1), record + 1);
        }
    }
}
