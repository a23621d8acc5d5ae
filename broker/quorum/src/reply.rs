//! A caller's callback, which is called exactly once.

use crate::error::ControllerError;

type Callback<T> = Box<dyn FnOnce(Result<T, ControllerError>) + Send>;

/// Dropping a reply that wasn't sent calls the callback with [`ControllerError::Stopped`].
pub(crate) struct Reply<T>(Option<Callback<T>>);

impl<T> Reply<T> {
    pub(crate) fn new(done: impl FnOnce(Result<T, ControllerError>) + Send + 'static) -> Reply<T> {
        Reply(Some(Box::new(done)))
    }

    pub(crate) fn send(mut self, result: Result<T, ControllerError>) {
        if let Some(done) = self.0.take() {
            done(result);
        }
    }
}

impl<T> Drop for Reply<T> {
    fn drop(&mut self) {
        if let Some(done) = self.0.take() {
            done(Err(ControllerError::Stopped));
        }
    }
}
