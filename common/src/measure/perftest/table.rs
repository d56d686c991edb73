//! Records as perftest prints them: its table, its `--output` values and its JSON file.

use std::fs::OpenOptions;
use std::io::Write;
use std::net::Ipv6Addr;
use std::os::unix::fs::OpenOptionsExt;

use super::unit;
use crate::measure::args::{Invocation, Options, Style};
use crate::measure::plan::{Amount, Plan};
use crate::measure::report::Setting;
use crate::record::{Record, write_stdout};
use crate::text::join;
use crate::verbs::{Link, Op};
use crate::{Failure, Result};

const RULE: &str =
    "---------------------------------------------------------------------------------------\n";
/// The most lines that `-H` lists.
const MAX_LISTED: usize = 10_000_000;

/// The one figure that `--output` asks for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Figure {
    Bandwidth,
    MessageRate,
    Latency,
}

crate::cli::names!(Figure { Bandwidth = "bandwidth", MessageRate = "message_rate", Latency = "latency" });

/// One size's results.
struct Row {
    heading: String,
    line: String,
    /// The members of the JSON file's `results`.
    members: Vec<(&'static str, String)>,
}

pub(crate) struct Table {
    options: Options,
    started: bool,
    /// The best bandwidth, in the table's unit, and the best message rate.
    best: Option<(f64, f64)>,
}

/// What a perftest server prints once it listens. Scripts wait for it.
pub(crate) fn announce_waiting(options: &Options) -> Result<()> {
    if options.format != Some(Style::Perftest) || options.output.is_some() {
        return Ok(());
    }
    let stars = "*".repeat(36);
    write_stdout(&format!("\n{stars}\n* Waiting for client to connect... *\n{stars}\n"))
}

/// A number with `decimals`, in perftest's seven columns. An unknown one is `-`.
fn cell(value: Option<f64>, decimals: usize) -> String {
    value.map_or("-      ".into(), |value| format!("{value:<7.decimals$}"))
}

impl Table {
    /// `None` unless `--format perftest` is in force.
    pub(crate) fn new(invocation: &Invocation) -> Result<Option<Self>> {
        let options = invocation.options.clone();
        let wanted = options.format == Some(Style::Perftest);
        let (misplaced, why): (&[_], _) = match wanted {
            true => (&["columns", "no-header"], "does not apply to"),
            false => (
                &[
                    "output",
                    "out-json-file",
                    "cpu-util",
                    "report-both",
                    "limit-bw",
                    "limit-msgrate",
                ],
                "needs",
            ),
        };
        if let Some(option) = misplaced.iter().find(|option| invocation.has(option)) {
            return Err(Failure::usage(format!("--{option} {why} --format perftest")));
        }
        let latency = invocation.tool.latency;
        if let Some(figure) =
            options.output.filter(|&figure| (figure == Figure::Latency) != latency)
        {
            return Err(Failure::usage(format!(
                "--output={figure}: this tool does not measure that"
            )));
        }
        Ok(wanted.then_some(Self { options, started: false, best: None }))
    }

    /// Prints one measurement: a record, or under `--histogram` one for each bucket.
    pub(crate) fn print(&mut self, setting: &Setting<'_>, records: &[Record]) -> Result<()> {
        let (plan, Some(record)) = (setting.plan, records.first()) else { return Ok(()) };
        let mut row = match plan.latency {
            true => self.latency(plan, records),
            false => self.bandwidth(plan, record, ""),
        };
        if !plan.latency {
            let (bandwidth, rate) = self.rates(record, "");
            let best = self.best.get_or_insert_default();
            *best = (best.0.max(bandwidth.unwrap_or(0.0)), best.1.max(rate.unwrap_or(0.0)));
        }
        let text = match self.options.output {
            Some(figure) => self.only(figure, plan, record, &mut row),
            None => self.rows(setting, records, &row),
        };
        if let Some(file) = &self.options.out_json_file {
            write_json(file, setting, record, &row)?;
        }
        write_stdout(&text)
    }

