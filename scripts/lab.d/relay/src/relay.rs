//! Routes frames between this node's clients, its jobs and the other nodes.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, BufReader, Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;

use crate::LAB_FAILED;
use crate::frame::{Call, Frame, Kind, Launch, Node, OUTSIDE};
use crate::job::Job;
use crate::stream::Peer;

enum Event {
    Frame(Frame),
    Client(Call, Sender<Frame>),
    ClientLeft(Call),
    LinkLost,
}

struct Relay {
    node: Node,
    events: Sender<Event>,
    links: HashMap<Node, Sender<Frame>>,
    clients: HashMap<Call, Sender<Frame>>,
    jobs: HashMap<Call, Job>,
}

/// Relays on the machine outside. `socket` appears once every guest is ready.
pub(crate) fn outside(socket: &Path, guests: &[OsString]) -> io::Result<ExitCode> {
    let (mut relay, events) = Relay::new(OUTSIDE);
    for (node, path) in (1..).zip(guests) {
        let mut link = UnixStream::connect(path)?;
        link.read_exact(&mut [0])?;
        relay.add_link(node, link.try_clone()?, link);
    }
    relay.serve(UnixListener::bind(socket)?, events)
}

pub(crate) fn guest(node: Node, socket: &Path, port: &Path) -> io::Result<ExitCode> {
    let (mut relay, events) = Relay::new(node);
    let listener = UnixListener::bind(socket)?;
    let mut link = File::options().read(true).write(true).open(port)?;
    // A port discards what arrives before it is opened, so the guest speaks first.
    link.write_all(&[node])?;
    relay.add_link(OUTSIDE, link.try_clone()?, link);
    relay.serve(listener, events)
}

impl Relay {
    fn new(node: Node) -> (Relay, Receiver<Event>) {
        let (events, receiver) = mpsc::channel();
        let (links, clients, jobs) = Default::default();
        (Relay { node, events, links, clients, jobs }, receiver)
    }

    fn add_link(
        &mut self,
        node: Node,
        from: impl Read + Send + 'static,
        to: impl Write + Send + 'static,
    ) {
        self.links.insert(node, writer(to));
        let events = self.events.clone();
        thread::spawn(move || {
            frames(from).for_each(|frame| drop(events.send(Event::Frame(frame))));
            let _ = events.send(Event::LinkLost);
        });
    }

    fn serve(mut self, listener: UnixListener, events: Receiver<Event>) -> io::Result<ExitCode> {
        let (node, sender) = (self.node, self.events.clone());
        thread::spawn(move || {
            for (serial, client) in (0..).zip(listener.incoming().flatten()) {
                let events = sender.clone();
                thread::spawn(move || attend_client(&client, node, serial, &events));
            }
        });
        for event in events {
            match event {
                Event::Frame(frame) => self.route(frame),
                Event::Client(call, client) => drop(self.clients.insert(call, client)),
                Event::ClientLeft(call) => {
                    self.clients.remove(&call);
                    let (kind, bytes) = (Kind::Hangup, Vec::new());
                    self.route(Frame { call, to_job: true, kind, number: 0, bytes });
                }
                Event::LinkLost => break,
            }
        }
        Err(io::Error::other("a guest stopped"))
    }

    fn route(&mut self, frame: Frame) {
        let destination = frame.destination();
        let next = if destination != self.node {
            self.links.get(&destination).or(self.links.get(&OUTSIDE))
        } else if frame.to_job {
            return self.deliver_to_job(frame);
        } else {
            self.clients.get(&frame.call)
        };
        match next {
            Some(next) => drop(next.send(frame)),
            None if frame.kind == Kind::Start => {
                let reason = b"there is no guest b without --pair".to_vec();
                self.client_of(frame.call)(Kind::Exit, LAB_FAILED, reason);
            }
            None => {}
        }
    }

    fn deliver_to_job(&mut self, frame: Frame) {
        let call = frame.call;
        match (frame.kind, self.jobs.get(&call)) {
            (Kind::Start, _) => {
                let job = Job::start(Launch::decode(&frame.bytes), self.client_of(call));
                self.jobs.extend(job.map(|job| (call, job)));
            }
            (Kind::Hangup, _) => drop(self.jobs.remove(&call)),
            (_, Some(job)) => job.accept(frame),
            (_, None) => {}
        }
    }

    fn client_of(&self, call: Call) -> Peer {
        let events = self.events.clone();
        Arc::new(move |kind, number, bytes| {
            let _ = events.send(Event::Frame(Frame { call, to_job: false, kind, number, bytes }));
        })
    }
}

fn attend_client(client: &UnixStream, node: Node, serial: u32, events: &Sender<Event>) {
    let mut frames = frames(client).peekable();
    let (Some(start), Ok(replies)) = (frames.peek(), client.try_clone()) else { return };
    let call = Call { client: node, job: start.call.job, serial };
    let _ = events.send(Event::Client(call, writer(replies)));
    frames.for_each(|frame| drop(events.send(Event::Frame(Frame { call, ..frame }))));
    let _ = events.send(Event::ClientLeft(call));
}

fn frames(from: impl Read) -> impl Iterator<Item = Frame> {
    let mut from = BufReader::new(from);
    std::iter::from_fn(move || Frame::read(&mut from).ok())
}

/// Writes on a thread of its own, so that routing never waits for a reader.
fn writer(mut to: impl Write + Send + 'static) -> Sender<Frame> {
    let (sender, frames) = mpsc::channel::<Frame>();
    thread::spawn(move || frames.iter().try_for_each(|frame| frame.write(&mut to)));
    sender
}
