//! What the lab reads from a Penstock broker's `/metrics`.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

/// A broker gives a silent shard two seconds, and then answers without it.
const TIMEOUT: Duration = Duration::from_secs(3);

/// The address of one broker's `metrics.listener`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct MetricsListener(pub(crate) SocketAddr);

impl MetricsListener {
    /// The syncs of all these brokers so far. `None` unless there are some, and each answers.
    pub(crate) fn total_syncs(brokers: &[MetricsListener]) -> Option<u64> {
        if brokers.is_empty() {
            return None;
        }
        // All are asked before any is waited for, so that they count at the same moment.
        let requests = Vec::from_iter(brokers.iter().map(MetricsListener::request));
        let counts = requests
            .into_iter()
            .map(|request| syncs_in(&read_response(request?)?));
        counts.sum()
    }

    /// `io_uring` or `epoll`. `None` if the broker doesn't answer.
    pub(crate) fn io_backend(&self) -> Option<String> {
        io_backend_in(&read_response(self.request()?)?)
    }

    fn request(&self) -> Option<TcpStream> {
        let mut stream = TcpStream::connect_timeout(&self.0, TIMEOUT).ok()?;
        stream.set_read_timeout(Some(TIMEOUT)).ok()?;
        stream.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").ok()?;
        Some(stream)
    }
}

/// The head is left on, since none of its lines starts like a metric.
fn read_response(mut stream: TcpStream) -> Option<String> {
    let mut response = String::new();
    stream.read_to_string(&mut response).ok()?;
    Some(response)
}

fn syncs_in(page: &str) -> Option<u64> {
    let count: f64 = rest_of_line(page, "penstock_syncs_total ")?.parse().ok()?;
    Some(count as u64)
}

fn io_backend_in(page: &str) -> Option<String> {
    let rest = rest_of_line(page, "penstock_io_backend_info{backend=\"")?;
    Some(rest.split_once('"')?.0.to_owned())
}

fn rest_of_line<'a>(page: &'a str, start: &str) -> Option<&'a str> {
    page.lines().find_map(|line| line.strip_prefix(start))
}