    /// Closes the table, and says which of `-w` and `-y` no row has met.
    pub(crate) fn finish(&self) -> Result<Vec<String>> {
        if self.started {
            write_stdout(RULE)?;
        }
        let Some((bandwidth, rate)) = self.best else { return Ok(Vec::new()) };
        let limits = [
            ("bandwidth", bandwidth, self.unit_name(), "--limit_bw", self.options.limit_bw),
            ("message rate", rate, "Mpps", "--limit_msgrate", self.options.limit_msgrate),
        ];
        let missed = limits.into_iter().filter_map(|(what, best, unit, option, limit)| {
            let limit = limit.filter(|&limit| best < limit)?;
            Some(format!("the best {what} is {best:.6} {unit}, which misses {option} {limit}"))
        });
        Ok(missed.collect())
    }

    fn rows(&mut self, setting: &Setting<'_>, records: &[Record], row: &Row) -> String {
        let (plan, record, mut text) = (setting.plan, &records[0], String::new());
        if !std::mem::replace(&mut self.started, true) {
            text = preamble(setting, record) + &row.heading;
        }
        if plan.given.histogram {
            text = text + "#, usec\n" + &samples(records) + RULE + &row.heading;
        }
        text += &row.line;
        let parts = [("Local", "out_"), ("Remote", "in_")];
        for (whose, part) in
            parts.into_iter().filter(|_| self.options.report_both && plan.both_ways)
        {
            let Row { heading, line, .. } = self.bandwidth(plan, record, part);
            text += &format!("{RULE}\n {whose} results: \n{RULE}{heading}{line}");
        }
        text
    }

    fn only(&self, figure: Figure, plan: &Plan, record: &Record, row: &mut Row) -> String {
        let (name, value) = match figure {
            Figure::Bandwidth => ("bw_avg", self.rates(record, "").0),
            Figure::MessageRate => ("msgRate_avg", self.rates(record, "").1),
            Figure::Latency => {
                (if is_timed(plan) { "t_avg" } else { "avg_lat" }, record.get("mean_us").number())
            }
        };
        row.members = vec![(name, cell(value, 6))];
        cell(value, 6).trim_end().to_owned() + "\n"
    }

    fn unit_name(&self) -> &'static str {
        if self.options.report_gbits { "Gb/sec" } else { "MB/sec" }
    }

    /// The bandwidth and the message rate, of all or of the `part` that one end started.
    fn rates(&self, record: &Record, part: &str) -> (Option<f64>, Option<f64>) {
        let gbps = record.get(&format!("{part}gbps")).number();
        let mpps = gbps.zip(record.get("bytes").number()).map(|(gbps, bytes)| gbps * 125.0 / bytes);
        (gbps.map(|gbps| gbps / unit(self.options.report_gbits)), mpps)
    }

    fn bandwidth(&self, plan: &Plan, record: &Record, part: &str) -> Row {
        let (unit, (average, rate)) = (self.unit_name(), self.rates(record, part));
        let counted = if plan.both_ways && part.is_empty() { "out_" } else { part };
        let (bytes, count) = (record.get("bytes"), record.get(&format!("{counted}messages")));
        let slow = self.options.report_gbits && average.is_some_and(|gbps| gbps < 0.1);
        let decimals = if slow { 6 } else { 2 };
        // A peak would cost a clock reading for each message. 0 is how perftest says "none".
        let (peak, average, rate) =
            (cell(Some(0.0), decimals), cell(average, decimals), cell(rate, 6));
        let line = match slow {
            true => format!(
                " {bytes:7}    {count}           {peak}            {average}            {rate}"
            ),
            false => {
                format!(" {bytes:7}    {count:10}       {peak}            {average}\t\t   {rate}")
            }
        };
        let heading = format!(
            " #bytes     #iterations    BW peak[{unit}]    BW average[{unit}]   MsgRate[Mpps]"
        );
        let members = vec![
            ("MsgSize", bytes.to_string()),
            ("n_iterations", count.to_string()),
            ("BW_peak", peak),
            ("BW_average", average),
            ("MsgRate", rate),
        ];
        self.completed(plan, record, Row { heading, line, members })
    }

