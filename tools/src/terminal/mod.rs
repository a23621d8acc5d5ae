//! What the user sees and answers: tables, JSON, warnings, questions and Ctrl-C.
//!
//! Results go to standard output and everything else to standard error, so that `--json` output
//! can always be parsed. Names that others chose are escaped before they reach a terminal.

mod consent;
mod signals;
mod stderr;
mod stdout;
mod table;
mod text;

pub use self::consent::Consent;
pub use self::signals::{interruption, stop_flag};
pub use self::stderr::{tell, warn};
pub use self::stdout::{Format, print};
pub use self::table::Table;
pub use self::text::{count, escaped, list, or_dash, size};
