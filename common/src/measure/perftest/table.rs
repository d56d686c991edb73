//! Records as perftest prints them: its table and its `--output` values.

use super::json;
use super::preamble::{RULE, preamble};
use super::units::unit;
use crate::host::Port;
use crate::measure::report::Measurement;
use crate::measure::session::Output;
use crate::measure::spec::{Amount, Plan};
use crate::record::{Record, write_stdout};
use crate::{Failure, Result};

/// The most lines that `-H` lists.
const MAX_LISTED: usize = 10_000_000;
const MAX_COUNT_WITH_PEAK: u64 = 20_000;

/// The one figure that `--output` asks for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Figure {
    Bandwidth,
    MessageRate,
    Latency,
}

crate::text::names!(Figure { Bandwidth = "bandwidth", MessageRate = "message_rate", Latency = "latency" });

/// One size's results.
struct Row {
    heading: String,
    line: String,
    /// The members of the JSON file's `results`.
    members: Vec<(&'static str, String)>,
}

/// perftest's options for its output.
#[derive(Clone, Debug)]
pub(crate) struct TableOptions {
    /// The one figure to print, in place of the table.
    pub(crate) only: Option<Figure>,
    pub(crate) json_file: Option<String>,
    pub(crate) report_gbits: bool,
    pub(crate) hides_peak: bool,
    pub(crate) shows_cpu_use: bool,
    pub(crate) shows_each_direction: bool,
    /// The port's counters whose change is printed.
    pub(crate) counters: Vec<String>,
    /// What at least one row must reach.
    pub(crate) least_bandwidth: Option<f64>,
    pub(crate) least_message_rate: Option<f64>,
}

pub(crate) struct Table {
    options: TableOptions,
    /// Once the run has begun: the port, and what the counters of `-W` then showed.
    begun: Option<(Port, Vec<u64>)>,
    has_rows: bool,
    /// The best bandwidth, in the table's unit, and the best message rate.
    best: Option<(f64, f64)>,
}

/// A number with `decimals`, in perftest's seven columns. An unknown one is `-`.
fn cell(value: Option<f64>, decimals: usize) -> String {
    value.map_or("-      ".into(), |value| format!("{value:<7.decimals$}"))
}

impl Output for Table {
    /// Prints what comes before the rows, once.
    fn begin(&mut self, coming: &Measurement<'_>) -> Result<()> {
        if self.begun.is_some() {
            return Ok(());
        }
        let port = &coming.context.path.port;
        self.begun = Some((port.clone(), self.counters(port)?));
        if self.options.only.is_some() { Ok(()) } else { write_stdout(&preamble(coming)) }
    }

    /// Prints one measurement: a record, or under `--histogram` one for each bucket.
    fn print(&mut self, measurement: &Measurement<'_>, records: &[Record]) -> Result<()> {
        let (plan, Some(record)) = (measurement.context.plan, records.first()) else {
            return Ok(());
        };
        let mut row = match plan.spec.is_latency {
            true => self.latency(plan, records),
            false => self.bandwidth(measurement, record, ""),
        };
        if !plan.spec.is_latency {
            let (bandwidth, rate) = self.rates(record, "");
            let best = self.best.get_or_insert_default();
            *best = (best.0.max(bandwidth.unwrap_or(0.0)), best.1.max(rate.unwrap_or(0.0)));
        }
        let text = match self.options.only {
            Some(figure) => self.only(figure, plan, record, &mut row),
            None => self.rows(measurement, records, &row),
        };
        write_stdout(&text)?;
        let file = self.options.json_file.as_ref();
        file.map_or(Ok(()), |file| json::write(file, measurement, &row.members))
    }

    /// Closes the table, and says which of `-w` and `-y` no row has met.
    fn finish(&mut self) -> Result<Vec<String>> {
        if let Some((port, before)) = self.begun.as_ref().filter(|begun| !begun.1.is_empty()) {
            let names = self.options.counters.iter();
            let changes = names.zip(before).zip(self.counters(port)?);
            let line = |((name, before), now): ((_, &u64), u64)| {
                format!("\t{name}={}\n", now.saturating_sub(*before))
            };
            write_stdout(&(changes.map(line).collect::<String>() + "\n"))?;
        }
        if self.has_rows {
            write_stdout(RULE)?;
        }
        let Some((bandwidth, rate)) = self.best else { return Ok(Vec::new()) };
        let limits = [
            ("bandwidth", bandwidth, self.unit_name(), "--limit_bw", self.options.least_bandwidth),
            ("message rate", rate, "Mpps", "--limit_msgrate", self.options.least_message_rate),
        ];
        let missed = limits.into_iter().filter_map(|(what, best, unit, option, limit)| {
            let limit = limit.filter(|&limit| best < limit)?;
            Some(format!("the best {what} is {best:.6} {unit}, which misses {option} {limit}"))
        });
        Ok(missed.collect())
    }
}

impl Table {
    pub(crate) fn new(options: TableOptions) -> Self {
        Self { options, begun: None, has_rows: false, best: None }
    }

