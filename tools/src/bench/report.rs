//! `penstock bench report`: saved results, alone or beside another run's.

use std::error::Error;
use std::io::{self, Write};
use std::path::PathBuf;

use clap::Args;
use penstock_bench::Saved;

#[derive(Args)]
#[command(after_help = "\
Examples:
  penstock bench report before.json after.json
  penstock bench report before after --out both")]
pub struct Options {
    /// JSON from `run`, `sweep` or `compare`, or the folder that has it
    #[arg(value_name = "A")]
    first: PathBuf,
    /// Results of the same kind, to set beside A
    #[arg(value_name = "B")]
    second: Option<PathBuf>,
    /// Write sweeps here as one page and CSV, or comparisons as JSON, Markdown and charts, with
    /// B's workloads in place of A's
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
}

pub fn run(options: &Options) -> Result<(), Box<dyn Error>> {
    let saved = Saved::read(&options.first, options.second.as_deref())?;
    write!(io::stdout(), "{saved}")?;
    if let Some(out) = &options.out {
        saved.render(out)?;
        writeln!(io::stderr(), "saved in {}", out.display())?;
    }
    Ok(())
}
