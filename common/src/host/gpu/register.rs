//! Finding the path by which a GPU's memory registers, or saying why each is closed.

use std::sync::Arc;

use super::survey::driver_remedy;
use crate::failure::Kind;
use crate::host::pci_place::PciPlace;
use crate::host::sysfs::read;
use crate::text::{bytes, join};
use crate::verbs::{self, Access, Domain, Gpu, GpuErrorKind, GpuPath, GpuRefusal, Memory, Vendor};
use crate::{Failure, Result};

/// The size of the registration that finds the path.
const SMALL: usize = 64 << 10;
/// The kernel's own ENOTSUPP, which NVIDIA's driver lets out.
const ENOTSUPP: i32 = 524;

/// Any of these in sysfs shows a module that translates that vendor's addresses.
const NVIDIA_PEERMEM: [&str; 4] = [
    "module/nvidia_peermem",
    "module/efa_nv_peermem",
    "kernel/mm/memory_peers/nv_mem",
    "kernel/mm/memory_peers/nv_mem_nc",
];
const AMD_PEERMEM: [&str; 3] =
    ["kernel/mm/memory_peers/amdkfd", "kernel/memory_peers/amdkfd", "memory_peers/amdkfd"];

/// The value of `--gpu-path`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum PathChoice {
    #[default]
    Auto,
    Dmabuf,
    Peermem,
}

crate::text::names!(PathChoice { Auto = "auto", Dmabuf = "dmabuf", Peermem = "peermem" });

/// A GPU, and a path by which its memory has been registered.
#[derive(Clone, Copy)]
pub(crate) struct GpuMemory {
    pub(crate) gpu: &'static Gpu,
    pub(crate) path: GpuPath,
    through_pcie: bool,
}

impl GpuMemory {
    /// Tries the paths that `choice` allows. `through_pcie` has a dma-buf mapped through BAR1.
    pub(crate) fn find(
        domain: &Arc<Domain>,
        gpu: &'static Gpu,
        choice: PathChoice,
        through_pcie: bool,
    ) -> Result<Self> {
        let paths: &[GpuPath] = match choice {
            _ if gpu.is_integrated => &[GpuPath::Host],
            PathChoice::Auto => &[GpuPath::Dmabuf, GpuPath::Peermem],
            PathChoice::Dmabuf => &[GpuPath::Dmabuf],
            PathChoice::Peermem => &[GpuPath::Peermem],
        };
        let adapter = &domain.device.name;
        let mut failure =
            Failure::could_not_start(format!("{adapter} cannot register the memory of {gpu}"))
                .of_kind(Kind::CannotRegister);
        let mut remedies = Vec::new();
        for &path in paths {
            let memory = Self { gpu, path, through_pcie };
            let refusal = match memory.register(domain, SMALL, Access::REMOTE_WRITE) {
                Ok(_) => return Ok(memory),
                Err(refusal @ GpuRefusal::Allocating(_)) => {
                    return Err(memory.unallocated(&refusal));
                }
                Err(refusal) => refusal,
            };
            let (reason, remedy) = memory.explain(&refusal);
            failure = failure.evidence(format!("by {path}: {reason} ({refusal})"));
            remedies.push(format!("for {path}, {remedy}"));
        }
        if !gpu.claims_rdma && !gpu.is_integrated {
            let fact = format!("its driver says that the {} has no GPUDirect RDMA", gpu.name);
            return Err(failure.evidence(fact).remedy("use a data-centre or workstation GPU"));
        }
        if choice != PathChoice::Auto && !gpu.is_integrated {
            if let Ok(other) = Self::find(domain, gpu, PathChoice::Auto, false) {
                remedies.push(format!("or use {}, which works here", other.path));
            }
        }
        Err(failure.remedy(join(remedies, "\n")))
    }

    fn register(
        &self,
        domain: &Arc<Domain>,
        len: usize,
        access: Access,
    ) -> Result<Arc<Memory>, GpuRefusal> {
        Memory::on_gpu(domain, self.gpu, (self.path, self.through_pcie), len, access)
    }

    /// Makes a buffer. `need` is all that the program will register.
    pub(crate) fn buffer(
        &self,
        domain: &Arc<Domain>,
        len: usize,
        access: Access,
        need: u64,
    ) -> Result<Arc<Memory>> {
        self.register(domain, len, access).map_err(|refusal| {
            let failure = match refusal {
                GpuRefusal::Allocating(_) => self.unallocated(&refusal),
                GpuRefusal::Registering(error) if self.path == GpuPath::Host => error.into(),
                _ => self.refused_after_a_small_one(&refusal, need),
            };
            failure.during(format_args!("registering {}", bytes(len as u64)))
        })
    }

    fn unallocated(&self, refusal: &GpuRefusal) -> Failure {
        let kind = match refusal {
            GpuRefusal::Allocating(error) => error.kind,
            _ => GpuErrorKind::Other,
        };
        Failure::could_not_start(format!("{} gives no memory", self.gpu))
            .evidence(refusal)
            .remedy(driver_remedy(kind))
    }

