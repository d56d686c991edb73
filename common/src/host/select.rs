//! Finding the ports that a user named: `mlx5_0`, `mlx5_0:1` or a netdev.

use super::{Port, diagnose};
use crate::text::join;
use crate::verbs::{self, Listed, PortState};
use crate::{Failure, Result};

/// The ports that `names` select, or every port if there are none, whatever their state.
pub fn all_ports(names: &[String]) -> Result<Vec<Port>> {
    let devices = verbs::list().map_err(|error| diagnose::no_devices(Some(error)))?;
    if devices.is_empty() {
        return Err(diagnose::no_devices(None));
    }
    if names.is_empty() {
        return ports_of_every(&devices);
    }
    let mut ports: Vec<Port> = Vec::new();
    for name in names {
        for port in named(&devices, name)? {
            if !ports.iter().any(|known| known.to_string() == port.to_string()) {
                ports.push(port);
            }
        }
    }
    Ok(ports)
}

/// The active ports that `names` select. A name with none is an error, as is having none at all.
pub(crate) fn active_ports(names: &[String]) -> Result<Vec<Port>> {
    if names.len() > 1 {
        names.chunks(1).try_for_each(|name| active_ports(name).map(drop))?;
    }
    keep_active(all_ports(names)?)
}

pub(crate) fn keep_active(mut ports: Vec<Port>) -> Result<Vec<Port>> {
    let is_active = |port: &Port| port.attributes.state == PortState::Active;
    if !ports.iter().any(is_active) {
        return Err(diagnose::inactive(&ports));
    }
    ports.retain(is_active);
    Ok(ports)
}

fn ports_of(listed: &Listed) -> Result<Vec<Port>> {
    let device = listed.open().map_err(|error| diagnose::cannot_open(listed, error))?;
    let failed = |error| Failure::from(error).during(format_args!("querying {}", device.name));
    Port::all_of(&device).map_err(failed)
}

/// A container is often given only some of the devices that it can see, so one that will not open
/// is an error only if none will.
fn ports_of_every(devices: &[Listed]) -> Result<Vec<Port>> {
    let (mut ports, mut failures) = (Vec::new(), Vec::new());
    for device in devices {
        match ports_of(device) {
            Ok(found) => ports.extend(found),
            Err(failure) => failures.push(failure),
        }
    }
    if ports.is_empty() && !failures.is_empty() {
        return Err(failures.swap_remove(0));
    }
    for failure in failures {
        crate::text::warn(format_args!("leaving a device out: {}", failure.headline()));
    }
    Ok(ports)
}

fn named(devices: &[Listed], name: &str) -> Result<Vec<Port>> {
    let (device_name, number) = name.split_once(':').map_or((name, None), |(d, n)| (d, Some(n)));
    if let Some(device) = devices.iter().find(|device| device.name() == device_name) {
        let mut ports = ports_of(device)?;
        let all = join(&ports, ", ");
        ports.retain(|port| number.is_none_or(|number| number.parse() == Ok(port.number)));
        if ports.is_empty() {
            let cause = format!("there is no port {name}");
            return Err(Failure::could_not_start(cause).remedy(format!("use one of {all}")));
        }
        return Ok(ports);
    }
    let all = ports_of_every(devices)?;
    let ports: Vec<_> = all.iter().filter_map(|port| on_netdev(port, name)).collect();
    if ports.is_empty() { Err(diagnose::unknown_device(device_name, &all)) } else { Ok(ports) }
}

/// The port with only the GIDs of `netdev`, if that is one of its interfaces.
fn on_netdev(port: &Port, netdev: &str) -> Option<Port> {
    let mut narrowed = port.clone();
    narrowed.gids.retain(|gid| gid.netdev.as_deref() == Some(netdev));
    if !narrowed.gids.is_empty() {
        return Some(narrowed);
    }
    (port.netdev().as_deref() == Some(netdev)).then(|| port.clone())
}
