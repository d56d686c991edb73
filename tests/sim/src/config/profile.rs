//! Reads a profile: the short description of a host that README.md defines.

use std::net::{IpAddr, Ipv6Addr};

use super::gpu::Gpu;
use super::host::{self, Device, Host};
use super::keys::{set_device, set_port};
use super::leaf;
use super::port::{GID_TABLE_LENGTH, Gid, GidType, MAX_PORTS, PODS, Port};
use super::values::{Outcome, below, file_name, known, number, one_of, pairs, rate, yes_or_no};

macro_rules! ready {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("../../profiles/", $name)))),*] };
}
const READY: [(&str, &str); 19] = ready![
    "roce",
    "infiniband",
    "gpu-node",
    "multi-port",
    "tiny",
    "sink",
    "iwarp",
    "no-ipoib",
    "fdr",
    "smi",
    "bond",
    "vlan",
    "vf",
    "pod",
    "busy-pod",
    "gpus",
    "azure-ndv4",
    "azure-ndv5",
    "aws-p4d"
];

/// Describes host `number` from a ready profile's name, a file's name or the text itself.
pub(super) fn load(profile: &str, number: u32) -> Outcome<Host> {
    let is_file = std::path::Path::new(profile).is_file()
        || profile.contains('/') && !profile.contains([';', '\n', '=']);
    let text = if is_file && ready(profile).is_none() {
        std::fs::read_to_string(profile).map_err(|why| format!("cannot read {profile}: {why}"))?
    } else {
        profile.into()
    };
    let mut host = Host::new(number);
    read(&mut host, text.trim_start_matches('\u{feff}'))?;
    if host.devices.is_empty() {
        return Err("the profile has no device".into());
    }
    host.devices.iter_mut().try_for_each(finish)?;
    Ok(host)
}

fn ready(name: &str) -> Option<&'static str> {
    READY.iter().find(|(known, _)| *known == name).map(|(_, text)| *text)
}

fn read(host: &mut Host, text: &str) -> Outcome {
    let lines = text.lines().map(|line| line.split('#').next().unwrap_or_default());
    for text in lines.flat_map(|line| line.split(';')) {
        let words: Vec<_> = text.split_whitespace().collect();
        statement(host, &words).map_err(|why| format!("in '{}': {why}", words.join(" ")))?;
    }
    Ok(())
}

fn statement(host: &mut Host, words: &[&str]) -> Outcome {
    match *words {
        [] => Ok(()),
        ["device", name, ref settings @ ..] => add_device(host, name, settings),
        ["port", ref settings @ ..] => add_port(host, settings),
        ["gid", index, kind, address, ref rest @ ..] => add_gid(host, [index, kind, address], rest),
        ["gpu", path, ref settings @ ..] => Gpu::new(path, settings).map(|gpu| host.gpus.push(gpu)),
        ["set", ref settings @ ..] => set(host, settings),
        ["pair", one, other, limit] => add_pair(host, one, other, limit),
        ["leaf", ref settings @ ..] => leaf::add(&mut host.leaves, settings),
        ["device"] => Err("expected device NAME [KEY=VALUE...]".into()),
        ["gpu"] => Err("expected gpu PATH [KEY=VALUE...]".into()),
        ["gid", ..] => Err("expected gid INDEX v1|v2 ADDRESS".into()),
        ["pair", ..] => Err("expected pair HOST HOST rate=GBPS".into()),
        [name, ref settings @ ..] => {
            let names = READY.map(|(name, _)| name).join(", ");
            let text = ready(name).ok_or_else(|| {
                format!("'{name}' is not a ready profile ({names}), a file or a statement")
            })?;
            read(host, text)?;
            set(host, settings)
        }
    }
}

fn add_device(host: &mut Host, name: &str, settings: &[&str]) -> Outcome {
    if host.devices.iter().any(|device| device.name == name) {
        return Err(format!("there is already a device {name}"));
    }
    let mut device = Device::new(&file_name(name)?);
    for (key, value) in pairs(settings)? {
        known(key, set_device(&mut device, key, value)?)?;
    }
    host.devices.push(device);
    Ok(())
}

fn add_port(host: &mut Host, settings: &[&str]) -> Outcome {
    let ordinal = host.ports().count() as u32;
    if ordinal == MAX_PORTS {
        return Err(format!("a host has at most {MAX_PORTS} ports"));
    }
    let device = host.devices.last_mut().ok_or("a port needs a device before it")?;
    let mut port = Port::new((host.number - 1) * MAX_PORTS + ordinal, device.ports.len() as u8 + 1);
    for (key, value) in pairs(settings)? {
        known(key, set_port(&mut port, key, value)?)?;
    }
    device.ports.push(port);
    Ok(())
}

fn add_gid(host: &mut Host, [index, kind, address]: [&str; 3], settings: &[&str]) -> Outcome {
    let port = host.devices.last_mut().and_then(|device| device.ports.last_mut());
    let port = port.ok_or("a GID needs a port before it")?;
    let kind = one_of(kind, &[("v1", GidType::RoceV1), ("v2", GidType::RoceV2)])?;
    let mut gid = Gid::new(below(index, GID_TABLE_LENGTH)?, kind, Ipv6Addr::UNSPECIFIED);
    let (mut net, mut pod) = (0, 0);
    for (key, value) in pairs(settings)? {
        match key {
            "net" => net = below(value, 8)?,
            "pod" => pod = below(value, PODS)?,
            "netdev" => gid.netdev = Some(file_name(value)?),
            "netdev_mtu" => gid.netdev_mtu = Some(number(value)?),
            "dead" => gid.dead = yes_or_no(value)?,
            "foreign" => gid.foreign = yes_or_no(value)?,
            _ => known(key, false)?,
        }
    }
    gid.address = gid_address(port, address, net, pod)?;
    port.gids.retain(|other| other.index != gid.index);
    port.gids.push(gid);
    Ok(())
}

