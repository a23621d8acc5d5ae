//! A node's log, on standard error: a line of text or of JSON for each event.

use std::fmt;

use tracing::{Event, Subscriber};
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::time::{FormatTime, SystemTime};
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};
use tracing_subscriber::prelude::*;
use tracing_subscriber::registry::LookupSpan;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Format {
    Text,
    Json,
}

pub fn start(format: Format) {
    // A closed standard error is no reason to stop serving.
    let log = tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .log_internal_errors(false);
    // Libraries log their inner workings, which would bury what an operator needs.
    let only_ours = Targets::new().with_target("penstock", LevelFilter::INFO);
    match format {
        Format::Text => log.with_target(false).finish().with(only_ours).init(),
        Format::Json => log.event_format(Json).finish().with(only_ours).init(),
    }
}

/// Its fields are a promise, so they are written here and not left to a library's next release.
struct Json;

#[derive(serde::Serialize)]
struct Line {
    time: String,
    level: &'static str,
    message: String,
}

impl<S, N> FormatEvent<S, N> for Json
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    N: for<'a> FormatFields<'a> + 'static,
{
    fn format_event(
        &self,
        context: &FmtContext<'_, S, N>,
        mut writer: Writer<'_>,
        event: &Event<'_>,
    ) -> fmt::Result {
        let mut line = Line {
            time: String::new(),
            level: event.metadata().level().as_str(),
            message: String::new(),
        };
        SystemTime.format_time(&mut Writer::new(&mut line.time))?;
        context.format_fields(Writer::new(&mut line.message), event)?;
        let json = serde_json::to_string(&line).map_err(|_| fmt::Error)?;
        writeln!(writer, "{json}")
    }
}
