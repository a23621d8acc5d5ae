//! An open file that threads can share, and that is closed on a thread of its own.

use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, LazyLock, mpsc};

/// An open file that threads can share.
#[derive(Clone, Debug)]
pub struct Descriptor(Arc<ClosedElsewhere>);

impl Descriptor {
    pub(super) fn new(file: File) -> Descriptor {
        Descriptor(Arc::new(ClosedElsewhere(Some(file))))
    }
}

impl AsFd for Descriptor {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.0.as_ref().expect("open until dropped").as_fd()
    }
}

/// The last close of a deleted segment frees all its blocks, which can take most of a second, so
/// files are closed on a thread of their own.
#[derive(Debug)]
struct ClosedElsewhere(Option<File>);

impl Drop for ClosedElsewhere {
    fn drop(&mut self) {
        static CLOSER: LazyLock<mpsc::Sender<Option<File>>> = LazyLock::new(|| {
            let (sender, files) = mpsc::channel();
            // Without the thread, sending fails and the file closes in place.
            let _ = std::thread::Builder::new()
                .name("closer".into())
                .spawn(move || files.into_iter().for_each(drop));
            sender
        });
        let _ = CLOSER.send(self.0.take());
    }
}
