//! rdma-plot marks exactly the ports that `rdma-mesh --suspects` names, given the same records.

use std::collections::BTreeSet;

use harness::Host;

/// Each rail's device and speed.
const RAILS: [(&str, f64); 3] = [("a:1", 400.0), ("b:1", 25.0), ("c:1", 100.0)];
const SIZES: [u32; 2] = [4096, 64];

/// What is wrong with a port.
#[derive(Clone, Copy)]
enum Fault {
    /// It sends, or receives, at this share of its speed.
    SlowFrom(f64),
    SlowTo(f64),
    SlowAtSmallSize,
    SlowAtFirstTry,
    SlowWithHost(usize),
    MissesBound,
    Fails,
    Corrupts,
    Unusable,
    HostUnreachable,
}

/// A made-up mesh. A port is the number of its host and that of its rail.
struct Mesh {
    hosts: usize,
    rails: usize,
    sizes: usize,
    latency: bool,
    both_ways: bool,
    faults: Vec<((usize, usize), Fault)>,
}

impl Mesh {
    fn sound(hosts: usize, rails: usize) -> Self {
        Self { hosts, rails, sizes: 1, latency: false, both_ways: false, faults: Vec::new() }
    }

    fn random(seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut mesh = Self::sound(random.usize(2..9), random.usize(1..=RAILS.len()));
        mesh.sizes = random.usize(1..=SIZES.len());
        mesh.latency = random.u8(..4) == 0;
        mesh.both_ways = !mesh.latency && random.u8(..4) == 0;
        for _ in 0..random.usize(..4) {
            let faults = [
                Fault::SlowFrom(0.05 + 0.9 * random.f64()),
                Fault::SlowTo(0.05 + 0.9 * random.f64()),
                Fault::SlowAtSmallSize,
                Fault::SlowAtFirstTry,
                Fault::SlowWithHost(random.usize(..mesh.hosts)),
                Fault::MissesBound,
                Fault::Fails,
                Fault::Corrupts,
                Fault::Unusable,
                Fault::HostUnreachable,
            ];
            let port = (random.usize(..mesh.hosts), random.usize(..mesh.rails));
            mesh.faults.push((port, random.choice(faults).unwrap()));
        }
        mesh
    }

    fn records(&self) -> String {
        let figure = if self.latency { "p50_us" } else { "gbps" };
        let mut text =
            format!("from,from_device,to,to_device,try,dir,bytes,verdict,{figure},detail\n");
        for from in 0..self.hosts {
            for to in 0..self.hosts {
                if from < to || (from > to && !self.both_ways) {
                    text.extend((0..self.rails).map(|rail| self.flow(from, to, rail)));
                }
            }
        }
        text
    }

    fn flow(&self, from: usize, to: usize, rail: usize) -> String {
        let (device, dir) = (RAILS[rail].0, if self.both_ways { "both" } else { "out" });
        let mut text = String::new();
        for attempt in 1..=2 {
            for bytes in &SIZES[..self.sizes] {
                let result = self.result([from, to], rail, attempt, *bytes);
                text +=
                    &format!("n{from},{device},n{to},{device},{attempt},{dir},{bytes},{result}\n");
            }
        }
        text
    }

    /// A record's verdict, figure and detail.
    fn result(&self, hosts: [usize; 2], rail: usize, attempt: u8, bytes: u32) -> String {
        let (device, mut speed) = RAILS[rail];
        let mut verdict = "PASS";
        for &((host, bad_rail), fault) in &self.faults {
            if !hosts.contains(&host) {
                continue;
            }
            match fault {
                Fault::HostUnreachable => return format!("FAIL,,n{host} is unreachable: silent"),
                _ if bad_rail != rail => {}
                Fault::Unusable => return format!("FAIL,,n{host} {device} is unusable: down"),
                Fault::Fails => return "FAIL,,stalled".into(),
                Fault::Corrupts if attempt == 1 => return "FAIL,,bad data: byte 7".into(),
                Fault::MissesBound => verdict = "FAIL",
                Fault::SlowFrom(share) if host == hosts[0] => speed *= share,
                Fault::SlowTo(share) if host == hosts[1] => speed *= share,
                Fault::SlowAtSmallSize if bytes == SIZES[1] => speed /= 10.0,
                Fault::SlowAtFirstTry if attempt == 1 => speed /= 10.0,
                Fault::SlowWithHost(other) if hosts.contains(&other) => speed /= 10.0,
                _ => {}
            }
        }
        format!("{verdict},{:.4},", if self.latency { 800.0 / speed } else { speed })
    }

