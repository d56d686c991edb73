//! From the value of `--gpu` to a GPU.

use std::fmt;
use std::str::FromStr;

use super::survey::{Survey, list, why_none};
use crate::host::pci_place::Distance;
use crate::host::port::Port;
use crate::text::join;
use crate::verbs::{Gpu, Vendor};
use crate::{Failure, Result};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) enum GpuChoice {
    /// Host memory.
    #[default]
    None,
    Nearest,
    Index(u32),
    /// As in sysfs.
    BusId(String),
}

impl fmt::Display for GpuChoice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::None => f.write_str("none"),
            Self::Nearest => f.write_str("auto"),
            Self::Index(index) => index.fmt(f),
            Self::BusId(bus_id) => f.write_str(bus_id),
        }
    }
}

impl FromStr for GpuChoice {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.trim().to_ascii_lowercase().as_str() {
            "none" => Ok(Self::None),
            "auto" => Ok(Self::Nearest),
            text => text
                .parse()
                .ok()
                .map(Self::Index)
                .or_else(|| bus_id(text).map(Self::BusId))
                .ok_or("expected a GPU's number, a bus id such as 0000:1b:00.0, auto or none"),
        }
    }
}

/// lspci leaves the domain out, and nvidia-smi gives it eight digits.
fn bus_id(text: &str) -> Option<String> {
    let (rest, function) = text.split_once('.')?;
    let (rest, device) = rest.rsplit_once(':')?;
    let (domain, bus) = rest.split_once(':').unwrap_or(("0", rest));
    let field = |text, most| u32::from_str_radix(text, 16).ok().filter(|&value| value <= most);
    let (domain, bus) = (field(domain, u32::MAX)?, field(bus, 0xff)?);
    Some(format!("{domain:04x}:{bus:02x}:{:02x}.{}", field(device, 0x1f)?, field(function, 7)?))
}

pub(crate) struct Chosen {
    pub(crate) gpu: &'static Gpu,
    pub(crate) distance: Option<Distance>,
    /// Why the figures may not be those of the port's own GPU.
    pub(crate) warning: Option<String>,
}

/// The GPU for `port`. `choice` is not [`GpuChoice::None`].
pub(crate) fn choose(port: &Port, choice: &GpuChoice, only: Option<Vendor>) -> Result<Chosen> {
    let by_name = |mut failure: Failure| {
        failure.cause.insert_str(0, &format!("--gpu {choice}: "));
        failure
    };
    let gpus = list(only).map_err(why_none).map_err(by_name)?;
    let survey = Survey::new(port, gpus);
    let at = match choice {
        GpuChoice::Index(index) => gpus.iter().position(|gpu| gpu.index == *index),
        GpuChoice::BusId(bus_id) => gpus.iter().position(|gpu| gpu.bus_id == *bus_id),
        GpuChoice::Nearest | GpuChoice::None => Some(survey.best),
    };
    let at = at.ok_or_else(|| by_name(no_such_gpu(gpus)))?;
    let (gpu, distance) = (&gpus[at], survey.distances[at]);
    let (best, least, ties) = (&gpus[survey.best], survey.distances[survey.best], &survey.nearest);
    let is_guess = ties.len() > 1 && least.is_none_or(|least| least > Distance::Switches);
    let warning = match (distance, least) {
        (Some(distance), Some(least)) if distance > least => Some(format!(
            "{gpu} is {distance} from {port}, which may halve the bandwidth; \
             the nearest is {best}, at {least}"
        )),
        _ if is_guess && *choice == GpuChoice::Nearest => Some(format!(
            "{gpu} is a guess: {} GPUs seem equally near to {port}, and none on its switch; \
             in a virtual machine, set NCCL_TOPO_FILE",
            ties.len()
        )),
        _ => None,
    };
    Ok(Chosen { gpu, distance, warning })
}

fn no_such_gpu(gpus: &[Gpu]) -> Failure {
    let mut failure = Failure::could_not_start("there is no such GPU");
    for variable in ["CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"] {
        if let Ok(value) = std::env::var(variable) {
            failure = failure.evidence(format!("{variable}={value} hides and renumbers GPUs"));
        }
    }
    failure.remedy(format!("use auto, or one of {}", join(gpus, ", ")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bus_id_may_be_spelled_as_any_tool_prints_it() {
        for text in ["0000:1b:00.0", "1B:00.0", "00000000:1B:00.0", " 0:1b:0.0 "] {
            assert_eq!(text.parse(), Ok(GpuChoice::BusId("0000:1b:00.0".into())), "{text}");
        }
        for text in ["", "-1", "1b:00", "0:1b:20.0", "0:100:00.0", "0:0:1b:00.0", "../x:0.0", "0,1"]
        {
            assert!(text.parse::<GpuChoice>().is_err(), "{text}");
        }
    }
}
