//! A run that needs root is skipped without it, unless `PENSTOCK_TEST_REQUIRE_ROOT=1`.

use std::env;
use std::io::{self, Write};

pub fn is_required() -> bool {
    env::var_os("PENSTOCK_TEST_REQUIRE_ROOT").is_some_and(|it| it == "1")
}

/// Whether the lab `said` that it needs root, and the test may therefore be skipped.
pub fn is_missed(what: &str, said: &str) -> bool {
    let is_missed = !is_required() && said.contains("error: a power cut needs root");
    if is_missed {
        // Unlike `eprintln!`, this is not captured, so it shows although the test passes.
        let notice = format!("skipped {what}: {said}");
        io::stderr().write_all(notice.as_bytes()).unwrap();
    }
    is_missed
}
