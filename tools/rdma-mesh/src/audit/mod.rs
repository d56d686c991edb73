//! The audit: a tool that needs no peer runs on every host, and the answers are compared.
//!
//! The hosts' tools say which columns they have, so those of a later release come through. A host
//! is known by the name that was listed, since containers share host names and hide GUIDs.
//! `odd` finds the ports that are unlike their namesakes, and `failures` groups equal failures.
//! `counters` judges the records of rdma-counters.

mod counters;
mod failures;
mod odd;

use std::time::Duration;

use common::blame::Fields;
use common::record::{Bounds, Column, Printer, Record, Value};
use common::{Failure, Result, Status, os, text};

use crate::options::{Devices, Options};
use crate::progress::Progress;
use crate::remote::{self, Answer, Fleet};
use crate::{check, hosts};
use failures::Failures;
use odd::Listing;

const TIMEOUT: Duration = Duration::from_secs(10);
/// The tools have deadlines of their own, and may meet several before they print a record. This
/// many of them are for a tool that is stopped or stuck.
const TIMEOUTS_OF_SILENCE: u32 = 30;

const HOST: Column = Column::text("host", 0, "the host, by the name that was listed");
const PORT_DEFAULTS: [&str; 11] = [
    "host",
    "device",
    "state",
    "link",
    "gbps",
    "mtu",
    "gid_index",
    "driver",
    "firmware",
    "pcie",
    "netdev",
];
/// The tools' lists of columns do not say which are numbers, and a bound needs to know.
const NUMBERS: [&str; 10] = [
    "gbps",
    "mtu",
    "gid_index",
    "numa",
    "lid",
    "max_mtu",
    "netdev_mtu",
    "pcie_gbps",
    "granted",
    "verified",
];

pub(crate) fn run(options: &Options) -> Result<Status> {
    if let Some(option) = options.only_for_flows() {
        let tool = &options.tool[0];
        return Err(Failure::usage(format!(
            "{option} has no effect with {tool}, which runs no flows"
        )));
    }
    check::refuse_options(&options.tool)?;
    let mut words = options.tool.clone();
    if let Devices::Named(names) = options.devices()? {
        words.insert(1, format!("--ib-dev={}", names.join(",")));
    }
    let counting_time = check::counting_time(&words)?;
    if let (Some(time), None) = (counting_time, check::time_option(&words, &["--interval"])) {
        words.insert(1, format!("--interval={}", time.as_secs_f64()));
    }
    let timeout = check::time_option(&words, &["--timeout"]).unwrap_or(TIMEOUT);
    let mut fleet =
        Fleet::new(hosts::gather(&options.hosts, &options.host_file, 1)?, options.launch(timeout))?;
    let mut progress = Progress::default();
    let started = fleet.start(&mut |text| progress.show(text));
    progress.clear();
    let status = started.and_then(|()| audit(&mut fleet, &words, options, timeout));
    fleet.stop();
    if let Some(signal) = fleet.interrupted {
        os::die_by(signal);
    }
    status
}

fn ask(fleet: &mut Fleet, words: &[String], option: &str, limit: Duration) -> Vec<Answer> {
    let mut words = words.to_vec();
    words.insert(1, option.into());
    remote::run_everywhere(fleet, &words, limit)
}

fn audit(
    fleet: &mut Fleet,
    words: &[String],
    options: &Options,
    timeout: Duration,
) -> Result<Status> {
    let columns =
        columns(&ask(fleet, words, "--columns=help", 2 * fleet.timeout()), fleet, &words[0]);
    if fleet.interrupted.is_some() {
        return Ok(Status::Broke);
    }
    let columns = columns.inspect_err(|failure| options.print_failure(failure))?;
    let counts = words[0] == check::COUNTERS;
    let lists_ports = !counts && columns.iter().any(|column| column.name == "state");
    let defaults = if counts { counters::DEFAULTS.to_vec() } else { defaults(&columns) };
    let printer = options.printer(&columns, &defaults)?;
    let bounds = Bounds::new(&options.min, &options.max, &columns)?;
    let soak = check::time_option(words, &["-D", "--duration"]).unwrap_or_default();
    let limit = soak.saturating_add(timeout.saturating_mul(TIMEOUTS_OF_SILENCE));
    let answers = ask(fleet, words, "--format=json", limit);
    // Nothing more is asked of the hosts, and a slow reader of the records must not hold them.
    fleet.stop();
    if answers.iter().all(|answer| matches!(answer.exit, Ok((2, _)))) {
        return Err(Failure::usage(complaint(&answers[0])));
    }
    let (mut listings, mut failures, mut notes) =
        (Vec::new(), Failures::default(), Failures::default());
    for (host, answer) in answers.iter().enumerate() {
        let listing = listing(fleet.host(host), answer, &mut failures);
        for record in &listing.records {
            failures.add_record(record, &bounds);
            if counts {
                counters::judge(record, &bounds, &mut failures, &mut notes);
            }
        }
        listings.extend((!listing.records.is_empty()).then_some(listing));
    }
    print(printer, &listings)?;
    let (mut faults, mut notes) = (failures.lines(), notes.lines());
    if lists_ports {
        odd::ports(
            &listings,
            matches!(options.devices()?, Devices::Named(_)),
            &mut faults,
            &mut notes,
        );
    }
    let subject = if lists_ports { "ports" } else { "records" };
    let records: usize = listings.iter().map(|listing| listing.records.len()).sum();
    let scope = format!("{records} {subject} of {} of the {} hosts", listings.len(), answers.len());
    report(&scope, &faults, &notes);
    Ok(if faults.is_empty() { Status::Yes } else { Status::No })
}

