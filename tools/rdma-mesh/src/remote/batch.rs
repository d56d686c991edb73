//! Flows that run together: joining the two ends of each, and starting their traffic at once.

use std::time::{Duration, Instant};

use common::blame::BAD_DATA;
use common::control::line::take_lines;
use common::record::{Record, Value};
use common::{Status, text};

use super::Fleet;
use super::wire::{Kind, Message};
use crate::schedule::Pair;
use crate::test::Test;

const GREETING: usize = 16;
const HOLD_EVERY: Duration = Duration::from_millis(200);
const CLIENT: usize = 0;
const SERVER: usize = 1;

#[derive(Default)]
pub(crate) struct FlowResult {
    /// The sizes that were soundly measured.
    pub(crate) records: Vec<Record>,
    pub(crate) failure: Option<String>,
    /// Each with the port of the end that gave it.
    pub(crate) warnings: Vec<(usize, String)>,
}

#[derive(Default)]
struct End {
    port: usize,
    id: usize,
    greeted: bool,
    /// What it has said that is not yet a whole greeting or line.
    partial: Vec<u8>,
    /// Its status, and its standard error.
    exit: Option<(i32, String)>,
}

struct Flow {
    ends: [End; 2],
    /// The client's `go`, until all the flows have theirs.
    held: Option<Vec<u8>>,
    output: Vec<u8>,
    heard: Instant,
    abandoned: Option<String>,
}

/// Runs a flow between each pair of ports. `None` if interrupted.
pub(crate) fn run_together(
    fleet: &mut Fleet,
    test: &Test,
    pairs: &[Pair],
) -> Option<Vec<FlowResult>> {
    let first = fleet.next_end;
    let mut flows: Vec<_> = pairs.iter().map(|&pair| Flow::start(fleet, test, pair)).collect();
    // The ends have deadlines of their own. This one is for an end that is stopped or stuck.
    let limit = 2 * test.tool.timeout.max(fleet.timeout());
    let mut reassured = Instant::now();
    while flows.iter().any(Flow::is_running) && fleet.interrupted.is_none() {
        for message in fleet.listen() {
            if let Some(flow) = message.id.checked_sub(first).and_then(|end| flows.get_mut(end / 2))
            {
                flow.hear(fleet, message);
            }
        }
        flows.iter_mut().filter(|flow| flow.is_running()).for_each(|flow| flow.check(fleet, limit));
        let all_ready = flows.iter().all(|flow| flow.held.is_some() || !flow.is_whole());
        if all_ready || reassured.elapsed() >= HOLD_EVERY {
            flows.iter_mut().for_each(|flow| flow.release_or_hold(fleet, all_ready));
            reassured = Instant::now();
        }
    }
    fleet.interrupted.is_none().then(|| flows.iter().map(|flow| flow.outcome(fleet)).collect())
}

impl End {
    fn send(&self, fleet: &mut Fleet, kind: Kind, body: impl AsRef<[u8]>) {
        fleet.send(self.port, kind, self.id, body);
    }

    /// Whole pieces only, so that a line of ours can go between any two.
    fn pieces(&mut self, bytes: &[u8]) -> Vec<Vec<u8>> {
        self.partial.extend(bytes);
        let mut pieces = Vec::new();
        if !self.greeted && self.partial.len() >= GREETING {
            pieces.push(self.partial.drain(..GREETING).collect());
            self.greeted = true;
        }
        if self.greeted {
            pieces.extend(take_lines(&mut self.partial));
        }
        pieces
    }

    fn warnings(&self) -> impl Iterator<Item = (usize, String)> {
        let lines = self.exit.iter().flat_map(|(_, errors)| errors.lines());
        lines.filter_map(|line| Some((self.port, text::decode_warning(line)?.to_owned())))
    }

    /// What it said, if its status is one of `statuses`.
    fn complaint(&self, fleet: &Fleet, statuses: impl Fn(i32) -> bool) -> Option<String> {
        let (status, errors) = self.exit.as_ref().filter(|(status, _)| statuses(*status))?;
        let words = text::join(errors.split_whitespace(), " ");
        let words = if words.is_empty() { format!("the tool gave status {status}") } else { words };
        Some(format!("on {}: {words}", fleet.host(self.port)))
    }
}

