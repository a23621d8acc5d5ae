//! `penstock serve`: runs a broker until a signal stops it.

use std::error::Error;
use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use penstock_config::Config;
use penstock_server::Server;
use signal_hook::consts::{SIGINT, SIGTERM, SIGUSR1};
use signal_hook::iterator::Signals;

use crate::logging::{self, Format, Level};

#[derive(clap::Args)]
#[command(after_help = "\
Settings also come from PENSTOCK_* variables, such as PENSTOCK_LOG_DIRS for log.dirs, and from the
KAFKA_* and KAFKA_CFG_* variables of Kafka's container images.
With none given, the broker serves 127.0.0.1:9092 from ./penstock-data.
SIGTERM stops it cleanly, and SIGUSR1 has it log its counts of syncs.

Examples:
  penstock serve
  penstock serve --config server.properties --override log.flush.interval.ms=100")]
pub struct Options {
    /// A Kafka server.properties file
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// A setting that takes precedence over the file and the environment
    #[arg(long = "override", value_name = "KEY=VALUE")]
    overrides: Vec<String>,
    /// How the log on standard error is written
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    log_format: Format,
    /// The least severe events that are logged
    #[arg(long, value_name = "LEVEL", default_value = "info")]
    log_level: Level,
}

pub fn run(options: &Options) -> Result<(), Box<dyn Error>> {
    logging::start(options.log_format, options.log_level);
    abort_on_panic(options.log_format);
    match serve(options) {
        // Whoever reads JSON can't take a last line of plain text.
        Err(error) if options.log_format == Format::Json => {
            tracing::error!("{error}");
            std::process::exit(1)
        }
        outcome => outcome,
    }
}

fn serve(options: &Options) -> Result<(), Box<dyn Error>> {
    let text = |text: std::ffi::OsString| text.to_string_lossy().into_owned();
    let environment = std::env::vars_os().map(|(name, value)| (text(name), text(value)));
    let config = Config::load(options.config.as_deref(), environment, &options.overrides)?;
    for warning in config.warnings() {
        tracing::warn!("{warning}");
    }
    tracing::debug!("the settings are valid, so the node starts");

    let (relayed, heard) = mpsc::channel();
    let is_serving = Arc::new(AtomicBool::new(false));
    let (signals, has_started) = (
        Signals::new([SIGTERM, SIGINT, SIGUSR1])?,
        is_serving.clone(),
    );
    std::thread::spawn(move || relay(signals, &has_started, &relayed));
    let server = Server::start(config)?;
    is_serving.store(true, Relaxed);
    while heard.recv()? == SIGUSR1 {
        server.log_counters();
    }
    tracing::info!("stopping; a second signal exits at once");
    server.stop()?;
    tracing::info!("stopped, with everything synced");
    Ok(())
}

/// Passes signals on, up to the first that stops the node. One that is still waiting for its quorum
/// has nothing to drain.
fn relay(mut signals: Signals, is_serving: &AtomicBool, relayed: &mpsc::Sender<i32>) {
    for signal in signals.forever().take_while(|signal| *signal == SIGUSR1) {
        let _ = relayed.send(signal);
    }
    // The start may be in its last moments, with clients already connecting.
    let deadline = Instant::now() + Duration::from_secs(1);
    while !is_serving.load(Relaxed) {
        if Instant::now() > deadline {
            std::process::exit(0);
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    let _ = relayed.send(SIGTERM);
    signals.forever().find(|signal| *signal != SIGUSR1);
    std::process::exit(1);
}

/// A panic is a broken invariant, and must not leave a dead shard behind a live port.
fn abort_on_panic(format: Format) {
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        match format {
            Format::Text => report(panic),
            Format::Json => tracing::error!("{panic}"),
        }
        std::process::abort();
    }));
}
