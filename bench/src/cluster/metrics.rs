//! What the lab reads from a Penstock broker's `/metrics`.

use std::net::SocketAddr;
use std::thread;

/// A broker gives a silent shard two seconds, and then answers without it.
const TIMEOUT_S: u64 = 3;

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
        thread::scope(|scope| {
            let scrapes = Vec::from_iter(brokers.iter().map(|it| scope.spawn(|| it.scrape())));
            let counts = scrapes.into_iter().map(|it| syncs_in(&it.join().ok()??));
            counts.sum()
        })
    }

    /// `io_uring` or `epoll`. `None` if the broker doesn't answer.
    pub(crate) fn io_backend(&self) -> Option<String> {
        io_backend_in(&self.scrape()?)
    }

    fn scrape(&self) -> Option<String> {
        let request = minreq::get(format!("http://{}/metrics", self.0));
        let response = request.with_timeout(TIMEOUT_S).send().ok()?;
        Some(response.as_str().ok()?.to_owned())
    }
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
