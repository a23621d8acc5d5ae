//! The metrics listener: `/metrics`, `/healthz` and `/readyz`, on a thread of its own.
//!
//! - Shards count in their own memory. A scrape asks each for a copy, and adds them up.
//! - Nothing here waits for a shard, the controller, a peer or a disk without a deadline, and none
//!   of them has more than one request outstanding. None of them waits for this thread.
//! - The thread doesn't log, since standard error may be what a shard is stuck on.
//! - No label names a partition.
//!
//! | Module | Job |
//! |---|---|
//! | `http`, `gated_writer` | Connections and requests |
//! | `monitored` | Handles to the controller and the shards |
//! | `health` | Whether the node is alive, and ready |
//! | `scrape`, `sample`, `lag`, `disk_space` | Gather the figures |
//! | `report`, `page` | Name them, and write them in Prometheus's format |

mod disk_space;
mod gated_writer;
mod health;
mod http;
mod lag;
mod monitored;
mod page;
mod report;
mod sample;
mod scrape;

use std::net::TcpListener;
use std::sync::Arc;
use std::{io, thread};

use hyper::StatusCode;
use penstock_metadata::NodeId;
use tokio::sync::oneshot;

use self::health::Health;
use self::http::Response;
pub(crate) use self::monitored::{MonitoredNode, ShardHandles};
use self::scrape::Scraper;

/// The running listener. Dropping it closes the port.
pub(crate) struct Monitor {
    health: Arc<Health>,
    stop: Option<oneshot::Sender<()>>,
    thread: Option<thread::JoinHandle<()>>,
}

impl Monitor {
    /// Serves on a non-blocking socket. Until `watch` is called, it reports the node as starting.
    pub fn start(socket: TcpListener, id: NodeId) -> io::Result<Monitor> {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .thread_name("metrics")
            .enable_all()
            .build()?;
        let listener = {
            let _inside = runtime.enter();
            tokio::net::TcpListener::from_std(socket)?
        };
        let health = Arc::new(Health::new(id));
        let (stop, stopped) = oneshot::channel();
        let watched = health.clone();
        let scraper = Arc::new(Scraper::new(health.clone()));
        let run = move || {
            let respond = move |path| respond(path, scraper.clone());
            runtime.spawn(http::serve(listener, respond));
            runtime.spawn(watched.keep_current());
            let _ = runtime.block_on(stopped);
            // A `statvfs` on a dead disk may never return, so blocking tasks aren't waited for.
            runtime.shutdown_background();
        };
        let thread = thread::Builder::new().name("metrics".into()).spawn(run)?;
        Ok(Monitor {
            health,
            stop: Some(stop),
            thread: Some(thread),
        })
    }

    pub fn watch(&self, monitored: MonitoredNode) {
        self.health.watch(monitored);
    }

    pub fn note_stopping(&self) {
        self.health.note_stopping();
    }
}

impl Drop for Monitor {
    fn drop(&mut self) {
        self.stop.take();
        let _ = self.thread.take().map(thread::JoinHandle::join);
    }
}

async fn respond(path: String, scraper: Arc<Scraper>) -> Response {
    let condition = scraper.health.condition();
    let verdict = |passes| {
        let status = if passes {
            StatusCode::OK
        } else {
            StatusCode::SERVICE_UNAVAILABLE
        };
        Response::text(status, &condition)
    };
    match path.as_str() {
        "/healthz" => verdict(condition.is_healthy()),
        "/readyz" => verdict(condition.is_ready()),
        "/metrics" => Response {
            status: StatusCode::OK,
            content_type: page::CONTENT_TYPE,
            body: scraper.scrape().await,
        },
        _ => Response::text(StatusCode::NOT_FOUND, "try /metrics, /healthz or /readyz"),
    }
}
