//! Both command lines, ours and perftest's, into a test; and the wiring of the whole program.
//!
//! `options` is the one table of options: each row has a name, help, a parser, and the rules for
//! where it applies. A command line first becomes [`given::Given`] options, which perftest's
//! spellings and defaults can still rewrite. Those become a `Command`, and from it come the typed
//! spec and settings that are all the other layers ever see.

mod command;
mod describe;
mod given;
mod options;
mod other_tools;
mod output;
mod own_line;
mod perftest_defaults;
mod perftest_flags;
mod perftest_help;
mod perftest_line;
mod row;
mod rules;
mod start;
mod test_frame;
mod to_spec;
mod tool;
mod values;
mod wiring;

pub use describe::{Description, describe};
pub use tool::Tool;
pub use wiring::main;
