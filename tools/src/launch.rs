//! Says which program and folder a command's own brokers start from.

use std::error::Error;
use std::fs;
use std::path::PathBuf;

use penstock_bench::Launch;

/// Starts this executable in `dir`, or else in the current folder: the system's temporary one is
/// often in memory.
pub fn launch_in(dir: Option<PathBuf>) -> Result<Launch, Box<dyn Error>> {
    let dir = std::path::absolute(dir.unwrap_or_else(|| ".".into()))?;
    fs::create_dir_all(&dir).map_err(|e| format!("cannot use --dir {}: {e}", dir.display()))?;
    Ok(Launch::new(std::env::current_exe()?, dir))
}
