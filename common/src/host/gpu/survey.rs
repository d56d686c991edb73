//! Listing the GPUs, with their distances from a port and the one that suits it.

use std::cmp::Reverse;

use crate::host::pci_place::{Distance, PciPlace};
use crate::host::port::Port;
use crate::host::sysfs::{entries, read};
use crate::verbs::{self, Gpu, GpuError, GpuErrorKind, Vendor};
use crate::{Failure, Result};

/// The GPUs of `only` that vendor, or else of the first that has any. The error has the reason of
/// each that was tried.
pub(super) fn list(only: Option<Vendor>) -> Result<&'static [Gpu], Vec<GpuError>> {
    let mut errors = Vec::new();
    for vendor in [Vendor::Nvidia, Vendor::Amd] {
        if only.is_none_or(|only| only == vendor) {
            match verbs::gpus(vendor) {
                Ok([]) => {}
                Ok(gpus) => return Ok(gpus),
                Err(error) => errors.push(error),
            }
        }
    }
    Err(errors)
}

/// Why [`list`] found no GPU.
pub(super) fn why_none(errors: Vec<GpuError>) -> Failure {
    let kind = errors.iter().map(|error| error.kind).find(|&kind| kind != GpuErrorKind::NoLibrary);
    let (cause, remedy) = match kind {
        None if !errors.is_empty() => (
            "no GPU driver's library can be loaded",
            "install NVIDIA's driver or AMD's ROCm; give a container the GPUs (--gpus all)",
        ),
        None | Some(GpuErrorKind::NoDevice) => (
            "the GPU driver finds no GPU",
            "check CUDA_VISIBLE_DEVICES or HIP_VISIBLE_DEVICES, and that the kernel module is loaded",
        ),
        Some(kind) => ("the GPU driver does not start", driver_remedy(kind)),
    };
    errors.iter().fold(Failure::could_not_start(cause), Failure::evidence).remedy(remedy)
}

pub(super) fn driver_remedy(kind: GpuErrorKind) -> &'static str {
    match kind {
        GpuErrorKind::Stub => {
            "this libcuda is the stub for linking: take its folder out of LD_LIBRARY_PATH"
        }
        GpuErrorKind::Mismatch => {
            "the library and the kernel module are of different releases: reload the module, or reboot"
        }
        GpuErrorKind::NotReady => "start nvidia-fabricmanager, of the driver's own release",
        GpuErrorKind::Busy => "another process has the GPU to itself: end it, or use another GPU",
        GpuErrorKind::OutOfMemory => "use smaller buffers, or end the programs that fill the GPU",
        GpuErrorKind::NoLibrary | GpuErrorKind::NoFunction => "install a newer GPU driver",
        GpuErrorKind::NoDevice | GpuErrorKind::Other => {
            "see the kernel's log (dmesg) for the GPU driver's reason"
        }
    }
}

pub(super) fn place_of(port: &Port) -> Option<PciPlace> {
    PciPlace::behind(&port.device.sysfs.join("device"))
}

/// The GPUs as one port sees them.
pub(super) struct Survey {
    pub(super) gpus: &'static [Gpu],
    /// For each GPU. It is unknown if either of the two is not on PCI.
    pub(super) distances: Vec<Option<Distance>>,
    /// The positions of those that none is nearer than, by bus id.
    pub(super) nearest: Vec<usize>,
    /// The one of those that is this port's.
    pub(super) best: usize,
}

impl Survey {
    /// `gpus` is not empty.
    pub(super) fn new(port: &Port, gpus: &'static [Gpu]) -> Self {
        let places = Vec::from_iter(gpus.iter().map(|gpu| PciPlace::of_bus_id(&gpu.bus_id)));
        let distances_from = |from: Option<&PciPlace>| {
            Vec::from_iter(places.iter().map(|to| Some(from?.distance(to.as_ref()?))))
        };
        let distances = distances_from(place_of(port).as_ref());
        let own = least(&distances);
        let mut nearest = Vec::new();
        for &at in &own.1 {
            let before = nearest.partition_point(|&it: &usize| gpus[it].bus_id < gpus[at].bus_id);
            nearest.insert(before, at);
        }
        let turn = turn_among_rivals(port, &|place| least(&distances_from(place)) == own);
        Self { gpus, distances, best: nearest[turn % nearest.len()], nearest }
    }
}

/// The least distance, and the positions that have it.
fn least(distances: &[Option<Distance>]) -> (Option<Distance>, Vec<usize>) {
    let least = distances.iter().flatten().min().copied();
    (least, (0..distances.len()).filter(|&at| distances[at] == least).collect())
}

/// The number of ports that come before this one, among those that have the same nearest GPUs.
///
/// Each process works this out alone, so it rests only on what does not change. Ports of the host's
/// commonest kind come first, so that a management port takes no rail's GPU. Then the bus id decides,
/// which is the order in which clouds pair them.
fn turn_among_rivals(port: &Port, is_rival: &dyn Fn(Option<&PciPlace>) -> bool) -> usize {
    let class = verbs::sysfs_root().join("class/infiniband");
    let mut ports = Vec::new();
    for device in entries(&class) {
        let folder = class.join(&device);
        for number in entries(&folder.join("ports")) {
            let link = read(&folder.join(format!("ports/{number}/link_layer")));
            let kind = (link, read(&folder.join("device/device")));
            ports.push((
                format!("{device}:{number}"),
                kind,
                PciPlace::behind(&folder.join("device")),
            ));
        }
    }
    let order = |at: usize| {
        let (name, kind, place) = &ports[at];
        let alike = ports.iter().filter(|other| other.1 == *kind).count();
        (Reverse(alike), kind, place.as_ref().map(PciPlace::bus_id), name)
    };
    let Some(own) = ports.iter().position(|other| other.0 == port.to_string()) else { return 0 };
    (0..ports.len()).filter(|&at| order(at) < order(own) && is_rival(ports[at].2.as_ref())).count()
}

/// A GPU, seen from a port.
#[non_exhaustive]
pub struct Neighbour {
    /// The driver's number for it.
    pub index: u32,
    pub bus_id: String,
    pub name: String,
    /// PIX, PXB, PHB, NODE or SYS.
    pub distance: Option<String>,
    /// Whether none is nearer; unknown with the distance.
    pub is_nearest: Option<bool>,
    /// Whether `--gpu auto` takes it.
    pub is_automatic: bool,
}

/// Every GPU, or why there is none.
pub fn neighbours(port: &Port) -> Result<Vec<Neighbour>> {
    let survey = Survey::new(port, list(None).map_err(why_none)?);
    let neighbour = |(at, gpu): (usize, &Gpu)| Neighbour {
        index: gpu.index,
        bus_id: gpu.bus_id.clone(),
        name: gpu.name.clone(),
        distance: survey.distances[at].map(|distance| distance.to_string()),
        is_nearest: survey.distances[at].map(|_| survey.nearest.contains(&at)),
        is_automatic: at == survey.best,
    };
    Ok(survey.gpus.iter().enumerate().map(neighbour).collect())
}
