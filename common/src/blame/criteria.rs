//! What a mesh is held to: all that the user says, as opposed to what the records say.

use super::comparison::Comparison;
use super::topology::Topology;
use crate::record::Bounds;

pub struct Criteria {
    /// The column that is compared.
    pub figure: String,
    pub comparison: Comparison,
    pub bounds: Bounds,
    pub topology: Topology,
    /// A leaf's uplinks are designed to carry its ports' total divided by this.
    pub oversubscription: f32,
}

impl Criteria {
    /// The default comparison, and nothing else.
    pub fn new(figure: &str, higher_is_better: bool) -> Self {
        Self {
            figure: figure.into(),
            comparison: Comparison::new(higher_is_better),
            bounds: Bounds::default(),
            topology: Topology::default(),
            oversubscription: 1.0,
        }
    }
}

/// Reads the value of `--oversubscription`: `2`, `1.5` or `3:2`.
pub fn oversubscription(text: &str) -> Result<f32, String> {
    let (down, up) = text.split_once(':').unwrap_or((text, "1"));
    let number = |text: &str| text.trim().parse::<f32>().ok().filter(|number| *number > 0.0);
    let ratio = number(down).zip(number(up)).map(|(down, up)| down / up);
    let ratio = ratio.filter(|ratio| (1.0..=100.0).contains(ratio));
    ratio.ok_or_else(|| "expected a ratio from 1 to 100, such as 2 or 3:2".into())
}
