//! A test that needs root is skipped without it, unless `PENSTOCK_TEST_REQUIRE_ROOT=1`.

use std::io::{self, Write};
use std::{env, thread};

/// Whether a test that can't mount an image must fail.
pub fn is_root_required() -> bool {
    env::var_os("PENSTOCK_TEST_REQUIRE_ROOT").is_some_and(|value| value == "1")
}

/// Says that the calling test is skipped, or fails it if root is required.
#[track_caller]
pub fn skip_for_lack_of_root(cause: &str) {
    assert!(
        !is_root_required(),
        "PENSTOCK_TEST_REQUIRE_ROOT=1, but no image can be mounted: {cause}"
    );
    let test = thread::current();
    let line = format!("skipped {}: {cause}\n", test.name().unwrap_or("a test"));
    // Unlike `eprintln!`, this is not captured, so it shows although the test passes.
    io::stderr().write_all(line.as_bytes()).unwrap();
}
