//! A node's log, on standard error: a line of text or of JSON for each event.

use std::fmt;

use serde_json::{Map, Value};
use tracing::field::{Field, Visit};
use tracing::{Event, Subscriber};
use tracing_subscriber::field::VisitOutput;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::fmt::format::{DefaultVisitor, Writer, debug_fn};
use tracing_subscriber::fmt::time::{FormatTime, SystemTime};
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};
use tracing_subscriber::prelude::*;
use tracing_subscriber::registry::LookupSpan;

/// The field in which `tracing` puts an event's sentence.
const MESSAGE: &str = "message";

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Format {
    Text,
    Json,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Level {
    Error,
    Warn,
    Info,
    Debug,
}

pub fn start(format: Format, level: Level) {
    let filter = match level {
        Level::Error => LevelFilter::ERROR,
        Level::Warn => LevelFilter::WARN,
        Level::Info => LevelFilter::INFO,
        Level::Debug => LevelFilter::DEBUG,
    };
    // A closed standard error is no reason to stop serving.
    let log = tracing_subscriber::fmt()
        .with_max_level(filter)
        .fmt_fields(debug_fn(write_sentence))
        .with_writer(std::io::stderr)
        .log_internal_errors(false);
    // Libraries log their inner workings, which would bury what an operator needs.
    let only_ours = Targets::new().with_target("penstock", filter);
    match format {
        Format::Text => log.with_target(false).finish().with(only_ours).init(),
        Format::Json => log.event_format(Json).finish().with(only_ours).init(),
    }
}

/// Writes an event's sentence, and skips its other fields. The library's visitor does the writing
/// because it escapes a terminal's control codes, which a client's text may hold.
fn write_sentence(writer: &mut Writer<'_>, field: &Field, value: &dyn fmt::Debug) -> fmt::Result {
    if field.name() != MESSAGE {
        return Ok(());
    }
    let mut visitor = DefaultVisitor::new(writer.by_ref(), true);
    visitor.record_debug(field, value);
    visitor.finish()
}

/// Its fields are a promise, so they are written here and not left to a library's next release.
struct Json;

#[derive(serde::Serialize)]
struct Line {
    time: String,
    level: &'static str,
    message: String,
    #[serde(flatten)]
    fields: Map<String, Value>,
}

/// Collects an event's fields other than its sentence. Integers stay numbers.
impl Visit for Line {
    fn record_i64(&mut self, field: &Field, value: i64) {
        self.fields.insert(field.name().into(), value.into());
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.fields.insert(field.name().into(), value.into());
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        if field.name() != MESSAGE {
            self.fields.insert(field.name().into(), value.into());
        }
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.record_str(field, &format!("{value:?}"));
    }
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
            fields: Map::new(),
        };
        event.record(&mut line);
        SystemTime.format_time(&mut Writer::new(&mut line.time))?;
        context.format_fields(Writer::new(&mut line.message), event)?;
        let json = serde_json::to_string(&line).map_err(|_| fmt::Error)?;
        writeln!(writer, "{json}")
    }
}
