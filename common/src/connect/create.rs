//! Making queues and registered memory, or saying why they cannot be made.
//!
//! A provider refuses with a bare errno, and the limits that it reports are not the real ones. So
//! after a refusal the request is varied, one attribute at a time, until the limit is found. The
//! remedies name the option letters that all the tools share for these attributes.

use std::sync::Arc;

use crate::failure::Kind;
use crate::host::diagnose::{self, largest};
use crate::text::bytes;
use crate::verbs::{self, Access, Capacity, Channel, Cq, Device, Domain, MMAP, Memory, MemoryKind};
use crate::verbs::{Qp, QpSpec, Srq};
use crate::{Failure, Result};

/// `vm.nr_hugepages` counts pages of the default size, which is 512 MiB on some arm64 kernels.
const HUGE_PAGE_POOL: &str = "/sys/kernel/mm/hugepages/hugepages-2048kB/nr_hugepages";
/// The most that a provider pins for one entry of a queue.
const LARGEST_ENTRY: u64 = 1024;

/// Registers memory. `need` is all that the program will register.
pub(crate) fn memory(
    domain: &Arc<Domain>,
    kind: MemoryKind,
    len: usize,
    access: Access,
    need: u64,
) -> Result<Arc<Memory>> {
    Memory::of_kind(domain, kind, len, access).map_err(|error| {
        explain_memory(domain, error, kind, need)
            .of_kind(Kind::CannotRegister)
            .during(format_args!("registering {}", bytes(len as u64)))
    })
}

fn explain_memory(
    domain: &Arc<Domain>,
    error: verbs::Error,
    kind: MemoryKind,
    need: u64,
) -> Failure {
    match (error.verb, kind) {
        (MMAP, MemoryKind::HostHugePages) => {
            let pages = need.div_ceil(MemoryKind::HUGE_PAGE as u64);
            Failure::could_not_start("--use-hugepages: there are too few free 2 MiB pages")
                .evidence(error)
                .remedy(format!("as root, add {pages} to {HUGE_PAGE_POOL}"))
        }
        (MMAP, MemoryKind::Host) => Failure::could_not_start(error).remedy("use smaller buffers"),
        _ => match diagnose::binding_memory_limit(domain, error, need) {
            Some(limit) => diagnose::locked_memory(limit, need).evidence(error),
            None => error.into(),
        },
    }
}

/// The refusal of a queue of `entries`, if the locked-memory limit is behind it.
fn locked_ring(device: &Arc<Device>, error: verbs::Error, entries: u32) -> Option<Failure> {
    let need = u64::from(entries).next_power_of_two() * LARGEST_ENTRY;
    let limit = diagnose::binding_memory_limit(&Domain::new(device).ok()?, error, need)?;
    Some(diagnose::locked_rings(error, limit))
}

/// A size that a device may refuse.
#[derive(Clone, Copy)]
struct Attribute {
    /// Its name in verbs.
    name: &'static str,
    /// What a user changes for it.
    option: &'static str,
    least: u32,
}

const CQ_DEPTH: Attribute =
    Attribute { name: "cqe", option: "smaller queues, so that -t plus -r, times -q, is", least: 1 };
const SRQ_DEPTH: Attribute = Attribute { name: "max_wr", option: "-r", least: 1 };

type Field = fn(&mut Capacity) -> &mut u32;

const QP_ATTRIBUTES: [(Attribute, Field); 3] = [
    (Attribute { name: "max_inline_data", option: "-I", least: 0 }, |all| &mut all.inline),
    (Attribute { name: "max_send_wr", option: "-t", least: 1 }, |all| &mut all.sends),
    (Attribute { name: "max_recv_wr", option: "-r", least: 1 }, |all| &mut all.receives),
];

