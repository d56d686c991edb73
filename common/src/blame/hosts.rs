//! Obstacles, and hosts whose ports are all bad.
//!
//! An obstacle comes before all else: a port that is known to be unusable explains all its flows,
//! so they count against no one.

use super::comparison::Comparison;
use super::flows::Flow;
use super::samples::{Obstacle, Samples};
use super::suspect::{Kind, Suspect, typical};

/// The obstacles, and for each port whether one of them covers it.
pub(super) fn obstacles(samples: &Samples) -> (Vec<Suspect>, Vec<bool>) {
    let (mut suspects, mut obstructed) = (Vec::new(), vec![false; samples.ports.len()]);
    for ports in &samples.ports_of_host {
        let mut found = Vec::new();
        for &port in ports {
            if let Some((obstacle, why)) = samples.ports[port as usize].obstacle.clone() {
                let suspect = Suspect::at(samples, port, None);
                found.push(Suspect { obstacle: Some(obstacle), reason: why, ..suspect });
            }
        }
        let lost = found.iter().position(|suspect| suspect.obstacle == Some(Obstacle::Host));
        if let Some(at) = lost.or((found.len() > 1 && found.len() == ports.len()).then_some(0)) {
            found = vec![widened(&found[at], ports)];
        }
        for &port in found.iter().flat_map(|suspect| &suspect.ports) {
            obstructed[port as usize] = true;
        }
        suspects.append(&mut found);
    }
    (suspects, obstructed)
}

/// The suspicion of a port, made that of its host.
fn widened(port: &Suspect, ports: &[u32]) -> Suspect {
    let mut host = Suspect { kind: Kind::Host, ports: ports.to_vec(), ..port.clone() };
    host.names[1].clear();
    host
}

/// Makes one suspect of each host that is bad in the same direction on all of the ports that are
/// `in_play`. A port that is worse than its host stays a suspect too.
pub(super) fn join(
    mut ports: Vec<Suspect>,
    in_play: &[bool],
    samples: &Samples,
    comparison: Comparison,
) -> Vec<Suspect> {
    let mut hosts = Vec::new();
    for (host, all) in samples.ports_of_host.iter().enumerate() {
        let own: Vec<_> = ports.iter().filter(|port| port.sides[0] == [host]).collect();
        if own.len() < 2 || own.len() < all.iter().filter(|&&port| in_play[port as usize]).count() {
            continue;
        }
        let shared = [0, 1].map(|way| {
            let flows: Option<Vec<Flow>> = own.iter().map(|port| port.typical[way]).collect();
            flows.unwrap_or_default()
        });
        let Some(quoted) = typical(&shared.concat(), samples, comparison) else { continue };
        let usual = shared.each_ref().map(|flows| typical(flows, samples, comparison));
        let stands_out = |port: &Suspect| {
            port.typical.iter().zip(&usual).any(|pair| match pair {
                (Some(own), Some(usual)) => own.is_beyond(usual, comparison),
                (own, _) => own.is_some(),
            })
        };
        let mut whole = Suspect { bad_flows: 0, judged_on: 0, ..widened(own[0], all) };
        whole.to_confirm.clear();
        for port in &own {
            whole.bad_flows += port.bad_flows;
            whole.judged_on += port.judged_on;
            whole.to_confirm.extend(&port.to_confirm);
        }
        (whole.typical, whole.quoted) = (usual, Some(quoted));
        whole.reason = samples.detail(quoted.ports, quoted.health);
        hosts.push(whole);
        ports.retain(|port| port.sides[0] != [host] || stands_out(port));
    }
    hosts.append(&mut ports);
    hosts
}
