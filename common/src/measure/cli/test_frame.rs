//! The `test` frame: the client's options that describe the test, as they were typed.

use std::sync::Arc;

use super::command::Command;
use super::given::Given;
use super::options::Opt;
use super::to_spec::to_spec;
use crate::cli::help;
use crate::control::Frame;
use crate::measure::session::TestExchange;
use crate::measure::spec::TestSpec;
use crate::{Failure, Result};

/// A command, and the test that it describes.
pub(super) struct OwnTest<'a> {
    pub(super) command: &'a Command,
    pub(super) spec: Arc<TestSpec>,
}

fn sent(given: &Given) -> impl Iterator<Item = &(Opt, String)> {
    given.options.iter().filter(|(option, _)| option.row().is_sent)
}

impl TestExchange for OwnTest<'_> {
    fn own_test(&self) -> (Arc<TestSpec>, Frame) {
        let mut frame = Frame::new("test");
        for (option, value) in sent(&self.command.given) {
            frame = frame.with(option.long(), value);
        }
        (self.spec.clone(), frame)
    }

    fn read_test(&self, frame: &Frame) -> Result<(Arc<TestSpec>, Vec<String>)> {
        let (tool, mut clients) = (self.command.tool, Given::default());
        for (long, value) in frame.fields() {
            match Opt::from_long(long) {
                Some(option) if option.row().is_sent && option.applies_to(tool) => {
                    clients.options.push((option, value.to_owned()));
                }
                _ => {
                    let cause = format!("{} cannot do --{long}", help::version().trim());
                    return Err(Failure::could_not_start(cause)
                        .remedy("leave the option out, or install the same release on both ends"));
                }
            }
        }
        // These speak for the server's own end, and no client overrides them.
        let for_itself = [Opt::NoCheck, Opt::Gpu, Opt::GpuPath, Opt::GpuVendor];
        let overridden = sent(&self.command.given)
            .filter(|own| !for_itself.contains(&own.0) && !clients.options.contains(own))
            .map(|(option, _)| option.to_string())
            .collect();
        Ok((to_spec(&Command::new(tool, clients)?)?, overridden))
    }
}