    /// All that adapters reach of a GPU must fit in its window on the bus, BAR1.
    fn refused_after_a_small_one(&self, refusal: &GpuRefusal, need: u64) -> Failure {
        let Self { gpu, path, .. } = self;
        let window = largest_bar(gpu).map_or("an unknown size".into(), bytes);
        let (small, need) = (bytes(SMALL as u64), bytes(need));
        Failure::could_not_start(format!(
            "{small} of {gpu} registers by {path}, but not the test's {need}: \
             its BAR1 is probably full"
        ))
        .evidence(refusal)
        .evidence(format!("BAR1 has {window}, which the driver and other programs share"))
        .remedy("use smaller sizes or queues, or enlarge BAR1 (resizable BAR, in the firmware)")
    }

    /// What closes this path, and what would open it.
    fn explain(&self, refusal: &GpuRefusal) -> (&'static str, &'static str) {
        const SEE_THE_LOG: &str = "see the kernel's log (dmesg)";
        let (gpu, root) = (self.gpu, verbs::sysfs_root());
        let error = match refusal {
            GpuRefusal::Registering(error) => error,
            _ => return self.why_no_export(),
        };
        let modules: &[&str] =
            if gpu.vendor == Vendor::Nvidia { &NVIDIA_PEERMEM } else { &AMD_PEERMEM };
        let has_module = modules.iter().any(|module| root.join(module).exists());
        match (self.path, error.errno) {
            (GpuPath::Dmabuf, libc::EOPNOTSUPP) => {
                ("this adapter's driver has no dma-buf", "use an adapter or a driver that has")
            }
            (GpuPath::Dmabuf, libc::EPROTONOSUPPORT) => {
                ("the kernel's RDMA core is too old", "use Linux 5.12 or later")
            }
            (GpuPath::Dmabuf, libc::ENOSYS) => {
                ("libibverbs is too old", "use rdma-core 34 or later")
            }
            (GpuPath::Dmabuf, ENOTSUPP) => {
                ("the GPU's driver refuses the PCI topology between the two", SEE_THE_LOG)
            }
            (GpuPath::Dmabuf, libc::EINVAL) => (
                "the offset, the address or the access flags were refused",
                "report this as a bug of rdma-toolkit",
            ),
            (GpuPath::Peermem, _) if !has_module => (
                "no peer-memory module is loaded",
                match gpu.vendor {
                    Vendor::Nvidia => {
                        "as root: modprobe nvidia-peermem, which needs an RDMA core such as DOCA-OFED's"
                    }
                    Vendor::Amd => "install amdgpu-dkms after an RDMA core such as DOCA-OFED's",
                },
            ),
            (GpuPath::Peermem | GpuPath::Host, libc::ENOMEM | libc::EPERM) => {
                ("locked memory or BAR1 has run out", "raise 'ulimit -l', and see what fills BAR1")
            }
            (GpuPath::Peermem, _) => {
                ("a peer-memory module is loaded, but does not serve this adapter", SEE_THE_LOG)
            }
            _ => ("the adapter's driver refused it", SEE_THE_LOG),
        }
    }

    fn why_no_export(&self) -> (&'static str, &'static str) {
        let taint = read(&verbs::sysfs_root().join("module/nvidia/taint"));
        match self.gpu.vendor {
            Vendor::Amd => (
                "ROCm exports no dma-buf",
                "use ROCm 6, and a kernel with CONFIG_PCI_P2PDMA and CONFIG_DMABUF_MOVE_NOTIFY",
            ),
            _ if taint.is_some_and(|taint| taint.contains('P')) => (
                "NVIDIA's proprietary kernel module has no dma-buf",
                "install the open kernel module, 515 or later",
            ),
            _ if !self.gpu.claims_dmabuf => (
                "the driver has no dma-buf for this GPU",
                "use a data-centre GPU, and the open kernel module, 515 or later",
            ),
            _ if self.through_pcie => (
                "the driver exports no mapping through PCIe",
                "leave that mapping out: it needs CUDA 12.8, and a platform such as Grace",
            ),
            _ => ("the GPU's driver exports no dma-buf", "see the kernel's log (dmesg)"),
        }
    }
}

/// Each line of `resource` is a range's first address, its last, and its flags.
fn largest_bar(gpu: &Gpu) -> Option<u64> {
    let ranges = read(&PciPlace::of_bus_id(&gpu.bus_id)?.folder.join("resource"))?;
    let size = |line: &str| {
        let mut words = line.split_whitespace();
        let mut next = || u64::from_str_radix(words.next()?.strip_prefix("0x")?, 16).ok();
        let (first, last) = (next()?, next()?);
        (first < last).then(|| (last - first).saturating_add(1))
    };
    // The lines after the six BARs are the ROM's and the virtual functions'.
    ranges.lines().take(6).filter_map(size).max()
}
