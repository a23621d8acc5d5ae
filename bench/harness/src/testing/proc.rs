//! What `/proc` says of a process that is not the test's own child.

use std::fs;

/// The fields of a process's or a thread's `stat` after its name: its state, its parent and so on.
pub fn stat(pid: i32) -> Option<Vec<String>> {
    let text = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    let (_name, fields) = text.rsplit_once(')')?;
    Some(fields.split_whitespace().map(str::to_owned).collect())
}

/// Whether the process exists and has not ended.
pub fn is_running(pid: i32) -> bool {
    stat(pid).is_some_and(|fields| fields[0] != "Z")
}