    fn latency(&self, plan: &Plan, records: &[Record]) -> Row {
        let (record, bytes) = (&records[0], records[0].get("bytes"));
        let timed: f64 = records.iter().filter_map(|record| record.get("samples").number()).sum();
        let count = timed as u64 + u64::from(plan.foreign && plan.ping_pong());
        let mut members = vec![("MsgSize", bytes.to_string()), ("n_iterations", count.to_string())];
        let columns = ["min_us", "max_us", "p50_us", "mean_us", "stdev_us", "p99_us", "p999_us"];
        let cells = columns.map(|column| cell(record.get(column).number(), 2));
        let [min, max, median, mean, stdev, p99, p999] = &cells;
        let (heading, line) = if is_timed(plan) {
            let trips = if plan.ping_pong() { 5e5 } else { 1e6 };
            let rate = cell(record.get("mean_us").number().map(|us| trips / us), 2);
            let line = format!(" {bytes:7}       {count}            {mean}        {rate}");
            members.extend([("t_avg", mean.clone()), ("tps_average", rate)]);
            (" #bytes        #iterations       t_avg[usec]    tps average", line)
        } else {
            let line = format!(
                " {bytes:7} {count}          {min}        {max}      {median}  \t       {mean}     \t{stdev}\t\t{p99} \t\t{p999}"
            );
            let names = [
                "t_min",
                "t_max",
                "t_typical",
                "t_avg",
                "t_stdev",
                "percentile_99",
                "percentile_99.9",
            ];
            members.extend(names.into_iter().zip(cells));
            let heading = " #bytes #iterations    t_min[usec]    t_max[usec]  t_typical[usec]    \
                t_avg[usec]    t_stdev[usec]   99% percentile[usec]   99.9% percentile[usec] ";
            (heading, line)
        };
        self.completed(plan, record, Row { heading: heading.into(), line, members })
    }

    /// Adds what `--cpu_util` asks for, and ends the lines.
    fn completed(&self, plan: &Plan, record: &Record, mut row: Row) -> Row {
        if self.options.cpu_util && is_timed(plan) {
            let used = cell(record.get("cpu_pct").number(), 2);
            row.heading += "    CPU_Util[%]";
            row.line += &format!("\t    {}", used.trim_end());
            row.members.push(("CPU_util", used));
        }
        Row { heading: row.heading + "\n", line: row.line + "\n", ..row }
    }
}

fn is_timed(plan: &Plan) -> bool {
    matches!(plan.amount, Amount::Time(_))
}

/// Each sample in order of size, as the middle of its bucket.
fn samples(buckets: &[Record]) -> String {
    let values = buckets.iter().flat_map(|bucket| {
        let number = |column| bucket.get(column).number().unwrap_or(0.0);
        let middle = (number("from_us") + number("to_us")) / 2.0;
        std::iter::repeat_n(
            middle.max(number("min_us")).min(number("max_us")),
            number("samples") as usize,
        )
    });
    (1..=MAX_LISTED).zip(values).map(|(index, us)| format!("{index}, {us:.3}\n")).collect()
}

fn title(plan: &Plan) -> String {
    let op = match plan.op {
        Op::Send => "Send",
        Op::Write => "RDMA_Write",
        Op::Read => "RDMA_Read",
        Op::FetchAdd => "Atomic FETCH_AND_ADD",
        Op::CompareSwap => "Atomic CMP_AND_SWAP",
    };
    let both = if plan.both_ways { " Bidirectional" } else { "" };
    let list = if plan.given.post_list > Some(1) { " Post List" } else { "" };
    format!("{op}{both}{list} {} Test", if plan.latency { "Latency" } else { "BW" })
}

