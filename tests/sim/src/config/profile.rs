//! Reads a profile: the short description of a host that README.md defines.

use std::net::{IpAddr, Ipv6Addr};
use std::num::NonZeroU32;
use std::str::FromStr;

use rdma_sys::ibv_port_state::{IBV_PORT_ACTIVE, IBV_PORT_DOWN, IBV_PORT_INIT};

use super::host::{
    self, Device, GID_TABLE_LENGTH, Gid, GidType, Host, MAX_PORTS, Port, Rate, SPEEDS,
};
use crate::os::Nanos;

macro_rules! ready {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("../../profiles/", $name)))),*] };
}
const READY: [(&str, &str); 6] =
    ready!["roce", "infiniband", "gpu-node", "multi-port", "tiny", "sink"];

type Outcome<T = ()> = Result<T, String>;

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
        ["set", ref settings @ ..] => set(host, settings),
        ["pair", one, other, limit] => add_pair(host, one, other, limit),
        ["device"] => Err("expected device NAME [KEY=VALUE...]".into()),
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
    let (mut net, mut netdev, mut dead) = (0, None, false);
    for (key, value) in pairs(settings)? {
        match key {
            "net" => net = below(value, 8)?,
            "netdev" => netdev = Some(file_name(value)?),
            "dead" => dead = yes_or_no(value)?,
            _ => known(key, false)?,
        }
    }
    let index = below(index, GID_TABLE_LENGTH)?;
    let kind = one_of(kind, &[("v1", GidType::RoceV1), ("v2", GidType::RoceV2)])?;
    let address = gid_address(port, address, net)?;
    port.gids.retain(|gid| gid.index != index);
    port.gids.push(Gid { index, kind, address, netdev, dead });
    Ok(())
}

fn gid_address(port: &Port, text: &str, net: u32) -> Outcome<Ipv6Addr> {
    match (text, text.parse()) {
        ("link-local", _) => Ok(port.link_local()),
        ("ipv4", _) => Ok(port.ipv4(net)),
        ("ipv6", _) => Ok(port.ipv6(net)),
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

/// Says whether `key` is one of a device's.
fn set_device(device: &mut Device, key: &str, value: &str) -> Outcome<bool> {
    let limit = || below(value, 1 << 24);
    match key {
        "firmware" => device.firmware = file_name(value)?,
        "numa" => device.numa = number(value)?,
        "cpus" => device.cpus = Some(value.into()),
        "pcie" => device.pcie = pcie(value)?,
        "pcie_max" => device.pcie_max = Some(pcie(value)?),
        "max_qp" => device.max_qp = limit()?,
        "max_qp_wr" => device.max_qp_wr = limit()?,
        "max_sge" => device.max_sge = limit()?,
        "max_cqe" => device.max_cqe = limit()?,
        "max_inline" => device.max_inline = limit()?,
        "max_rd_atom" => device.max_rd_atom = below(value, 256)?,
        "max_srq" => device.max_srq = limit()?,
        "max_mcast_grp" => device.max_mcast_grp = limit()?,
        "max_msg" => device.max_msg = below(value, (1 << 31) + 1)?,
        "max_mr_size" => device.max_mr_size = number(value)?,
        "doorbell_pages" => device.doorbell_pages = number::<NonZeroU32>(value)?.get(),
        "atomics" => device.atomics = yes_or_no(value)?,
        "extended" => device.extended = yes_or_no(value)?,
        "rounding" => device.rounding = yes_or_no(value)?,
        "sink" => device.sink = yes_or_no(value)?,
        _ => return Ok(false),
    }
    Ok(true)
}

/// Says whether `key` is one of a port's.
fn set_port(port: &mut Port, key: &str, value: &str) -> Outcome<bool> {
    let states = [("active", IBV_PORT_ACTIVE), ("init", IBV_PORT_INIT), ("down", IBV_PORT_DOWN)];
    let mtus = [("256", 256), ("512", 512), ("1024", 1024), ("2048", 2048), ("4096", 4096)];
    let speeds = SPEEDS.map(|(name, width, speed)| (name, (width, speed)));
    match key {
        "link" => port.ethernet = one_of(value, &[("roce", true), ("infiniband", false)])?,
        "state" => port.state = one_of(value, &states)?,
        "speed" => (port.width_code, port.speed_code) = one_of(value, &speeds)?,
        "mtu" => port.mtu = one_of(value, &mtus)?,
        "netdev" => port.netdev = Some(file_name(value)?),
        "netdev_mtu" => port.netdev_mtu = Some(number(value)?),
        "rate" => (port.send_rate, port.receive_rate) = (rate(value)?, rate(value)?),
        "send_rate" => port.send_rate = rate(value)?,
        "receive_rate" => port.receive_rate = rate(value)?,
        "delay" => port.delay = time(value)?,
        _ => return Ok(false),
    }
    Ok(true)
}

/// Fills in what follows from the rest.
fn finish(device: &mut Device) -> Outcome {
    if device.ports.is_empty() {
        return Err(format!("device {} has no port", device.name));
    }
    for port in &mut device.ports {
        if port.ethernet {
            let netdev = port.netdev.get_or_insert(format!("simeth{}", port.id % MAX_PORTS));
            for gid in &mut port.gids {
                gid.netdev.get_or_insert_with(|| netdev.clone());
            }
            port.gids.sort_by_key(|gid| gid.index);
        } else {
            let (kind, address) = (GidType::InfiniBand, port.link_local());
            port.gids = vec![Gid { index: 0, kind, address, netdev: None, dead: false }];
        }
    }
    Ok(())
}

fn pairs<'a>(words: &[&'a str]) -> Outcome<Vec<(&'a str, &'a str)>> {
    let split = |word: &&'a str| word.split_once('=').ok_or(format!("'{word}' is not KEY=VALUE"));
    words.iter().map(split).collect()
}

