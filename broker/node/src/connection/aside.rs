//! Runs a handshake's or a login's computing off the shard's thread.

use async_lock::Semaphore;

use super::Closing;

/// The pool's threads share the shard's core, so a flood of logins may have only this many.
const AT_ONCE: usize = 1;

pub struct Aside(Semaphore);

impl Default for Aside {
    fn default() -> Aside {
        Aside(Semaphore::new(AT_ONCE))
    }
}

impl Aside {
    pub async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, Closing> {
        let _turn = self.0.acquire().await;
        (compio::runtime::spawn_blocking(work).await).map_err(|_| Closing::Gone)
    }
}
