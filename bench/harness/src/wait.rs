//! Waiting on a condition, and never for ever.

use std::thread;
use std::time::{Duration, Instant};

/// How long to go on trying, and how often.
#[derive(Clone, Copy, Debug)]
pub struct Wait {
    /// No attempt follows one that fails after this long.
    pub patience: Duration,
    /// The pause between attempts.
    pub interval: Duration,
}

impl Wait {
    /// Repeats `attempt` until it succeeds. Gives its last error once the patience is spent.
    pub fn retry<T, E>(self, mut attempt: impl FnMut() -> Result<T, E>) -> Result<T, E> {
        let began = Instant::now();
        loop {
            match attempt() {
                Err(_) if began.elapsed() < self.patience => thread::sleep(self.interval),
                outcome => return outcome,
            }
        }
    }

    /// Whether `condition` came to hold before the patience was spent.
    pub fn until(self, mut condition: impl FnMut() -> bool) -> bool {
        self.retry(|| condition().then_some(()).ok_or(())).is_ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn attempts_end_at_the_first_success_or_when_the_patience_is_spent() {
        let mut wait = Wait {
            patience: Duration::MAX,
            interval: Duration::ZERO,
        };
        let mut outcomes = [Err(1), Err(2), Ok(3), Err(4), Ok(5)].into_iter();
        assert_eq!(wait.retry(|| outcomes.next().unwrap()), Ok(3));
        wait.patience = Duration::ZERO;
        assert_eq!(wait.retry(|| outcomes.next().unwrap()), Err(4));
    }
}