fn known(key: &str, is_known: bool) -> Outcome {
    if is_known { Ok(()) } else { Err(format!("'{key}' is not a key of this statement")) }
}

fn one_of<T: Copy>(text: &str, choices: &[(&str, T)]) -> Outcome<T> {
    choices.iter().find(|(name, _)| *name == text).map(|(_, value)| *value).ok_or_else(|| {
        let names: Vec<_> = choices.iter().map(|(name, _)| *name).collect();
        format!("'{text}' is not one of {}", names.join(", "))
    })
}

fn yes_or_no(text: &str) -> Outcome<bool> {
    one_of(text, &[("yes", true), ("no", false)])
}

pub(super) fn number<T: FromStr>(text: &str) -> Outcome<T> {
    text.parse().map_err(|_| format!("'{text}' is not a number that fits here"))
}

fn below(text: &str, limit: u32) -> Outcome<u32> {
    Some(number(text)?).filter(|value| *value < limit).ok_or(format!("{text} is not below {limit}"))
}

/// A decimal that is not negative, in units of `1 / scale`.
pub(super) fn scaled(text: &str, scale: f64) -> Outcome<u64> {
    let value = number::<f64>(text)? * scale;
    if value == 0.0 || (1.0..1e15).contains(&value) {
        Ok(value.round() as u64)
    } else {
        Err(format!("{text} is out of range"))
    }
}

fn rate(text: &str) -> Outcome<Rate> {
    scaled(text, 1e9)
}

fn time(text: &str) -> Outcome<Nanos> {
    let (digits, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let scale = one_of(unit, &[("ns", 1.0), ("us", 1e3), ("ms", 1e6), ("s", 1e9)]);
    scaled(digits, scale.map_err(|why| format!("the unit {why}"))?)
}

fn pcie(text: &str) -> Outcome<(u32, u32)> {
    let (speed, lanes) = text.split_once('x').ok_or("expected GT/s and lanes, as in 16x8")?;
    Ok((scaled(speed, 10.0)? as u32, number(lanes)?))
}

fn file_name(text: &str) -> Outcome<String> {
    if (1..64).contains(&text.len()) && !text.contains(['/', '=', '\0']) && !text.starts_with('.') {
        Ok(text.into())
    } else {
        Err(format!("'{text}' cannot be a name"))
    }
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
        ("port", "a port needs a device"),
        ("device ../x; port", "'../x' cannot be a name"),
        ("device x", "device x has no port"),
    ];
    for (profile, cause) in cases {
        let error = load(profile, 1).err().unwrap();
        assert!(error.contains(cause), "{error}");
    }
}
