//! A command that runs in this guest for a client.

use std::env;
use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use crate::frame::{Frame, Kind, Launch};
use crate::stream::{self, Inbox, Peer};
use crate::{LAB_FAILED, SOCKET_VARIABLE, os};

/// Dropping a job that still runs kills its process group.
pub(crate) struct Job {
    leader: u32,
    ended: Arc<AtomicBool>,
    streams: [Inbox; 3],
}

impl Job {
    /// Starts the job, or tells the client why it could not, with a shell's status for that.
    pub(crate) fn start(launch: Launch, client: Peer) -> Option<Job> {
        let program = launch.words.first().cloned().unwrap_or_default();
        let error = match spawn(launch).and_then(|child| Job::attend(child, client.clone())) {
            Ok(job) => return Some(job),
            Err(error) => error,
        };
        let status = match error.kind() {
            io::ErrorKind::NotFound => 127,
            io::ErrorKind::PermissionDenied => 126,
            _ => LAB_FAILED,
        };
        client(Kind::Exit, status, format!("cannot run {program:?}: {error}").into_bytes());
        None
    }

    fn attend(mut child: Child, client: Peer) -> io::Result<Job> {
        // Output stops with the job, even when something that it started keeps the pipes open.
        let (running, stop) = UnixStream::pair()?;
        let stop = Some(Arc::new(stop.into()));
        let stdin = stream::receive(pipe(child.stdin.take()), 0, client.clone());
        let (stdout, out) =
            stream::send(pipe(child.stdout.take()), stop.clone(), 1, client.clone());
        let (stderr, err) = stream::send(pipe(child.stderr.take()), stop, 2, client.clone());
        let ended = Arc::new(AtomicBool::new(false));
        let job =
            Job { leader: child.id(), ended: ended.clone(), streams: [stdin, stdout, stderr] };
        thread::spawn(move || {
            let status = child.wait().expect("the job is a child of this process");
            ended.store(true, Ordering::Relaxed);
            drop(running);
            let _ = (out.join(), err.join());
            match status.signal() {
                Some(signal) => client(Kind::Signal, signal as u8, Vec::new()),
                None => client(Kind::Exit, status.code().unwrap_or_default() as u8, Vec::new()),
            }
        });
        Ok(job)
    }

    pub(crate) fn accept(&self, Frame { kind, number, bytes, .. }: Frame) {
        match kind {
            Kind::Signal => self.signal(number),
            _ => drop(self.streams[usize::from(number)].send((kind, bytes))),
        }
    }

    fn signal(&self, signal: u8) {
        if !self.ended.load(Ordering::Relaxed) {
            os::signal_group(self.leader, signal);
        }
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        self.signal(os::SIGKILL);
    }
}

fn spawn(Launch { folder, variables, words }: Launch) -> io::Result<Child> {
    let (program, arguments) = words.split_first().ok_or(io::ErrorKind::InvalidInput)?;
    Command::new(program)
        .args(arguments)
        .current_dir(folder)
        .env_clear()
        .envs(variables)
        .env(SOCKET_VARIABLE, env::var_os(SOCKET_VARIABLE).unwrap_or_default())
        .process_group(0)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
}

fn pipe(end: Option<impl Into<OwnedFd>>) -> File {
    File::from(end.expect("all three streams are piped").into())
}
