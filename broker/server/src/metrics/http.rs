//! Serves HTTP/1 to scrapers and probes, through `hyper`: one GET or HEAD on each connection.
//!
//! Connections are bounded in number, time and memory. At the limit the oldest goes, so that
//! silent clients can't keep a probe out.

use std::collections::VecDeque;
use std::fmt::Display;
use std::io;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use bytes::Bytes;
use http_body_util::Full;
use hyper::header::{ALLOW, CACHE_CONTROL, CONTENT_TYPE};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::{JoinHandle, yield_now};
use tokio::time::{sleep, timeout};

use super::gated_writer::GatedWriter;

const MAX_CONNECTIONS: usize = 128;
const MAX_HEAD_BYTES: usize = 16 << 10;
const MAX_HEADERS: usize = 100;
/// How much of what follows a request's head is read and thrown away.
const MAX_DISCARDED_BYTES: u64 = 1 << 20;
/// The time allowed for a connection's whole life.
const DEADLINE: Duration = Duration::from_secs(15);
/// How long to wait when the process is out of descriptors or memory.
const BACK_OFF: Duration = Duration::from_millis(100);

pub(super) struct Response {
    pub status: StatusCode,
    pub content_type: &'static str,
    pub body: Bytes,
}

impl Response {
    pub fn text(status: StatusCode, line: impl Display) -> Response {
        Response {
            status,
            content_type: "text/plain; charset=utf-8",
            body: format!("{line}\n").into(),
        }
    }
}

/// Answers each request with what `respond` gives for its path, for ever.
pub(super) async fn serve<F: Future<Output = Response> + Send + 'static>(
    listener: TcpListener,
    respond: impl Fn(String) -> F + Clone + Send + Sync + 'static,
) {
    let mut open = VecDeque::<JoinHandle<()>>::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            sleep(BACK_OFF).await;
            continue;
        };
        open.retain(|task| !task.is_finished());
        if open.len() >= MAX_CONNECTIONS
            && let Some(oldest) = open.pop_front()
        {
            oldest.abort();
        }
        let exchange = timeout(DEADLINE, exchange(stream, respond.clone()));
        open.push_back(tokio::spawn(async { drop(exchange.await) }));
        // A burst of connections must not push out one that has never had a turn.
        yield_now().await;
    }
}

async fn exchange<F: Future<Output = Response>>(
    mut stream: TcpStream,
    respond: impl Fn(String) -> F,
) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let (mut reader, socket) = stream.split();
    // `hyper` refuses a request that it can't parse with an empty body, and has no hook for another.
    // That answer is discarded, to make room for one that says why.
    let is_open = AtomicBool::new(false);
    let mut writer = GatedWriter {
        socket,
        is_open: &is_open,
    };
    let answered = answer_one(&mut reader, &mut writer, |path| {
        is_open.store(true, Relaxed);
        let response = path.map(&respond);
        async {
            match response {
                Some(response) => response.await,
                None => Response::text(StatusCode::METHOD_NOT_ALLOWED, "use GET or HEAD"),
            }
        }
    });
    if let Err(cause) = answered.await
        && cause.is_parse()
    {
        // `hyper` writes only in answer to a request, so a valid one stands in for the client's.
        let stand_in = b"GET / HTTP/1.1\r\n\r\n".as_slice();
        is_open.store(true, Relaxed);
        let refused = answer_one(stand_in, &mut writer, |_| async { refusal(&cause) });
        refused.await.map_err(io::Error::other)?;
    }
    // Closing with bytes unread would reset the connection, which can cost the client its answer.
    tokio::io::copy(
        &mut reader.take(MAX_DISCARDED_BYTES),
        &mut tokio::io::sink(),
    )
    .await?;
    Ok(())
}

/// Reads one request and writes its answer. `respond` gets the path of a GET or a HEAD, and `None`
/// for any other method.
async fn answer_one<F: Future<Output = Response>>(
    reader: impl AsyncRead + Unpin,
    writer: impl AsyncWrite + Unpin,
    respond: impl Fn(Option<String>) -> F,
) -> hyper::Result<()> {
    let service = service_fn(|request| {
        let is_read = matches!(*request.method(), Method::GET | Method::HEAD);
        let response = respond(is_read.then(|| request.uri().path().to_owned()));
        async {
            let response = response.await;
            hyper::Response::builder()
                .status(response.status)
                .header(CONTENT_TYPE, response.content_type)
                .header(ALLOW, "GET, HEAD")
                .header(CACHE_CONTROL, "no-store")
                .body(Full::new(response.body))
        }
    });
    http1::Builder::new()
        .keep_alive(false)
        .half_close(true)
        .title_case_headers(true)
        .max_buf_size(MAX_HEAD_BYTES)
        .max_header_size(MAX_HEAD_BYTES)
        .max_headers(MAX_HEADERS)
        // Otherwise each connection would hold a copy of the page that scrapes share.
        .writev(true)
        .serve_connection(TokioIo::new(tokio::io::join(reader, writer)), service)
        .await
}

fn refusal(cause: &hyper::Error) -> Response {
    if cause.is_parse_too_large() {
        let limits = format!("the limits are {MAX_HEAD_BYTES} bytes and {MAX_HEADERS} headers");
        return Response::text(StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE, limits);
    }
    let cause = format!("this port serves metrics over plain HTTP/1: {cause}");
    Response::text(StatusCode::BAD_REQUEST, cause)
}
