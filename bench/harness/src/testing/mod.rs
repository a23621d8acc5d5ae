//! What the test binaries share. It panics where the rest of the harness gives an error.

mod conditions;
mod proc;
mod root;
mod run;

pub use conditions::{PATIENCE, eventually, wait_until};
pub use proc::{is_running, stat};
pub use root::{is_root_required, skip_for_lack_of_root};
pub use run::Run;