impl Attribute {
    /// The refusal that this attribute explains, if a smaller value `works` and `asked` does not.
    fn explain(
        self,
        device: &Arc<Device>,
        error: verbs::Error,
        asked: u32,
        works: impl Fn(u32) -> bool,
    ) -> Option<Failure> {
        if works(asked) {
            return None;
        }
        let Self { name, option, least } = self;
        let limit = largest(least, asked, works)?;
        let mut failure = locked_ring(device, error, asked).unwrap_or_else(|| {
            Failure::could_not_start(error).remedy(format!("use {option} {limit} or less"))
        });
        failure.cause = format!("the device refuses {name} {asked}; its limit here is {limit}");
        Some(failure.evidence(error))
    }

    fn make<T>(
        self,
        device: &Arc<Device>,
        depth: u32,
        make: impl Fn(u32) -> verbs::Result<T>,
    ) -> Result<T> {
        make(depth).map_err(|error| {
            self.explain(device, error, depth, |depth| make(depth).is_ok())
                .or_else(|| locked_ring(device, error, depth))
                .unwrap_or_else(|| error.into())
        })
    }
}

pub(crate) fn cq(
    device: &Arc<Device>,
    depth: u32,
    channel: Option<&Arc<Channel>>,
) -> Result<Arc<Cq>> {
    let made = CQ_DEPTH.make(device, depth, |depth| Cq::new(device, depth, channel));
    let made = made.map_err(|failure| match channel {
        Some(_) if lacks_events(device, channel) => {
            Failure::could_not_start("this device has no completion events, which -e needs")
                .remedy("leave -e out")
        }
        _ => failure,
    });
    made.map_err(|failure| {
        failure.of_kind(Kind::CannotCreateCq).during("making a completion queue")
    })
}

/// The oldest EFAs make a channel, and then no queue that uses it.
fn lacks_events(device: &Arc<Device>, channel: Option<&Arc<Channel>>) -> bool {
    Cq::new(device, 1, channel).is_err_and(|error| error.is_unsupported())
        && Cq::new(device, 1, None).is_ok()
}

pub(crate) fn srq(domain: &Arc<Domain>, depth: u32) -> Result<Arc<Srq>> {
    let made = SRQ_DEPTH.make(&domain.device, depth, |depth| Srq::new(domain, depth));
    made.map_err(|failure| failure.during("making a shared receive queue"))
}

pub(crate) fn qp(spec: &QpSpec) -> Result<Qp> {
    Qp::new(spec).map_err(|error| explain_qp(spec, error))
}

/// Why the queue pair of `spec` was refused with `error`.
pub(crate) fn explain_qp(spec: &QpSpec, error: verbs::Error) -> Failure {
    find_qp_fault(spec, error).of_kind(Kind::CannotCreateQp).during("making a queue pair")
}

fn find_qp_fault(spec: &QpSpec, error: verbs::Error) -> Failure {
    let device = &spec.domain.device;
    let works = |capacity| Qp::new(&QpSpec { capacity, ..spec.clone() }).is_ok();
    // If asking again works, the refusal was chance.
    if works(spec.capacity) {
        return error.into();
    }
    let mut smallest = spec.capacity;
    for (attribute, field) in QP_ATTRIBUTES {
        let value = field(&mut smallest);
        *value = attribute.least.min(*value);
    }
    // From the request, to find a lone culprit; then from the smallest, in case there are several.
    for base in [spec.capacity, smallest] {
        for (attribute, field) in QP_ATTRIBUTES {
            let works_with = |value| {
                let mut capacity = base;
                *field(&mut capacity) = value;
                works(capacity)
            };
            let asked = *field(&mut { spec.capacity });
            if let Some(failure) = attribute.explain(device, error, asked, works_with) {
                return failure;
            }
        }
    }
    let usual =
        QpSpec { transport: device.reliable_transport(), capacity: smallest, ..spec.clone() };
    if spec.transport != usual.transport && Qp::new(&usual).is_ok() {
        let with_srq = if spec.srq.is_some() { " with --use-srq" } else { "" };
        let cause = format!("the device does not support -c {}{with_srq}", spec.transport);
        let remedy = format!("use -c {}", usual.transport);
        return Failure::could_not_start(cause).evidence(error).remedy(remedy);
    }
    let failure = locked_ring(device, error, 1).unwrap_or_else(|| error.into());
    failure.evidence("the smallest queue pair is refused too")
}