fn gid_address(port: &Port, text: &str, net: u32, pod: u32) -> Outcome<Ipv6Addr> {
    match (text, text.parse()) {
        ("link-local", _) => Ok(port.link_local(pod)),
        ("ipv4", _) => Ok(port.ipv4(net, pod)),
        ("ipv6", _) => Ok(port.ipv6(net, pod)),
        (_, Ok(IpAddr::V4(address))) => Ok(address.to_ipv6_mapped()),
        (_, Ok(IpAddr::V6(address))) => Ok(address),
        _ => Err(format!("'{text}' is not link-local, ipv4, ipv6 or an address")),
    }
}

/// Changes the devices and ports so far. What is meant for another host is checked all the same.
fn set(host: &mut Host, settings: &[&str]) -> Outcome {
    let (filters, settings): (Vec<_>, Vec<_>) =
        pairs(settings)?.into_iter().partition(|(key, _)| matches!(*key, "host" | "device"));
    let filter = |name| filters.iter().find(|(key, _)| *key == name).map(|(_, value)| *value);
    let only = filter("device");
    let mut devices = host.devices.clone();
    let mut found = false;
    for device in &mut devices {
        for index in 0..device.ports.len() {
            let with_port = format!("{}:{}", device.name, index + 1);
            if only.is_none_or(|only| only == device.name || only == with_port) {
                found = true;
                for &(key, value) in &settings {
                    let on_port = set_port(&mut device.ports[index], key, value)?;
                    known(key, on_port || set_device(device, key, value)?)?;
                }
            }
        }
    }
    if !found {
        return Err(format!("no {} comes before this", only.unwrap_or("port")));
    }
    if filter("host").map(host::parse_number).transpose()?.is_none_or(|n| n == host.number) {
        host.devices = devices;
    }
    Ok(())
}

fn add_pair(host: &mut Host, one: &str, other: &str, limit: &str) -> Outcome {
    let (one, other) = (host::parse_number(one)?, host::parse_number(other)?);
    let limit = rate(limit.strip_prefix("rate=").ok_or("expected rate=GBPS")?)?;
    for (from, to) in [(one, other), (other, one)] {
        if from == host.number {
            host.slow_peers.push((to, limit));
        }
    }
    Ok(())
}

/// Fills in what follows from the rest.
fn finish(device: &mut Device) -> Outcome {
    if device.ports.is_empty() {
        return Err(format!("device {} has no port", device.name));
    }
    if device.ports.iter().any(|port| port.iwarp) {
        if device.ports.len() > 1 {
            return Err(format!("iWARP device {} has more than one port", device.name));
        }
        (device.atomics, device.max_mcast_grp) = (false, 0);
    }
    for port in &mut device.ports {
        if port.members_down > port.members.len() {
            return Err(format!("device {} has fewer members than are down", device.name));
        }
        port.finish();
    }
    Ok(())
}

#[test]
fn hosts_differ_and_settings_reach_only_theirs() {
    let profile = "\u{feff}gpu-node # eight rails\r\nset host=3 device=sim2:1 send_rate=0.5";
    let hosts: Vec<_> = (1..=64).map(|number| load(profile, number).unwrap()).collect();
    let ports = || hosts.iter().flat_map(Host::ports);
    let addresses: std::collections::BTreeSet<_> =
        ports().map(|port| port.gids[3].address).collect();
    assert_eq!(addresses.len(), 64 * 9);
    let slow: Vec<_> = ports().filter(|port| port.send_rate > 0).map(|port| port.id).collect();
    assert_eq!(slow, [2 * MAX_PORTS + 2]);
}

#[test]
fn a_bad_profile_is_named() {
    let cases = [
        ("rocee", "'rocee' is not a ready profile (roce, "),
        ("./missing", "cannot read ./missing"),
        ("roce speed=7", "'7' is not one of 2.5, 10"),
        ("roce delay=5", "the unit '' is not one of ns"),
        ("roce rate=-1", "-1 is out of range"),
        ("roce; set host=9 colour=red", "'colour' is not a key"),
        ("roce; set device=sim7 rate=1", "no sim7 comes before"),
        ("roce; gid 32 v2 ipv4", "32 is not below 32"),
        ("roce; gpu 1b:00.0", "is not a PCI path"),
        ("port", "a port needs a device"),
        ("device ../x; port", "'../x' cannot be a name"),
        ("bond members_down=3", "fewer members than are down"),
        ("multi-port link=iwarp", "has more than one port"),
        ("roce; leaf 1-4", "expected leaf HOSTS uplinks=GBPS"),
        ("roce; leaf 1-4 uplinks=1; leaf 4,5 uplinks=1", "host 4 is already on a leaf"),
        ("device x", "device x has no port"),
    ];
    for (profile, cause) in cases {
        let error = load(profile, 1).err().unwrap();
        assert!(error.contains(cause), "{error}");
    }
}
