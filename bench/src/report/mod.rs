//! What was measured, as a table for people and as versioned JSON for programs.

mod folder;
pub(crate) mod markup;
mod origin;
pub(crate) mod plot;
mod run;
mod run_text;
pub(crate) mod table;
mod version;

pub(crate) use self::folder::Folder;
pub use self::origin::Origin;
pub(crate) use self::origin::quoted;
pub use self::run::Report;
pub(crate) use self::run::{RATE_TOLERANCE, Row};
pub(crate) use self::version::FORMAT_VERSION;
