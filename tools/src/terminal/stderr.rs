//! Prints progress, warnings and errors.

use std::fmt::Display;
use std::io::{self, Write};

/// A closed standard error is no reason to stop.
pub fn tell(text: impl Display) {
    let _ = writeln!(io::stderr(), "{text}");
}

pub fn warn(text: impl Display) {
    tell(format_args!("warning: {text}"));
}
