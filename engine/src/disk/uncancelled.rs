//! Keeps an operation's buffers and file alive on runtimes that don't always do so themselves.
//!
//! glommio's operations don't own their file, and tokio-uring frees their buffers at its shutdown
//! before it waits for the kernel. So on both, each operation runs as a task of its own, which owns
//! all that it uses and goes on when its caller's future is dropped.

use std::mem::ManuallyDrop;

/// Runs `operation` as the body of its own task. If the runtime drops the task half way, as it does
/// when it shuts down, the operation is leaked, because the kernel may still be using it.
pub(super) async fn uncancelled<T>(operation: impl Future<Output = T>) -> T {
    let mut operation = ManuallyDrop::new(Box::pin(operation));
    let outcome = operation.as_mut().await;
    drop(ManuallyDrop::into_inner(operation));
    outcome
}
