//! As much of HTTP/1.1 as a scraper or a probe needs: one GET or HEAD on each connection.
//!
//! Connections are bounded in number, time and memory. At the limit the oldest goes, so that
//! silent clients can't keep a probe out.

use std::collections::VecDeque;
use std::fmt::Display;
use std::io;
use std::time::Duration;

use bytes::Bytes;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::{JoinHandle, yield_now};
use tokio::time::{sleep, timeout};

const MAX_CONNECTIONS: usize = 128;
const MAX_HEAD_BYTES: usize = 16 << 10;
const MAX_HEADERS: usize = 100;
/// The time allowed for a connection's whole life.
const DEADLINE: Duration = Duration::from_secs(15);
/// How long to wait when the process is out of descriptors or memory.
const BACK_OFF: Duration = Duration::from_millis(100);

#[derive(Clone, Copy)]
pub(super) struct Status(&'static str);

impl Status {
    pub const OK: Status = Status("200 OK");
    const BAD_REQUEST: Status = Status("400 Bad Request");
    pub const NOT_FOUND: Status = Status("404 Not Found");
    const BAD_METHOD: Status = Status("405 Method Not Allowed");
    const TOO_LARGE: Status = Status("431 Request Header Fields Too Large");
    pub const UNAVAILABLE: Status = Status("503 Service Unavailable");
}

pub(super) struct Response {
    pub status: Status,
    pub content_type: &'static str,
    pub body: Bytes,
}

impl Response {
    pub fn text(status: Status, line: impl Display) -> Response {
        Response {
            status,
            content_type: "text/plain; charset=utf-8",
            body: format!("{line}\n").into(),
        }
    }
}

struct Request {
    /// Without its query.
    path: String,
    wants_body: bool,
}

/// Answers each request with what `respond` gives for its path, for ever.
pub(super) async fn serve<F: Future<Output = Response> + Send + 'static>(
    listener: TcpListener,
    respond: impl Fn(String) -> F + Clone + Send + 'static,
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
    respond: impl FnOnce(String) -> F,
) -> io::Result<()> {
    let mut buffer = vec![0; MAX_HEAD_BYTES];
    let mut filled = 0;
    let request = loop {
        match stream.read(&mut buffer[filled..]).await? {
            0 => return Ok(()),
            count => filled += count,
        }
        if let Some(request) = parse(&buffer[..filled]).transpose() {
            break request;
        }
    };
    let (response, wants_body) = match request {
        Ok(request) => (respond(request.path).await, request.wants_body),
        Err(refusal) => (refusal, true),
    };
    let head = format!(
        "HTTP/1.1 {}\r\nContent-Type: {}\r\nContent-Length: {}\r\nAllow: GET, HEAD\r\n\
         Cache-Control: no-store\r\nConnection: close\r\n\r\n",
        response.status.0,
        response.content_type,
        response.body.len()
    );
    stream.set_nodelay(true)?;
    stream.write_all(head.as_bytes()).await?;
    if wants_body {
        stream.write_all(&response.body).await?;
    }
    drop(response);
    stream.shutdown().await?;
    // Closing with bytes unread would reset the connection, which can cost the client its answer.
    for _ in 0..64 {
        if stream.read(&mut buffer).await? == 0 {
            break;
        }
    }
    Ok(())
}

/// Parses a request's head. Gives `None` if it is incomplete, and fails with the response to send.
fn parse(head: &[u8]) -> Result<Option<Request>, Response> {
    let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
    let mut request = httparse::Request::new(&mut headers);
    match request.parse(head) {
        Ok(httparse::Status::Complete(_)) => {}
        Ok(httparse::Status::Partial) if head.len() < MAX_HEAD_BYTES => return Ok(None),
        Ok(httparse::Status::Partial) | Err(httparse::Error::TooManyHeaders) => {
            let limits = format!("the limits are {MAX_HEAD_BYTES} bytes and {MAX_HEADERS} headers");
            return Err(Response::text(Status::TOO_LARGE, limits));
        }
        Err(cause) => {
            let cause = format!("this port serves metrics over plain HTTP/1: {cause}");
            return Err(Response::text(Status::BAD_REQUEST, cause));
        }
    }
    let (Some(method @ ("GET" | "HEAD")), Some(target)) = (request.method, request.path) else {
        return Err(Response::text(Status::BAD_METHOD, "use GET or HEAD"));
    };
    let (path, _query) = target.split_once('?').unwrap_or((target, ""));
    Ok(Some(Request {
        path: path.to_owned(),
        wants_body: method == "GET",
    }))
}