    /// `from n1 a:1` for one port, or the same for each of the host's if there is no device.
    fn ports(&self, way: &str, host: &str, device: Option<&str>) -> Vec<String> {
        let all = RAILS[..self.rails].iter().map(|(device, _)| *device).collect();
        let devices = device.map_or(all, |device| vec![device]);
        devices.iter().map(|device| format!("{way} {host} {device}")).collect()
    }

    fn chart(&self) -> String {
        let command = Host::plain().command("rdma-plot --ascii --width 200");
        command.input(self.records()).run().ok().stdout.clone()
    }

    fn marked_by_plot(&self) -> BTreeSet<String> {
        let mut marked = BTreeSet::new();
        for line in self.chart().lines().filter_map(|line| line.strip_prefix("< ")) {
            for remark in
                line.split("; ").filter(|it| it.starts_with("from ") || it.starts_with("to "))
            {
                let words: Vec<_> = remark.split_once(": ").unwrap().0.split(' ').collect();
                marked.extend(self.ports(words[0], words[1], words.get(2).copied()));
            }
        }
        marked
    }

    /// The kinds of the other suspects that each tool has: rdma-mesh first.
    fn wider_kinds(&self) -> [Vec<String>; 2] {
        let judged = Host::plain().command("rdma-mesh --suspects --format json");
        let mut named = judged.input(self.records()).run().records();
        named.retain(|record| record.text("verdict") == "FAIL");
        let chart = self.chart();
        let marked = chart.lines().filter_map(|line| line.strip_prefix("< ")?.split(' ').next());
        [named.iter().map(|record| record.text("kind")).collect(), marked.collect()].map(
            |kinds: Vec<_>| {
                let wider = ["rail", "cut", "pair"].iter();
                wider
                    .flat_map(|wide| kinds.iter().filter(move |kind| *kind == wide))
                    .map(|it| it.to_string())
                    .collect()
            },
        )
    }

    fn named_by_mesh(&self) -> BTreeSet<String> {
        let command = Host::plain().command("rdma-mesh --suspects --format json");
        let judged = command.input(self.records()).run();
        assert!(matches!(judged.status.code(), Some(0 | 1)));
        let mut named = BTreeSet::new();
        for record in judged.records() {
            let device = match record.text("kind") {
                "port" => Some(record.text("device")),
                "host" => None,
                _ => continue,
            };
            for (way, dir) in [("from", "out"), ("to", "in")] {
                if [dir, "both"].contains(&record.text("dir")) {
                    named.extend(self.ports(way, record.text("host"), device));
                }
            }
        }
        named
    }

    #[track_caller]
    fn assert_both_name(&self, expected: &[&str]) {
        assert_eq!(Vec::from_iter(self.named_by_mesh()), expected, "rdma-mesh");
        assert_eq!(Vec::from_iter(self.marked_by_plot()), expected, "rdma-plot");
    }
}

#[test]
fn a_host_whose_row_is_crossed_by_the_faults_of_others_is_not_marked() {
    let mut mesh = Mesh::sound(4, 2);
    mesh.faults = vec![((1, 0), Fault::Fails), ((2, 1), Fault::Fails)];
    mesh.assert_both_name(&["from n1 a:1", "from n2 b:1", "to n1 a:1", "to n2 b:1"]);
}

#[test]
fn each_rail_is_compared_with_its_own_median() {
    let mut mesh = Mesh::sound(6, 2);
    mesh.faults = vec![((3, 0), Fault::SlowFrom(0.3))];
    mesh.assert_both_name(&["from n3 a:1"]);
    let chart = mesh.chart();
    assert!(chart.contains("\nn0    .  .  .  .  .\n"), "{chart}");
    assert!(chart.contains("gbps as a share of the rail's median, 25 to 400"), "{chart}");
}

#[test]
fn the_two_agree_on_meshes_with_random_faults() {
    let mut with_suspects = 0;
    for seed in 0..200 {
        let mesh = Mesh::random(seed);
        let named = mesh.named_by_mesh();
        assert_eq!(mesh.marked_by_plot(), named, "seed {seed}:\n{}", mesh.records());
        let [wider_named, wider_marked] = mesh.wider_kinds();
        assert_eq!(wider_marked, wider_named, "seed {seed}");
        with_suspects += usize::from(!named.is_empty());
    }
    assert!((50..190).contains(&with_suspects), "{with_suspects} of the meshes had a suspect");
}
