//! Equal failures on many hosts, as one line each.
//!
//! A detail holds names of devices and counts that differ from host to host, so two are equal if
//! they differ only in their digits.

use common::blame::{Fields, hostlist};
use common::record::{Bounds, Record};

/// The columns that tell a tool's records for one port apart.
const CASE: [&str; 3] = ["probe", "transport", "op"];

struct Group {
    case: String,
    /// The detail without its digits.
    shape: String,
    detail: String,
    varies: bool,
    /// Each host, with its devices.
    places: Vec<(String, Vec<String>)>,
}

#[derive(Default)]
pub(super) struct Failures(Vec<Group>);

impl Failures {
    pub(super) fn add_record(&mut self, record: &Record, bounds: &Bounds) {
        let (host, device) = (record.word("host"), record.word("device"));
        let case: Vec<_> =
            CASE.iter().map(|it| record.word(it)).filter(|it| !it.is_empty()).collect();
        if record.word("verdict") == "FAIL" {
            self.add(host, device, &case.join(" "), record.word("detail"));
        }
        for miss in bounds.missed(record) {
            self.add(host, device, &case.join(" "), &miss);
        }
    }

    /// All that is added for one host must come together.
    pub(super) fn add(&mut self, host: &str, device: &str, case: &str, detail: &str) {
        let shape: String =
            detail.replace(host, "").chars().filter(|c| !c.is_ascii_digit()).collect();
        let at = self
            .0
            .iter()
            .position(|it| it.case == case && it.shape == shape)
            .unwrap_or(self.0.len());
        if at == self.0.len() {
            self.0.push(Group {
                case: case.into(),
                shape,
                detail: detail.into(),
                varies: false,
                places: Vec::new(),
            });
        }
        let group = &mut self.0[at];
        group.varies |= group.detail != detail;
        match group.places.last_mut().filter(|(last, _)| last == host) {
            Some((_, devices)) if devices.iter().any(|known| known == device) => {}
            Some((_, devices)) => devices.push(device.into()),
            None => group.places.push((host.into(), vec![device.into()])),
        }
    }

    pub(super) fn lines(&self) -> Vec<String> {
        self.0.iter().map(Group::line).collect()
    }
}

impl Group {
    /// As in `gpu[01-08] mlx5_0:1; gpu11 mlx5_3:1: mtu: ...`.
    fn line(&self) -> String {
        let (mut places, mut rest) = (Vec::new(), Vec::from_iter(&self.places));
        while let Some((_, devices)) = rest.first().copied() {
            let hosts: Vec<_> =
                rest.iter().filter(|it| it.1 == *devices).map(|it| it.0.as_str()).collect();
            places.push(
                format!("{} {}", hostlist::compress(&hosts), devices.join(",")).trim().to_owned(),
            );
            rest.retain(|it| it.1 != *devices);
        }
        let case = if self.case.is_empty() { String::new() } else { format!("{}: ", self.case) };
        let example =
            if self.varies { format!("on {}, for one: ", self.places[0].0) } else { String::new() };
        format!("{}: {case}{example}{}", places.join("; "), self.detail)
    }
}
