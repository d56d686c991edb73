//! What someone probably meant by an option that does not exist.
//!
//! People bring the words of iperf3, qperf and ucx_perftest, or guess the obvious one. Those are
//! looked up by meaning. Anything else is taken for a slip of the fingers.

/// Words, without their dashes, and what does that here. A word may have several meanings, of which
/// the first that a tool has is given.
const MEANINGS: &[(&str, &str)] = &[
    ("device dev devices hca nic adapter interface iface netdev id loc-id bind-dev", "--ib-dev"),
    ("rem-id remote-device remote-dev peer-device", "--peer-dev"),
    ("gid sgid gid-idx sgid-index", "--gid-index"),
    ("listen-port ip-port tcp-port cport", "--port"),
    ("time seconds secs runtime run-time for", "--duration"),
    ("count number num iterations messages no-msgs blockcount", "--iters"),
    ("iters iterations number num", "--count"),
    ("length len msg-size message-size bytes block-size bs sizes", "--size"),
    ("sweep loop all-sizes", "--all"),
    ("qps queue-pairs num-qps parallel streams connections", "--qp"),
    ("workers jobs num-threads", "--threads"),
    ("inline max-inline", "--inline-size"),
    ("depth queue-depth window outstanding iodepth", "--tx-depth"),
    ("rd-atomic outstanding-reads", "--outs"),
    ("batch batch-size", "--post-list"),
    ("transport protocol type qp-type", "--connection"),
    ("udp ud", "--connection UD"),
    ("bidir duplex both full-duplex dualtest", "--bidirectional"),
    ("reverse flip", "--reversed"),
    ("bitrate bandwidth rate speed static-rate fq-rate", "--rate-limit"),
    ("omit warm-up", "--warmup"),
    ("runs repeats trials", "--repeat"),
    ("forever infinite continuous", "--run-infinitely"),
    ("daemon persistent", "--serve"),
    ("local self", "--loopback"),
    ("ssh launcher rsh", "--via"),
    ("cpu core cores affinity cpu-affinity pin", "--cpus"),
    ("cuda rocm mem-type memtype memory-type", "--gpu"),
    ("dscp qos traffic-class", "--tclass"),
    ("service-level priority", "--sl"),
    ("mtu-size set-mss mss", "--mtu"),
    ("cm use-cm", "--rdma-cm"),
    ("hugepages huge-pages", "--use-hugepages"),
    ("srq", "--use-srq"),
    ("multicast", "--mcg"),
    ("check validate validation", "--verify"),
    ("wait-server", "--connect-timeout"),
    ("threshold expect at-least", "--min"),
    ("json json-stream", "--format json"),
    ("csv", "--format csv"),
    ("tsv", "--format tsv"),
    ("tap", "--format tap"),
    ("fields cols", "--columns"),
    ("noheader no-headers no-heading noheadings", "--no-header"),
    ("debug", "--verbose"),
    ("host nodes nodelist", "--hosts"),
    ("hostfile machinefile nodefile inventory", "--host-file"),
    ("logfile output", "--output-file"),
];

/// What `name`, in lower case and with `-` for `_`, means among the options that are `offered`.
pub(super) fn by_meaning(name: &str, offered: &[&str]) -> Option<&'static str> {
    let is_offered = |advice: &str| advice[2..].split(' ').take(1).any(|it| offered.contains(&it));
    let meanings = MEANINGS.iter().filter(|(words, _)| words.split(' ').any(|word| word == name));
    meanings.map(|&(_, advice)| advice).find(|advice| is_offered(advice))
}

/// The nearest of the options that are `offered`, if `name` is a slip or two away from it.
pub(super) fn by_spelling<'a>(name: &str, offered: &[&'a str]) -> Option<&'a str> {
    let slips = |long: &&str| strsim::osa_distance(name, long);
    let forgiven = (name.len() / 4).min(2);
    offered.iter().copied().min_by_key(slips).filter(|long| slips(long) <= forgiven)
}
