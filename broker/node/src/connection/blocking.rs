//! Runs the computing of TLS handshakes and SASL logins off the shard's thread.

use async_lock::Semaphore;

use super::closing::Closing;

/// The pool's threads share the shard's core, so a flood of logins may use only this many of them.
const MAX_CONCURRENT_JOBS: usize = 1;

/// Limits how many jobs run at once in the runtime's blocking pool.
pub struct BlockingLimiter(Semaphore);

impl Default for BlockingLimiter {
    fn default() -> BlockingLimiter {
        BlockingLimiter(Semaphore::new(MAX_CONCURRENT_JOBS))
    }
}

impl BlockingLimiter {
    pub async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, Closing> {
        let _permit = self.0.acquire().await;
        (compio::runtime::spawn_blocking(work).await).map_err(|_| Closing::Gone)
    }
}
