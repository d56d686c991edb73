//! The remarks that name bad ports, as in `from n3 sim0:1: 10`. The judgement alone decides which
//! ports have one. Each has a line, except that a host whose ports are all bad alike has just one.

use common::blame::{Flow, Health, Judgement, Obstacle};
use common::text::printable;

use super::cells::shade;
use super::map::FAILED;
use super::mesh::{Figure, Mesh};
use crate::axis::number;

/// How a port is bad in one direction.
#[derive(Clone)]
struct Trouble {
    shade: u8,
    text: String,
}

impl Trouble {
    fn failed() -> Self {
        Self { shade: FAILED, text: "failed".into() }
    }
}

/// A port's trouble with the flows from it, and with those to it.
type Troubles = [Option<Trouble>; 2];

/// Each host's lines, in the order of the mesh's hosts.
pub(super) fn remarks(mesh: &Mesh, figure: &Figure, judgement: &Judgement) -> Vec<Vec<String>> {
    let mut by_host = vec![Vec::new(); mesh.hosts.len()];
    for (port, troubles) in troubles_by_port(mesh, figure, judgement).into_iter().enumerate() {
        let (_, device) = &mesh.samples.ports()[port];
        by_host[mesh.host_of_port[port]].push((device.as_str(), troubles));
    }
    mesh.hosts.iter().zip(by_host).map(|(host, ports)| lines(host, ports)).collect()
}

fn troubles_by_port(mesh: &Mesh, figure: &Figure, judgement: &Judgement) -> Vec<Troubles> {
    let mut troubles = vec![[None, None]; mesh.host_of_port.len()];
    for &(port, obstacle, _) in &judgement.obstacles {
        let lost_host = (obstacle == Obstacle::Host).then(|| mesh.host_of_port[port as usize]);
        for (other, &host) in mesh.host_of_port.iter().enumerate() {
            if other == port as usize || Some(host) == lost_host {
                troubles[other] = [Some(Trouble::failed()), Some(Trouble::failed())];
            }
        }
    }
    for suspect in judgement.suspects.iter().filter(|suspect| suspect.peer.is_none()) {
        let [from, to] = suspect.flows.each_ref().map(|it| typical(it, mesh, figure, judgement));
        let to = if mesh.both_ways { from.clone() } else { to };
        troubles[suspect.port as usize] = [from, to];
    }
    troubles
}

/// The trouble of the middle one of a port's bad flows, if it has any.
fn typical(flows: &[Flow], mesh: &Mesh, figure: &Figure, judgement: &Judgement) -> Option<Trouble> {
    let mut flows = flows.to_vec();
    flows.sort_by(|a, b| b.health.cmp(&a.health).then(figure.comparison().rank(a.value, b.value)));
    let flow = flows.get(flows.len() / 2)?;
    if flow.health >= Health::Failed {
        return Some(Trouble::failed());
    }
    let mut text = number(flow.value.into());
    // The cells show only the largest size, where this port may be sound.
    if let Some(bytes) = mesh.samples.sizes()[usize::from(flow.size)] {
        if Some(flow.size) != judgement.largest_size {
            text += &format!(" at {bytes} bytes");
        }
    }
    Some(Trouble { shade: shade(figure, flow.value, judgement.median(flow)), text })
}

fn lines(host: &str, mut ports: Vec<(&str, Troubles)>) -> Vec<String> {
    ports.sort_by_key(|(device, _)| *device);
    let shades = |troubles: &Troubles| troubles.each_ref().map(|it| Some(it.as_ref()?.shade));
    if ports.len() > 1 && ports.iter().all(|(_, troubles)| shades(troubles) == shades(&ports[0].1))
    {
        ports.truncate(1);
        ports[0].0 = "";
    }
    let mut lines = Vec::new();
    for (device, troubles) in ports {
        let name = printable(format!("{host} {device}").trim());
        let mut parts = Vec::new();
        for (word, trouble) in ["from", "to"].into_iter().zip(troubles) {
            if let Some(trouble) = trouble {
                parts.push(format!("{word} {name}: {}", trouble.text));
            }
        }
        if !parts.is_empty() {
            lines.push(parts.join("; "));
        }
    }
    lines
}
