//! Which port of each host is on which rail, when the user has named none.
//!
//! A host cannot choose alone: one whose rail is down would quietly offer another port. So the
//! rails come from all the hosts' lists together, and a host is asked for them by name. Only a host
//! that has as many fast ports under other names is matched by their order.

/// One of a host's ports, as its agent lists it.
#[derive(Clone, Debug)]
pub(crate) struct Listed {
    pub(crate) name: String,
    /// `None` unless it is active. An unknown speed is 0.
    pub(crate) gbps: Option<f64>,
}

pub(crate) struct Rails {
    /// The ports' usual names, in their usual order.
    pub(crate) names: Vec<String>,
    /// The speed that most hosts' fastest ports have.
    gbps: f64,
}

fn top_speed(ports: &[Listed]) -> Option<f64> {
    ports.iter().filter_map(|port| port.gbps).reduce(f64::max)
}

/// The names of a host's fastest active ports.
fn fastest(ports: &[Listed]) -> Vec<&str> {
    let top = top_speed(ports);
    ports
        .iter()
        .filter(|port| port.gbps.is_some() && port.gbps == top)
        .map(|port| &*port.name)
        .collect()
}

fn find<'a>(ports: &'a [Listed], name: &str) -> Option<&'a Listed> {
    ports.iter().find(|port| port.name == name)
}

/// How one name of a port is used among the hosts.
#[derive(Default)]
struct Use<'a> {
    name: &'a str,
    present: usize,
    active: usize,
    /// On how many it is one of the fastest.
    fastest: usize,
    reaches_speed: bool,
}

fn uses<'a>(hosts: &[&'a [Listed]], gbps: f64) -> Vec<Use<'a>> {
    let mut uses: Vec<Use> = Vec::new();
    for ports in hosts {
        let top = top_speed(ports);
        for port in *ports {
            let at = uses.iter().position(|it| it.name == port.name).unwrap_or(uses.len());
            if at == uses.len() {
                uses.push(Use { name: &port.name, ..Use::default() });
            }
            uses[at].present += 1;
            if let Some(speed) = port.gbps {
                uses[at].active += 1;
                uses[at].fastest += usize::from(port.gbps == top);
                uses[at].reaches_speed |= speed >= gbps;
            }
        }
    }
    uses
}

impl Rails {
    pub(crate) fn of(hosts: &[&[Listed]]) -> Self {
        // A host whose fast ports are down has not thereby become a slower kind of host.
        let is_cut_short = |ports: &[Listed]| {
            let is_down = |name: &str| find(ports, name).is_some_and(|port| port.gbps.is_none());
            let faster = hosts.iter().find(|other| top_speed(other) > top_speed(ports));
            faster.is_some_and(|other| fastest(other).into_iter().all(is_down))
        };
        let whole = hosts.iter().filter(|ports| !is_cut_short(ports));
        let tops: Vec<_> = whole.filter_map(|ports| top_speed(ports)).collect();
        let count = |speed: f64| tops.iter().filter(|&&top| top == speed).count();
        let gbps =
            tops.iter().copied().max_by(|&a, &b| count(a).cmp(&count(b)).then(a.total_cmp(&b)));
        let gbps = gbps.unwrap_or(0.0);
        let mut uses = uses(hosts, gbps);
        uses.retain(|it| it.reaches_speed && 2 * it.fastest >= it.active);
        // Among several hosts, a port that only one of them has is no rail.
        if hosts.len() > 2 && uses.iter().any(|it| it.present > 1) {
            uses.retain(|it| it.present > 1);
        }
        let weight =
            |port: &Listed| uses.iter().find(|it| it.name == port.name).map(|it| it.fastest);
        let score = |ports: &&&[Listed]| {
            (
                ports.iter().filter_map(weight).count(),
                ports.iter().filter_map(weight).sum::<usize>(),
            )
        };
        let usual = hosts.iter().rev().max_by_key(score).copied().unwrap_or_default();
        let mut rails: Vec<_> = usual.iter().filter(|port| weight(port).is_some()).collect();
        // Hosts with one cable each share one rail, whichever of their ports it is in.
        if hosts.iter().all(|ports| fastest(ports).len() <= 1) {
            rails = rails.into_iter().rev().max_by_key(|port| weight(port)).into_iter().collect();
        }
        Self { names: rails.into_iter().map(|port| port.name.clone()).collect(), gbps }
    }

