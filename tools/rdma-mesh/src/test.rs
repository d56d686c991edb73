//! The measuring tool that every flow runs, and the columns of a flow's record.

use common::blame::ERROR_COLUMNS;
use common::measure::{self, Description};
use common::record::Column;
use common::{Failure, Result};

const OWN_COLUMNS: [Column; 6] = [
    Column::text("from", 0, "the host of the flow's client"),
    Column::text("from_device", 0, "its port"),
    Column::text("to", 0, "the host of the flow's server"),
    Column::text("to_device", 0, "its port"),
    Column::number("try", 0, "1, and more when a suspect runs again"),
    Column::text("verdict", 0, "FAIL if the flow failed, or missed --min or --max"),
];
const ROUND: Column = Column::number("round", 0, "the round of the pattern; unknown afterwards");
const PASS: Column = Column::number("pass", 0, "with --duration, the number of the repetition");
const DETAIL: Column = Column::text("detail", 0, "why the verdict is FAIL");

pub(crate) const BEFORE_THE_DASHES: &str = "give it to rdma-mesh, before the --";

/// The tool's options that a flow cannot have, and why.
const REFUSED: [(&[&str], &str); 4] = [
    (
        &["ib-dev", "min", "max", "format", "columns", "no-header", "via", "peer-path"],
        BEFORE_THE_DASHES,
    ),
    (&["ib-port", "peer-dev"], "name the ports with -d, before the --"),
    (
        &["serve", "loopback", "stdio", "control-fd", "accepted-fd", "port", "bind"],
        "rdma-mesh starts and joins both ends itself",
    ),
    (
        &["interval", "histogram", "repeat", "run-infinitely"],
        "each flow must end in one figure a size",
    ),
];

pub(crate) struct Test {
    /// The tool's name, and its options.
    pub(crate) words: Vec<String>,
    pub(crate) tool: Description,
}

impl Test {
    pub(crate) fn new(words: &[String]) -> Result<Self> {
        let (name, options) = words.split_first().ok_or_else(|| {
            Failure::usage("name a measuring tool, as in: rdma-mesh --hosts a,b -- rdma-writebw")
        })?;
        if name.contains('/') {
            let cause =
                format!("'{name}': name the tool alone; each host finds it beside rdma-mesh");
            return Err(Failure::usage(cause).remedy("say where rdma-mesh is with --peer-path"));
        }
        if options.iter().any(|word| matches!(&**word, "-" | "-s-" | "--size=-" | "--")) {
            return Err(Failure::usage(
                "the hosts share no standard input; list the sizes after -s",
            ));
        }
        let tool = measure::describe(name, options)?;
        for (options, why) in REFUSED {
            if let Some(option) = options.iter().find(|option| tool.has_option(option)) {
                return Err(Failure::usage(format!("--{option} is not for {name} here: {why}")));
            }
        }
        // Of the other ways to start, which clash with this one, only a host is left.
        measure::describe(name, &[options, &["--stdio".into()]].concat()).map_err(|_| {
            Failure::usage(format!("give {name} no host; name the hosts before the --"))
        })?;
        Ok(Self { words: words.to_vec(), tool })
    }

    pub(crate) fn both_ways(&self) -> bool {
        self.tool.has_option("bidirectional")
    }

    pub(crate) fn columns(&self) -> Vec<Column> {
        let measured = self.tool.columns.iter().filter(|column| column.name != "device");
        OWN_COLUMNS.iter().chain(measured).chain(&[ROUND, PASS, DETAIL]).copied().collect()
    }

    /// A burn-in adds what its judgement needs, so that its saved records get the same one.
    pub(crate) fn defaults(&self, is_burn_in: bool) -> Vec<&'static str> {
        let own = OWN_COLUMNS.iter().map(|column| column.name);
        let mut names: Vec<_> = own.chain(self.tool.defaults[1..].iter().copied()).collect();
        if is_burn_in {
            names.extend([PASS.name, "at_s"].into_iter().chain(ERROR_COLUMNS));
        }
        names.push(DETAIL.name);
        names
    }
}