/// The settings that apply: each one's label in the table, its key in the file, and its value.
fn settings(
    Setting { plan, path, .. }: &Setting<'_>,
    record: &Record,
) -> Vec<(&'static str, &'static str, String)> {
    let number = |column| record.get(column).number().map(|number| number.to_string());
    let word = |word: &str| Some(word.to_owned());
    let switch = |on| word(if on { "ON" } else { "OFF" });
    let (link, sends) = (path.ends.link, plan.sends(path.side));
    let inline =
        if record.get("inline").number() == Some(1.0) { number("bytes") } else { word("0") };
    let inline = plan.given.inline_size.map(|size| size.to_string()).or(inline);
    let all = [
        ("Dual-port       ", "Dual_port", switch(false)),
        ("Device         ", "Device", word(&path.port.device.name)),
        ("Number of qps   ", "Number_of_qps", number("qps")),
        ("Transport type ", "Transport_type", word(if link == Link::Iwarp { "IW" } else { "IB" })),
        ("Connection type ", "Connection_type", Some(plan.transport.to_string())),
        ("Using SRQ      ", "Using_SRQ", switch(plan.given.use_srq)),
        ("PCIe relax order", "PCIe_relax_order", switch(!plan.order_matters())),
        (
            "ibv_wr* API     ",
            "ibv_wr_API",
            switch(record.get("post_calls").to_string() == "extended"),
        ),
        ("TX depth        ", "TX_depth", number("tx_depth").filter(|_| sends)),
        ("Post List       ", "Post_List", number("post_list").filter(|list| list != "1")),
        ("RX depth        ", "RX_depth", number("rx_depth").filter(|_| plan.receives(path.side))),
        ("CQ Moderation   ", "CQ_Moderation", number("cq_mod").filter(|_| !plan.latency)),
        ("Mtu             ", "Mtu", Some(path.mtu.to_string())),
        (
            "Link type       ",
            "Link_type",
            word(if link == Link::InfiniBand { "IB" } else { "Ethernet" }),
        ),
        (
            "GID index       ",
            "GID_index",
            number("gid_index").filter(|_| path.route(plan).global.is_some()),
        ),
        ("Max inline data ", "Max_inline_data", inline.filter(|_| plan.pushes())),
        ("Outstand reads  ", "Outstand_reads", number("outs")),
        ("rdma_cm QPs\t ", "rdma_cm_QPs", switch(path.socket.is_some())),
        ("Data ex. method ", "Data_ex_method", word("Ethernet")),
    ];
    all.into_iter().filter_map(|(label, key, value)| Some((label, key, value?))).collect()
}

fn preamble(setting: &Setting<'_>, record: &Record) -> String {
    let Setting { plan, path, .. } = setting;
    let mut text = format!("{RULE}{:20}{}\n", "", title(plan));
    for (index, (label, key, value)) in settings(setting, record).into_iter().enumerate() {
        let unit = if matches!(key, "Mtu" | "Max_inline_data") { "[B]" } else { "" };
        let (start, end) = match index {
            0 | 2 | 4 => (" ", "\t\t"),
            1 | 3 | 5 => ("", "\n"),
            _ => (" ", "\n"),
        };
        text += &format!("{start}{label}: {value}{unit}{end}");
    }
    let global = path.route(plan).global.is_some();
    let address = |whose: &str, lid: u16, gid: Ipv6Addr| {
        let bytes = join(gid.octets().map(|byte| format!("{byte:02}")), ":");
        let gid = if global { format!(" GID: {bytes}\n") } else { String::new() };
        format!(" {whose} address: LID {lid:#04x}\n{gid}")
    };
    text + RULE
        + &address("local", path.port.attributes.lid, path.address.gid)
        + &address("remote", path.far_port.lid, path.far_address.gid)
        + RULE
}

/// Like perftest's from 6.20 on: a member a line, and only the latest row.
fn write_json(file: &str, setting: &Setting<'_>, record: &Record, row: &Row) -> Result<()> {
    let member = |(key, value): (&str, &str)| match value.trim() {
        "-" => format!("\"{key}\": null"),
        number if key != "Device" && number.parse::<f64>().is_ok() => {
            format!("\"{key}\": {number}")
        }
        text => format!("\"{key}\": {}", serde_json::Value::from(text)),
    };
    let (test, settings) = (title(setting.plan).replace(' ', "_"), settings(setting, record));
    let info = settings.iter().map(|(_, key, value)| (*key, value.as_str()));
    let results = row.members.iter().map(|(key, value)| (*key, value.as_str()));
    let text = format!(
        "{{\n\"test_info\": {{\n{}\n}},\n\"results\": {{\n{}\n}}\n}}\n",
        join([("test", test.as_str())].into_iter().chain(info).map(member), ",\n"),
        join(results.map(member), ",\n"),
    );
    let opened = OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(file);
    opened.and_then(|mut opened| opened.write_all(text.as_bytes())).map_err(|error| {
        Failure::broke(error)
            .during(format_args!("writing {file}"))
            .remedy("give --out_json_file a place that can be written")
    })
}
