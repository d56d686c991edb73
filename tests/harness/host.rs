//! A place to run commands: a simulated host, a lab guest, or this machine as it is.

use std::collections::BTreeMap;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;
use std::{env, fs, process};

use crate::lab::Lab;
use crate::provider::PROVIDER;
use crate::scratch::Scratch;
use crate::{Command, Outcome, Process, binaries, quote, wait_until};

#[derive(Clone)]
pub struct Host {
    kind: Kind,
    /// The hosts of a rig share it, and run their commands in it.
    scratch: Arc<Scratch>,
    variables: BTreeMap<&'static str, String>,
}

#[derive(Clone)]
enum Kind {
    Plain,
    Simulated(u32),
    Guest(Arc<Lab>, u8),
}

impl Host {
    /// This machine with the tools on `PATH` and no simulator. It may or may not have a device.
    pub fn plain() -> Host {
        let scratch = Arc::new(Scratch::within(&env::temp_dir()));
        Host { kind: Kind::Plain, scratch, variables: BTreeMap::new() }
    }

    /// Simulated host `number`, counted from 1, on this host's fabric and with the default profile.
    pub fn simulated(&self, number: u32) -> Host {
        let library = binaries().join("librdma_sim.so");
        assert!(library.exists(), "{library:?} was not built; is rdma-sim in RDMA_TEST_PACKAGES?");
        let fabric = self.scratch().join("fabric");
        fs::create_dir_all(&fabric).expect("the scratch folder is writable");
        // LD_PRELOAD cannot hold a space, which the checkout's path may.
        let link = fabric.join("librdma_sim.so");
        if !link.exists() {
            symlink(library, &link).expect("the scratch folder is writable");
        }
        let variables = BTreeMap::from([
            ("LD_PRELOAD", link.display().to_string()),
            ("RDMA_SIM_FABRIC", fabric.display().to_string()),
            ("RDMA_SIM_HOST", number.to_string()),
        ]);
        Host { kind: Kind::Simulated(number), scratch: self.scratch.clone(), variables }
    }

    pub(crate) fn guests(lab: &Arc<Lab>) -> [Host; 2] {
        let scratch = Arc::new(Scratch::within(&lab.share));
        [1, 2].map(|number| Host {
            kind: Kind::Guest(lab.clone(), number),
            scratch: scratch.clone(),
            variables: BTreeMap::new(),
        })
    }

    /// Describes a simulated host, by a ready profile's name, a file or the text itself.
    pub fn profile(&mut self, profile: &str) -> &mut Host {
        self.simulate("RDMA_SIM_PROFILE", profile)
    }

    /// Gives a simulated host these faults, in place of any that it had.
    pub fn fault(&mut self, faults: &str) -> &mut Host {
        self.simulate("RDMA_SIM_FAULT", faults)
    }

    pub(crate) fn simulate(&mut self, variable: &'static str, value: &str) -> &mut Host {
        assert!(matches!(self.kind, Kind::Simulated(_)), "{variable} needs a simulated host");
        self.variables.insert(variable, value.to_owned());
        self
    }

    /// The IPv4 address at which the other host reaches this one.
    pub fn address(&self) -> String {
        match self.kind {
            Kind::Guest(_, number) => format!("192.0.2.{number}"),
            _ => "127.0.0.1".to_owned(),
        }
    }

    pub fn address6(&self) -> String {
        match self.kind {
            Kind::Guest(_, number) => format!("2001:db8::{number}"),
            _ => "::1".to_owned(),
        }
    }

    /// The name of the host's device, without its port; if simulated, in the default profile.
    pub fn device(&self) -> String {
        match &self.kind {
            Kind::Guest(lab, _) => format!("{}0", lab.driver),
            _ => self.variables.get(PROVIDER).map_or("sim0".to_owned(), |name| format!("{name}_0")),
        }
    }

    /// The value of `--via` that reaches this host from the other. Pass it through [`quote`].
    pub fn via(&self) -> String {
        match self.kind {
            Kind::Guest(..) => format!("lab-on {}", self.name()),
            _ => {
                let unset = ["env", "-u", "RDMA_SIM_PROFILE", "-u", "RDMA_SIM_FAULT"];
                let set = self.variables.iter().map(|(name, value)| format!("{name}={value}"));
                shell_words::join(unset.map(String::from).into_iter().chain(set))
            }
        }
    }

    /// The folder that commands run in. The test and both hosts see the same files there.
    pub fn scratch(&self) -> &Path {
        self.scratch.path()
    }

    #[track_caller]
    pub fn run(&self, line: impl AsRef<str>) -> Outcome {
        self.command(line).run()
    }

    /// Runs a line through bash, with `pipefail`.
    #[track_caller]
    pub fn shell(&self, script: impl AsRef<str>) -> Outcome {
        self.run(format!("bash -o pipefail -c {}", quote(script.as_ref())))
    }

    #[track_caller]
    pub fn spawn(&self, line: impl AsRef<str>) -> Process {
        self.command(line).spawn()
    }