    /// Prints what a perftest server does once it listens. Scripts wait for it.
    pub(crate) fn announce_waiting(&self) -> Result<()> {
        if self.options.only.is_some() {
            return Ok(());
        }
        let stars = "*".repeat(36);
        write_stdout(&format!("\n{stars}\n* Waiting for client to connect... *\n{stars}\n"))
    }

    fn counters(&self, port: &Port) -> Result<Vec<u64>> {
        let read = |name: &String| {
            port.counter(name).ok_or_else(|| {
                Failure::could_not_start(format!("--report-counters: {port} has no {name}"))
                    .remedy("name files of the port's folder under /sys/class/infiniband")
            })
        };
        self.options.counters.iter().map(read).collect()
    }

    fn rows(&mut self, measurement: &Measurement<'_>, records: &[Record], row: &Row) -> String {
        let (plan, record, mut text) = (measurement.context.plan, &records[0], String::new());
        if !std::mem::replace(&mut self.has_rows, true) {
            text += &row.heading;
        }
        if plan.spec.histogram {
            text = text + "#, usec\n" + &samples(records) + RULE + &row.heading;
        }
        text += &row.line;
        let parts = [("Local", "out_"), ("Remote", "in_")];
        for (whose, part) in parts
            .into_iter()
            .filter(|_| self.options.shows_each_direction && plan.counts_both_ways())
        {
            let Row { heading, line, .. } = self.bandwidth(measurement, record, part);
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

    /// The peak in the table's unit, of all or of a `part`. perftest says "none" with 0.
    fn peak(&self, measurement: &Measurement<'_>, part: &str) -> f64 {
        let plan = measurement.context.plan;
        if self.options.hides_peak || !has_peak(plan) {
            return 0.0;
        }
        let [own, peer] = [plan.side, plan.side.other()].map(|side| measurement.peak_gbps(side));
        let gbps = match part {
            "out_" => own,
            "in_" => peer,
            _ => own + peer,
        };
        gbps / unit(self.options.report_gbits)
    }

    fn bandwidth(&self, measurement: &Measurement<'_>, record: &Record, part: &str) -> Row {
        let plan = measurement.context.plan;
        let (unit, (average, rate)) = (self.unit_name(), self.rates(record, part));
        let counted = if plan.spec.is_bidirectional() && part.is_empty() { "out_" } else { part };
        let (bytes, count) = (record.get("bytes"), record.get(&format!("{counted}messages")));
        let slow = self.options.report_gbits && average.is_some_and(|gbps| gbps < 0.1);
        let decimals = if slow { 6 } else { 2 };
        let peak = average.map(|_| self.peak(measurement, part));
        let (peak, average, rate) = (cell(peak, decimals), cell(average, decimals), cell(rate, 6));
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
        let count = timed as u64 + plan.untimed_round_trips();
        let mut members = vec![("MsgSize", bytes.to_string()), ("n_iterations", count.to_string())];
        let columns = ["min_us", "max_us", "p50_us", "mean_us", "stdev_us", "p99_us", "p999_us"];
        let cells = columns.map(|column| cell(record.get(column).number(), 2));
        let [min, max, median, mean, stdev, p99, p999] = &cells;
        let (heading, line) = if is_timed(plan) {
            let trips = if plan.spec.is_ping_pong() { 5e5 } else { 1e6 };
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
        if self.options.shows_cpu_use && is_timed(plan) {
            let used = cell(record.get("cpu_pct").number(), 2);
            row.heading += "    CPU_Util[%]";
            row.line += &format!("\t    {}", used.trim_end());
            row.members.push(("CPU_util", used));
        }
        Row { heading: row.heading + "\n", line: row.line + "\n", ..row }
    }
}

/// Whether perftest would find a peak at this end.
pub(super) fn has_peak(plan: &Plan) -> bool {
    let only_receives = plan.uses_receives() && !plan.sends();
    matches!(plan.amount(), Amount::Count(..=MAX_COUNT_WITH_PEAK)) && !only_receives
}

fn is_timed(plan: &Plan) -> bool {
    matches!(plan.amount(), Amount::Time(_))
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