/// What the tool said, or why it could not, on one line.
fn complaint(answer: &Answer) -> String {
    match &answer.exit {
        Err(why) => why.clone(),
        Ok((_, errors)) if errors.contains("is not a measuring tool") => {
            "its rdma-mesh is too old for an audit; install this release".into()
        }
        Ok((0, _)) => "the tool printed no record".into(),
        Ok((status, errors)) if errors.trim().is_empty() => {
            format!("the tool gave status {status}")
        }
        Ok((_, errors)) => text::join(errors.split_whitespace(), " "),
    }
}

/// The columns that the hosts list. That also tries the tool's options before anything is probed.
fn columns(answers: &[Answer], fleet: &Fleet, tool: &str) -> Result<Vec<Column>> {
    let mut columns = vec![HOST];
    let sound = answers.iter().filter(|answer| matches!(answer.exit, Ok((0, _))));
    for (name, meaning) in
        sound.flat_map(|it| it.output.lines()).filter_map(|line| line.split_once(' '))
    {
        let is_name =
            !name.is_empty() && name.bytes().all(|it| it.is_ascii_alphanumeric() || it == b'_');
        if is_name && columns.len() < 256 && columns.iter().all(|known| known.name != name) {
            let is_number =
                NUMBERS.contains(&name) || tool == check::COUNTERS && counters::is_number(name);
            let make = if is_number { Column::number } else { Column::text };
            columns.push(make(
                String::from(name).leak(),
                0,
                text::printable(meaning.trim()).leak(),
            ));
        }
    }
    if columns.len() > 1 {
        return Ok(columns);
    }
    if let Some(answer) = answers.iter().find(|it| matches!(it.exit, Ok((2, _)))) {
        return Err(Failure::usage(complaint(answer)));
    }
    Err(Failure::could_not_start(format!("no host could run {tool}"))
        .evidence(format_args!("{}: {}", fleet.host(0), complaint(&answers[0])))
        .remedy(remote::LAUNCH_REMEDY))
}

/// A tool with verdicts lists its default columns first, up to the verdict.
fn defaults(columns: &[Column]) -> Vec<&'static str> {
    let names: Vec<_> = columns.iter().map(|column| column.name).collect();
    match names.iter().position(|&name| name == "verdict") {
        Some(at) => [&names[..=at], &["detail"]].concat(),
        None if names.contains(&"state") => PORT_DEFAULTS.to_vec(),
        None => names,
    }
}

/// A host's records. If the tool did not finish, that is a failure of the host.
fn listing(host: &str, answer: &Answer, failures: &mut Failures) -> Listing {
    let mut records = Vec::new();
    for record in answer.output.lines().filter_map(|line| Record::from_json(line).ok()) {
        if *record.get("error") == Value::Unknown {
            records.push(record.with("host", host));
        }
    }
    let has_fail = records.iter().any(|record| record.word("verdict") == "FAIL");
    match &answer.exit {
        Ok((status, errors))
            if !records.is_empty() && (*status == 0 || *status == 1 && has_fail) =>
        {
            for warning in errors.lines().filter_map(text::decode_warning) {
                text::warn(format_args!("{host}: {warning}"));
            }
        }
        _ => failures.add(host, "", "", &complaint(answer)),
    }
    Listing { host: host.into(), records }
}

fn print(mut printer: Printer, listings: &[Listing]) -> Result<()> {
    let records = || listings.iter().flat_map(|listing| &listing.records);
    for record in records() {
        printer.make_room(record);
    }
    records().try_for_each(|record| printer.print(record))
}

fn report(scope: &str, faults: &[String], notes: &[String]) {
    let mut summary = match faults.len() {
        0 => format!("no fault in {scope}"),
        1 => format!("1 fault in {scope}"),
        count => format!("{count} faults in {scope}"),
    };
    for (verdict, lines) in [("FAIL", faults), ("NOTE", notes)] {
        for line in lines {
            summary += &format!("\n  {verdict} {}", text::printable(line));
        }
    }
    text::say(summary);
}
