//! A socket's writing half that discards what is written until it is opened.

use std::io;
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll};

use tokio::io::AsyncWrite;
use tokio::net::tcp::WriteHalf;

pub(super) struct GatedWriter<'a> {
    pub socket: WriteHalf<'a>,
    pub is_open: &'a AtomicBool,
}

impl AsyncWrite for GatedWriter<'_> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        match self.is_open.load(Relaxed) {
            true => Pin::new(&mut self.socket).poll_write(cx, bytes),
            false => Poll::Ready(Ok(bytes.len())),
        }
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        match self.is_open.load(Relaxed) {
            true => Pin::new(&mut self.socket).poll_shutdown(cx),
            false => Poll::Ready(Ok(())),
        }
    }
}