impl Flow {
    fn start(fleet: &mut Fleet, test: &Test, pair: Pair) -> Self {
        let ends = [CLIENT, SERVER].map(|end| End {
            port: pair[end],
            id: fleet.next_end + end,
            ..End::default()
        });
        fleet.next_end += 2;
        let abandoned = pair.iter().find_map(|&port| fleet.obstacle(port));
        for (end, kind) in
            ends.iter().zip([Kind::Client, Kind::Server]).filter(|_| abandoned.is_none())
        {
            let words = [fleet.device_option(end.port)]
                .into_iter()
                .chain(test.words.iter().map(String::as_str));
            let words = shell_words::join(words);
            end.send(fleet, kind, words);
        }
        Self { ends, held: None, output: Vec::new(), heard: Instant::now(), abandoned }
    }

    fn is_running(&self) -> bool {
        self.abandoned.is_none() && self.ends.iter().any(|end| end.exit.is_none())
    }

    fn is_whole(&self) -> bool {
        self.abandoned.is_none() && self.ends.iter().all(|end| end.exit.is_none())
    }

    fn hear(&mut self, fleet: &mut Fleet, message: Message) {
        let (side, other) = (message.id % 2, 1 - message.id % 2);
        if self.is_whole() {
            self.heard = Instant::now();
        }
        match message.kind {
            Kind::Data => {
                for piece in self.ends[side].pieces(&message.body) {
                    if side == CLIENT && matches!(piece[..], [b'g', b'o', b' ' | b'\n', ..]) {
                        self.held = Some(piece);
                    } else {
                        self.ends[other].send(fleet, Kind::Data, piece);
                    }
                }
            }
            Kind::Output => self.output.extend(message.body),
            Kind::Exit => {
                self.ends[side].exit = Some(message.exit());
                self.ends[other].send(fleet, Kind::Close, "");
            }
            _ => {}
        }
    }

    fn check(&mut self, fleet: &mut Fleet, limit: Duration) {
        let running = || self.ends.iter().filter(|end| end.exit.is_none());
        self.abandoned = running().find_map(|end| fleet.obstacle(end.port)).or_else(|| {
            let hosts = || text::join(running().map(|end| fleet.host(end.port)), " and ");
            (self.heard.elapsed() > limit)
                .then(|| format!("the tool hung on {} for {limit:?}", hosts()))
        });
        if self.abandoned.is_some() {
            running().for_each(|end| end.send(fleet, Kind::Kill, ""));
        }
    }

    fn release_or_hold(&mut self, fleet: &mut Fleet, release: bool) {
        if self.held.is_none() || !self.is_whole() {
            return;
        }
        self.heard = Instant::now();
        match self.held.take_if(|_| release) {
            Some(go) => self.ends[SERVER].send(fleet, Kind::Data, go),
            None => self.ends.iter().for_each(|end| end.send(fleet, Kind::Data, "hold\n")),
        }
    }

    fn outcome(&self, fleet: &Fleet) -> FlowResult {
        let output = String::from_utf8_lossy(&self.output);
        let objects = output.lines().filter_map(|line| Record::from_json(line).ok());
        let (records, errors): (Vec<_>, Vec<_>) =
            objects.partition(|object| *object.get("error") == Value::Unknown);
        let sound = matches!(self.ends[CLIENT].exit, Some((0, _))) && !records.is_empty();
        let failure = (!sound).then(|| self.failure(fleet, errors.first()));
        FlowResult {
            records,
            failure,
            warnings: self.ends.iter().flat_map(End::warnings).collect(),
        }
    }

    /// An end that crashed or never started is the cause, whatever the other made of that.
    fn failure(&self, fleet: &Fleet, error: Option<&Record>) -> String {
        let complaint = |statuses: fn(i32) -> bool| {
            self.ends.iter().find_map(|end| end.complaint(fleet, statuses))
        };
        let crash =
            || complaint(|status| status > Status::Broke as i32 || status == Status::Usage as i32);
        let reported = || error.map(in_words).or_else(|| complaint(|status| status != 0));
        let failure = self.abandoned.clone().or_else(crash).or_else(reported);
        failure.unwrap_or_else(|| "the tool printed no record".into())
    }
}

fn in_words(error: &Record) -> String {
    let part = |name| Some(error.get(name)).filter(|value| **value != Value::Unknown);
    let headline = text::join(["step", "error"].into_iter().filter_map(part), ": ");
    let rest = ["evidence", "remedy"].into_iter().filter_map(part).map(|part| format!("; {part}"));
    let is_data = *error.get("status") == Value::from(Status::No as u8);
    format!("{}{headline}{}", if is_data { BAD_DATA } else { "" }, rest.collect::<String>())
}
