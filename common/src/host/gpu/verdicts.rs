//! Whether a port is ready for GPU memory, as far as that shows without traffic.

use super::obstacles::{ACS_REMEDY, Acs, IOMMU_REMEDY, Iommu};
use super::register::{GpuMemory, PathChoice};
use super::survey::{Survey, list, place_of, why_none};
use crate::Failure;
use crate::host::port::Port;
use crate::host::sysfs::{entries, read};
use crate::record::Verdict::{self, Fail, Note, Pass, Skip};
use crate::verbs::{self, Domain, Gpu, GpuErrorKind, GpuPath};

type Answer = (Verdict, String);

/// Each probe's name and answer, for the GPU that `--gpu auto` takes.
pub fn verdicts(port: &Port) -> Vec<(&'static str, (Verdict, String))> {
    let gpus = match list(None) {
        Ok(gpus) => gpus,
        Err(errors) => {
            // A GPU may be there only for the display, or belong to another container.
            let unused = [GpuErrorKind::NoLibrary, GpuErrorKind::NoDevice];
            let is_broken = errors.iter().any(|error| !unused.contains(&error.kind));
            let verdict = if is_broken { Fail } else { Skip };
            return vec![("gpu-memory", (verdict, why_none(errors).one_line()))];
        }
    };
    let gpu = &gpus[Survey::new(port, gpus).best];
    vec![("gpu-memory", memory(port, gpu)), ("gpu-acs", acs(port, gpu)), ("gpu-iommu", iommu(port))]
}

/// Whether NVIDIA or AMD made a display controller or an accelerator here. It opens no driver.
pub fn is_any_on_the_bus() -> bool {
    let devices = verbs::sysfs_root().join("bus/pci/devices");
    entries(&devices).iter().any(|device| {
        let file = |name| read(&devices.join(device).join(name)).unwrap_or_default();
        ["0x10de", "0x1002"].contains(&&*file("vendor"))
            && ["0x03", "0x12"].iter().any(|class| file("class").starts_with(class))
    })
}

fn memory(port: &Port, gpu: &'static Gpu) -> Answer {
    let domain = Domain::new(&port.device).map_err(Failure::from);
    match domain.and_then(|domain| GpuMemory::find(&domain, gpu, PathChoice::Auto, false)) {
        Ok(GpuMemory { path: GpuPath::Host, .. }) => {
            (Note, format!("{gpu} is integrated, so its memory is host memory"))
        }
        Ok(GpuMemory { path, .. }) => (Pass, format!("the memory of {gpu} registers by {path}")),
        // No setting mends a GPU that lacks the feature, or a device that is only software.
        Err(failure) if !gpu.claims_rdma || place_of(port).is_none() => (Note, failure.one_line()),
        Err(failure) => (Fail, failure.one_line()),
    }
}

fn acs(port: &Port, gpu: &Gpu) -> Answer {
    let acs = Acs::between(port, gpu);
    let found = format!("towards {gpu}: {acs}");
    match acs {
        Acs::Off => (Pass, found),
        Acs::Redirects(_) => (Fail, format!("{found}; {ACS_REMEDY}")),
        Acs::NoSwitch | Acs::Unreadable => (Skip, found),
    }
}

/// NVIDIA does not support translation, but its own Grace platforms use it.
fn iommu(port: &Port) -> Answer {
    match Iommu::of(port) {
        iommu @ (Iommu::Absent | Iommu::PassesThrough) => (Pass, iommu.to_string()),
        iommu @ Iommu::Unknown => (Skip, iommu.to_string()),
        iommu => (Note, format!("{iommu}, which may stop GPU traffic; {IOMMU_REMEDY}")),
    }
}
