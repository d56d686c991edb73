//! Records: results as values, printed and read back by one piece of code.
//!
//! A tool builds a [`Record`] and never formats a figure itself, so the four formats cannot
//! disagree. Reading takes all four back, also after a spreadsheet has saved them.

mod bounds;
mod delimited;
mod json;
mod lines;
mod number;
mod print;
mod read;
pub(crate) mod render;
mod value;

pub use bounds::Bounds;
pub use lines::Lines;
pub use print::{Format, Printer, in_colour, write_stdout};
pub use read::{Row, read, read_with_failures};
pub use value::{Column, Record, Value, Verdict};
