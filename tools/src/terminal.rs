//! What the user sees and answers: tables, JSON, warnings, questions and Ctrl-C.
//!
//! Results go to standard output and everything else to standard error, so that `--json` output
//! can always be parsed. Names that others chose are escaped before they reach a terminal.

use std::fmt::{self, Display, Write as _};
use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use serde::Serialize;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use crate::error::{Error, Result};

/// Whether results are for people or for scripts.
#[derive(Clone, Copy, clap::Args)]
pub struct Format {
    /// Print JSON, for scripts
    #[arg(long, global = true)]
    pub json: bool,
}

impl Format {
    /// Prints `value`, or else what `for_people` makes of it.
    pub fn show<T: Serialize, D: Display>(
        self,
        value: &T,
        for_people: impl FnOnce(&T) -> D,
    ) -> Result {
        if self.json {
            print(serde_json::to_string_pretty(value).map_err(Error::new)?)
        } else {
            print(for_people(value))
        }
    }

    /// Shows what is about to be done, out of a script's way.
    pub fn preview(self, plan: impl Display) -> Result {
        if self.json {
            tell(plan);
            return Ok(());
        }
        print(plan)
    }
}

/// The question before a step that can't be undone.
#[derive(Clone, Copy, clap::Args)]
pub struct Consent {
    /// Don't ask first
    #[arg(long, short)]
    yes: bool,
}

impl Consent {
    /// Fails unless the user agrees to `action`. The end of the input is a no.
    pub fn ask(self, action: &str) -> Result {
        if self.yes {
            return Ok(());
        }
        let _ = write!(io::stderr(), "Type yes to {action}: ");
        let mut answer = String::new();
        if !matches!(io::stdin().read_line(&mut answer), Ok(1..)) {
            tell("");
        }
        if answer.trim().eq_ignore_ascii_case("yes") {
            return Ok(());
        }
        Err(Error::new(format!(
            "nothing was changed; answer yes, or pass --yes, to {action}"
        )))
    }
}

pub fn print(text: impl Display) -> Result {
    writeln!(io::stdout(), "{text}").map_err(Error::output)
}

/// A closed standard error is no reason to stop.
pub fn tell(text: impl Display) {
    let _ = writeln!(io::stderr(), "{text}");
}

pub fn warn(text: impl Display) {
    tell(format_args!("warning: {text}"));
}

/// A flag that the first Ctrl-C, SIGTERM or hang-up raises. The second ends the process.
pub fn interruption() -> Result<Arc<AtomicBool>> {
    let flag = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM, SIGHUP] {
        signal_hook::flag::register_conditional_default(signal, Arc::clone(&flag))
            .and_then(|_| signal_hook::flag::register(signal, Arc::clone(&flag)))
            .map_err(|cause| Error::new(cause).context("cannot handle signals"))?;
    }
    Ok(flag)
}

/// Columns, aligned under their headings.
pub struct Table<const N: usize>(Vec<[String; N]>);

impl<const N: usize> Table<N> {
    pub fn new(headings: [&str; N]) -> Table<N> {
        Table(vec![headings.map(str::to_uppercase)])
    }

    pub fn row(&mut self, cells: [&dyn Display; N]) {
        self.0.push(cells.map(|cell| escaped(cell.to_string())));
    }
}

impl<const N: usize> Display for Table<N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let width = |column: usize| self.0.iter().map(|row| row[column].chars().count()).max();
        let widths: [usize; N] = std::array::from_fn(|column| width(column).unwrap_or(0));
        let line = |row: &[String; N]| {
            let mut line = String::new();
            for (cell, width) in row.iter().zip(widths) {
                line.push_str(cell);
                line.extend(std::iter::repeat_n(' ', width + 2 - cell.chars().count()));
            }
            line.trim_end().to_owned()
        };
        f.write_str(&Vec::from_iter(self.0.iter().map(line)).join("\n"))
    }
}

/// The text on one line, with control characters and bytes that aren't UTF-8 spelt out.
pub fn escaped(bytes: impl AsRef<[u8]>) -> String {
    let mut text = String::new();
    for chunk in bytes.as_ref().utf8_chunks() {
        for letter in chunk.valid().chars() {
            match letter {
                _ if !letter.is_control() => text.push(letter),
                '\0'..='\x7f' => text.extend((letter as u8).escape_ascii().map(char::from)),
                _ => text.extend(letter.escape_unicode()),
            }
        }
        let _ = write!(text, "{}", chunk.invalid().escape_ascii());
    }
    text
}

/// A value that may be unknown.
pub fn or_dash(value: Option<impl Display>) -> String {
    value.map_or_else(|| "-".to_owned(), |value| value.to_string())
}

/// `1,2,3`, or a dash for none.
pub fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    let items = Vec::from_iter(items.into_iter().map(|item| item.to_string()));
    or_dash((!items.is_empty()).then(|| items.join(",")))
}

/// `1 topic`, `2 topics`.
pub fn count(number: impl Display, noun: &str) -> String {
    let number = number.to_string();
    format!("{number} {noun}{}", if number == "1" { "" } else { "s" })
}

pub fn size(bytes: u64) -> String {
    bytesize::ByteSize(bytes).to_string()
}
