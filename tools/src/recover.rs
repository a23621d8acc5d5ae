//! `penstock recover`: rebuilds the metadata quorum from one surviving voter.

use std::error::Error;
use std::io::{self, Write};
use std::path::PathBuf;

use penstock_config::Config;
use penstock_quorum::Recovery;

#[derive(clap::Args)]
#[command(after_help = "\
Use it when most of the voters have lost their disks. Stop every node, and run it once, on a voter
that still has its disk, with the settings that the voter serves with.

Example:
  penstock recover --config server.properties")]
pub struct Options {
    /// The survivor's server.properties file
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// A setting that takes precedence over the file and the environment
    #[arg(long = "override", value_name = "KEY=VALUE")]
    overrides: Vec<String>,
    /// Don't ask before changing the data folder
    #[arg(long)]
    yes: bool,
}

pub fn run(options: &Options) -> Result<(), Box<dyn Error>> {
    let text = |text: std::ffi::OsString| text.to_string_lossy().into_owned();
    let environment = std::env::vars_os().map(|(name, value)| (text(name), text(value)));
    let config = Config::load(options.config.as_deref(), environment, &options.overrides)?;
    let recovery = Recovery::plan(&config)?;
    let mut out = io::stdout();
    writeln!(out, "{recovery}\n")?;
    if !options.yes && !is_confirmed()? {
        return Err("nothing was changed; answer yes, or pass --yes, to recover".into());
    }
    let copy = recovery.carry_out()?;
    writeln!(out, "Recovered. The old metadata is in {}.", copy.display())?;
    writeln!(
        out,
        "Start this node and then the others, with their usual settings."
    )?;
    Ok(())
}

fn is_confirmed() -> io::Result<bool> {
    write!(io::stdout(), "Type yes to recover: ")?;
    io::stdout().flush()?;
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    Ok(answer.trim().eq_ignore_ascii_case("yes"))
}
