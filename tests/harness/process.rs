//! A running command: its output as it comes, signals, and a limit on every wait.

use std::io::{Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{self, Child, Stdio};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crate::{Host, Outcome};

#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(i32)]
pub enum Signal {
    Hup = libc::SIGHUP,
    Int = libc::SIGINT,
    Kill = libc::SIGKILL,
    Pipe = libc::SIGPIPE,
    Term = libc::SIGTERM,
    Cont = libc::SIGCONT,
    Stop = libc::SIGSTOP,
}

/// Polls `condition` until it holds, and fails the test when `limit` passes first.
#[track_caller]
pub fn wait_until(what: &str, limit: Duration, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < limit, "waited {limit:?} in vain until {what}");
        thread::sleep(
            (start.elapsed() / 8).clamp(Duration::from_millis(1), Duration::from_millis(50)),
        );
    }
}

/// A command that has yet to start; see [`Host::command`].
#[must_use]
pub struct Command {
    pub(crate) host: Host,
    pub(crate) label: String,
    pub(crate) inner: process::Command,
    pub(crate) input: Vec<u8>,
    pub(crate) limit: Duration,
}

impl Command {
    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.inner.env(name, value);
        self
    }

    /// Sets standard input, which is otherwise empty.
    pub fn input(self, bytes: impl Into<Vec<u8>>) -> Self {
        Command { input: bytes.into(), ..self }
    }

    /// Sets how long each wait for the command may take.
    pub fn limit(self, seconds: u64) -> Self {
        Command { limit: Duration::from_secs(seconds), ..self }
    }

    #[track_caller]
    pub fn run(self) -> Outcome {
        self.spawn().wait()
    }

    #[track_caller]
    pub fn spawn(self) -> Process {
        let Command { host, label, mut inner, input, limit } = self;
        inner.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0);
        // SAFETY: the closure makes only system calls that are safe between fork and exec.
        unsafe {
            inner.pre_exec(|| {
                libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL as libc::c_ulong);
                // A suite started in the background or under nohup ignores these.
                for signal in [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT] {
                    libc::signal(signal, libc::SIG_DFL);
                }
                Ok(())
            })
        };
        let started = Instant::now();
        let mut child =
            inner.spawn().unwrap_or_else(|error| panic!("cannot run `{label}`: {error}"));
        let mut stdin = child.stdin.take().expect("it is piped");
        thread::spawn(move || stdin.write_all(&input));
        let stdout = Capture::of(child.stdout.take().expect("it is piped"));
        let stderr = Capture::of(child.stderr.take().expect("it is piped"));
        Process { host, label, child, stdout, stderr, started, limit }
    }
}

/// Dropping it kills the command and all that it started, as does the end of the thread that
/// spawned it.
#[must_use]
pub struct Process {
    host: Host,
    label: String,
    child: Child,
    stdout: Capture,
    stderr: Capture,
    started: Instant,
    limit: Duration,
}

impl Process {
    /// The command's process id; in the lab, that of its stand-in outside the guest.
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Standard output so far.
    pub fn stdout(&self) -> String {
        self.stdout.text()
    }

    /// Standard error so far.
    pub fn stderr(&self) -> String {
        self.stderr.text()
    }

    /// Signals the command. `Stop` and `Cont` reach its children too, as in the lab all do.
    pub fn signal(&self, signal: Signal) {
        let id = self.child.id() as i32;
        match signal {
            Signal::Stop if self.host.is_guest() => kill(id, libc::SIGTSTP),
            Signal::Stop | Signal::Cont => kill(-id, signal as i32),
            _ => kill(id, signal as i32),
        }
    }

    /// Waits until standard output or standard error contains `text`.
    #[track_caller]
    pub fn wait_for(&self, text: &str) {
        self.wait_while_running(&format!("printed {text:?}"), || {
            self.stdout().contains(text) || self.stderr().contains(text)
        });
    }

    /// Waits for a first record; with `--interval`, that means that traffic is flowing.
    #[track_caller]
    pub fn wait_for_record(&self) {
        self.wait_while_running("printed a record", || {
            let text = self.stdout();
            text.split_inclusive('\n').any(|line| line.ends_with('\n') && !line.starts_with('#'))
        });
    }

    /// Waits, without connecting, until the command's host listens on a TCP port.
    #[track_caller]
    pub fn wait_for_port(&self, port: u16) {
        self.wait_while_running(&format!("listened on port {port}"), || self.host.listens_on(port));
    }

    /// Waits for the command to end, and for whatever shares its output.
    #[track_caller]
    pub fn wait(mut self) -> Outcome {
        let mut status = None;
        wait_until(&format!("`{}` ended", self.label), self.limit, || {
            status = self.child.try_wait().expect("it is a child of this process");
            status.is_some() && self.output_ended()
        });
        Outcome {
            status: status.expect("it has ended"),
            stdout: self.stdout(),
            stderr: self.stderr(),
            elapsed: self.started.elapsed(),
            label: self.label.clone(),
        }
    }

    #[track_caller]
    fn wait_while_running(&self, deed: &str, done: impl Fn() -> bool) {
        wait_until(&format!("`{}` {deed}", self.label), self.limit, || {
            let ended = self.output_ended();
            let done = done();
            assert!(done || !ended, "`{}` ended before it {deed}", self.label);
            done
        });
    }

    fn output_ended(&self) -> bool {
        self.stdout.reader.is_finished() && self.stderr.reader.is_finished()
    }
}

impl Drop for Process {
    /// The test runner shows what is printed here only when the test fails.
    fn drop(&mut self) {
        let status = match self.child.try_wait() {
            Ok(Some(status)) => status.to_string(),
            _ => "still running".to_owned(),
        };
        kill(-(self.child.id() as i32), libc::SIGKILL);
        let _ = self.child.wait();
        println!("$ {}  [{status} after {:.2?}]", self.label, self.started.elapsed());
        self.stdout().lines().for_each(|line| println!("  out| {line}"));
        self.stderr().lines().for_each(|line| println!("  err| {line}"));
    }
}

fn kill(id: i32, signal: i32) {
    // SAFETY: kill takes no pointer.
    unsafe { libc::kill(id, signal) };
}

struct Capture {
    bytes: Arc<Mutex<Vec<u8>>>,
    reader: JoinHandle<()>,
}

impl Capture {
    fn of(mut pipe: impl Read + Send + 'static) -> Capture {
        let bytes = Arc::new(Mutex::new(Vec::new()));
        let shared = bytes.clone();
        let reader = thread::spawn(move || {
            let mut chunk = [0; 8192];
            while let Ok(length @ 1..) = pipe.read(&mut chunk) {
                shared.lock().unwrap().extend_from_slice(&chunk[..length]);
            }
        });
        Capture { bytes, reader }
    }

    fn text(&self) -> String {
        String::from_utf8_lossy(&self.bytes.lock().unwrap()).into_owned()
    }
}