    #[track_caller]
    pub fn command(&self, line: impl AsRef<str>) -> Command {
        let line = line.as_ref();
        let words = shell_words::split(line).expect("the command line's quotes are balanced");
        let label = format!("{}: {line}", self.name());
        let inner = self.prepare(&words);
        Command { host: self.clone(), label, inner, input: Vec::new(), limit: self.limit() }
    }

    /// A counter of the device's first port, by its name under `counters` or `hw_counters`.
    #[track_caller]
    pub fn counter(&self, name: &str) -> u64 {
        let sysfs = match self.kind {
            Kind::Simulated(number) => format!("fabric/host{number}"),
            _ => "/sys".to_owned(),
        };
        // A simulated host's sysfs is made by its first process.
        if !self.is_guest() && !self.scratch().join(&sysfs).exists() {
            return 0;
        }
        let port = format!("{sysfs}/class/infiniband/{}/ports/1", self.device());
        let text =
            self.read(&["counters", "hw_counters"].map(|set| format!("{port}/{set}/{name}")));
        text.trim().parse().ok().unwrap_or_else(|| panic!("{port} has no counter {name}"))
    }

    /// Packets that the port has sent; Soft-RoCE counts acknowledgements too, and siw nothing.
    #[track_caller]
    pub fn packets_sent(&self) -> u64 {
        self.counter(if self.is_guest() { "sent_pkts" } else { "port_xmit_packets" })
    }

    #[track_caller]
    pub fn packets_received(&self) -> u64 {
        self.counter(if self.is_guest() { "rcvd_pkts" } else { "port_rcv_packets" })
    }

    /// Waits until nothing that the test started is left. Simulated hosts count as one.
    #[track_caller]
    pub fn wait_until_idle(&self) {
        let find = "cd / && find /proc/[0-9]*/cwd -maxdepth 0 -lname \"$0\"";
        let words = ["sh", "-c", find, &self.scratch().to_string_lossy()].map(String::from);
        wait_until("no process was left", self.limit(), || self.ask(&words).is_empty());
    }

    pub(crate) fn is_guest(&self) -> bool {
        matches!(self.kind, Kind::Guest(..))
    }

    pub(crate) fn listens_on(&self, port: u16) -> bool {
        const LISTEN: &str = "0A";
        self.tcp_states(port).iter().any(|state| state == LISTEN)
    }

    /// The kernel's code for the state of each TCP socket on a local port.
    pub(crate) fn tcp_states(&self, port: u16) -> Vec<String> {
        let ending = format!(":{port:04X}");
        let state = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
            [_, local, _, state, ..] if local.ends_with(&ending) => Some(state.to_owned()),
            _ => None,
        };
        let tables = self.read(&["/proc/net/tcp", "/proc/net/tcp6"].map(String::from));
        tables.lines().filter_map(state).collect()
    }

    /// The text of those of the files that exist.
    fn read(&self, paths: &[String]) -> String {
        if self.is_guest() {
            return self.ask(&[&["cat".to_owned()], paths].concat());
        }
        paths.iter().flat_map(|path| fs::read_to_string(self.scratch().join(path))).collect()
    }

    /// The output of a command of the harness's own, which a failed test need not show.
    fn ask(&self, words: &[String]) -> String {
        let command = self.prepare(words);
        let output = process::Command::new("timeout")
            .args(["-sKILL", &self.limit().as_secs().to_string()])
            .arg(command.get_program())
            .args(command.get_args())
            .envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))))
            .output()
            .expect("coreutils' timeout runs");
        let answered = matches!(output.status.code(), Some(0 | 1));
        assert!(answered, "{} did not answer {words:?}: {output:?}", self.name());
        String::from_utf8_lossy(&output.stdout).into_owned()
    }

    fn prepare(&self, words: &[String]) -> process::Command {
        let tools = binaries().display();
        let mut command;
        if let Kind::Guest(lab, _) = &self.kind {
            command = process::Command::new(lab.bin.join("lab-on"));
            command.arg(self.name()).args(words).env("RDMA_LAB", &lab.socket);
            command.env("PATH", format!("{tools}:/usr/bin:/usr/sbin:{}", lab.bin.display()));
        } else {
            command = process::Command::new(&words[0]);
            let path = env::var("PATH").unwrap_or_default();
            command.args(&words[1..]).env("PATH", format!("{tools}:{path}:/usr/sbin"));
        }
        for inherited in ["LD_LIBRARY_PATH", "NO_COLOR", "RDMA_SIM_PROFILE", "RDMA_SIM_FAULT"] {
            command.env_remove(inherited);
        }
        command.env_remove(PROVIDER).envs(&self.variables).current_dir(self.scratch());
        command
    }

    fn name(&self) -> String {
        match self.kind {
            Kind::Plain => "here".to_owned(),
            Kind::Simulated(1) | Kind::Guest(_, 1) => "a".to_owned(),
            Kind::Simulated(2) | Kind::Guest(..) => "b".to_owned(),
            Kind::Simulated(number) => format!("host {number}"),
        }
    }

    fn limit(&self) -> Duration {
        Duration::from_secs(if self.is_guest() { 120 } else { 60 })
    }
}
