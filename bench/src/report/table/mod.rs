//! The lab's tables for a terminal.

mod cells;
mod layout;

pub(crate) use self::cells::{Cells, cell, millis, number, printable, whole};
pub(crate) use self::layout::{aligned, grid};