    /// What to ask a host for, for each rail. It may lack such a port, and will then say so.
    pub(crate) fn on(&self, ports: &[Listed]) -> Vec<String> {
        let (own, top) = (fastest(ports), top_speed(ports).unwrap_or(0.0));
        let has_own_names = self.names.iter().any(|name| !own.contains(&name.as_str()));
        let has_one_down =
            self.names.iter().any(|name| find(ports, name).is_some_and(|it| it.gbps.is_none()));
        let is_one_cable = self.names.len() == 1 && top >= self.gbps;
        // What is left of a host that has lost its fast ports is its management port.
        let is_plausible = top >= self.gbps || own.len() > 1 || ports.len() == 1;
        if has_own_names
            && own.len() == self.names.len()
            && is_plausible
            && (!has_one_down || is_one_cable)
        {
            return own.into_iter().map(String::from).collect();
        }
        let mut spares = own
            .into_iter()
            .filter(|name| top >= self.gbps && !self.names.iter().any(|it| it == name));
        let or_spare = |name: &String| match find(ports, name) {
            Some(_) => name.clone(),
            None => spares.next().unwrap_or(name).into(),
        };
        self.names.iter().map(or_spare).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each host is words such as `a=400`, or `a` for a port that is down.
    fn chosen(hosts: &[&str]) -> Vec<String> {
        let port = |word: &str| {
            let (name, gbps) = word.split_once('=').unwrap_or((word, ""));
            Listed { name: name.into(), gbps: gbps.parse().ok() }
        };
        let hosts: Vec<Vec<_>> = hosts.iter().map(|it| it.split(' ').map(port).collect()).collect();
        let rails = Rails::of(&hosts.iter().map(Vec::as_slice).collect::<Vec<_>>());
        hosts.iter().map(|ports| rails.on(ports).join(" ")).collect()
    }

    #[test]
    fn a_host_is_asked_for_the_others_rails_unless_it_only_names_them_otherwise() {
        let usual = "m=25 a=400 b=400 unused";
        for (odd, asked) in [
            ("m=25 a b=400 unused", "a b"),
            ("m=25 b=400", "a b"),
            ("m=25 a=100 b=400", "a b"),
            ("m=25", "a b"),
            ("m=25 a b=400 extra=400", "a b"),
            ("m=25 a=400 b=400 extra=800", "a b"),
            ("m=25 a=200 b=200", "a b"),
            ("w=25 x=400 y=400", "x y"),
            ("w=25 x=200 y=200", "x y"),
            ("a=25 b=400 c=400", "b c"),
            ("m=25 x=400", "x b"),
        ] {
            assert_eq!(chosen(&[odd, usual, usual, usual]), [asked, "a b", "a b", "a b"], "{odd}");
        }
    }

    #[test]
    fn hosts_with_one_cable_each_have_one_rail() {
        assert_eq!(chosen(&["a=100 b", "a b=100", "c=100", "d=25"]), ["a", "b", "c", "d"]);
        assert_eq!(chosen(&["m=25 a", "m=25 a=400", "m=25 a=400"]), ["a"; 3]);
        assert_eq!(chosen(&["m=25 a", "m=25 a", "m=25 a=400"]), ["a"; 3]);
    }

    #[test]
    fn a_rail_that_most_hosts_have_lost_is_still_a_rail() {
        assert_eq!(chosen(&["a b=400", "a b=400", "a=400 b=400"]), ["a b"; 3]);
    }
}
