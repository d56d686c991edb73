//! The shade of each pair of hosts: the worst rail's best try at the largest size. Rails may differ
//! in speed, so each flow is a share of the median of its own rail's healthy flows. Of a burn-in it
//! is the worst pass.

use super::map::FAILED;
use super::mesh::{Figure, Mesh};

/// The least share of the median for each shade but the last two, which are the rest and failure.
const SHARES: [f32; 4] = [0.9, 0.75, 0.5, 0.25];

/// The shade of a figure, which is NaN for a failure.
pub(super) fn shade(figure: &Figure, value: f32, median: f32) -> u8 {
    if value.is_nan() {
        return FAILED;
    }
    let (part, whole) = if figure.higher_is_better { (value, median) } else { (median, value) };
    SHARES.iter().filter(|&&share| part < share * whole).count() as u8
}

/// Row by row, in the order of the mesh's hosts. It sorts the mesh's measurements.
pub(super) fn shades(
    mesh: &mut Mesh,
    figure: &Figure,
    median_of: impl Fn([u32; 2]) -> Option<f32>,
) -> Vec<Option<u8>> {
    let largest = mesh.measurements.iter().map(|it| it.bytes).max().unwrap_or(0);
    mesh.measurements.sort_unstable_by_key(|it| (it.ports, it.pass));
    let (samples, hosts) = (&mesh.ledger.samples, mesh.ledger.samples.hosts.len());
    let mut shades = vec![None; hosts * hosts];
    for tries in mesh.measurements.chunk_by(|a, b| a.ports == b.ports && a.pass == b.pass) {
        let ports = tries[0].ports;
        let median = median_of(ports).unwrap_or(f32::NAN);
        let drawn = tries.iter().filter(|it| it.bytes == largest || it.value.is_nan());
        let best = drawn.map(|it| shade(figure, it.value, median)).min();
        let [from, to] = samples.hosts_of(ports);
        let cell = &mut shades[from * hosts + to];
        *cell = best.max(*cell);
    }
    shades
}
