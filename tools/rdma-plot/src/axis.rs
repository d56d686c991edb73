//! Axes: where a value lies along one, and which values are worth a label.

pub(crate) struct Axis {
    low: f64,
    high: f64,
    logarithmic: bool,
    /// Evenly spaced, so that any that crowd can be thinned evenly.
    pub(crate) ticks: Vec<(f64, String)>,
}

fn extent(values: impl Iterator<Item = f64>) -> (f64, f64) {
    values.fold((f64::MAX, 0.0), |(low, high), value| (value.min(low), value.max(high)))
}

impl Axis {
    /// Sizes and counts that double are spaced evenly.
    pub(crate) fn across(column: &str, values: impl Iterator<Item = f64>) -> Self {
        let (low, high) = extent(values);
        let doubles = ["bytes", "qps", "mtu"].contains(&column) && low >= 1.0 && high >= 4.0 * low;
        if !doubles {
            return Self::linear(if low < high / 2.0 { 0.0 } else { low }, high, 8);
        }
        let powers = low.log2().ceil() as i32..=high.log2().floor() as i32;
        let ticks = powers.map(|power| 2f64.powi(power)).map(|tick| (tick, size(tick))).collect();
        Self { low, high, logarithmic: true, ticks }
    }

    /// From zero, so that differences look their size; but by decades for times that span many.
    pub(crate) fn upwards(column: &str, values: impl Iterator<Item = f64>, steps: usize) -> Self {
        let (low, high) = extent(values);
        if !column.ends_with("_us") || low <= 0.0 || high < 50.0 * low {
            return Self::linear(0.0, high, steps);
        }
        let (first, last) = (low.log10().floor() as i32, high.log10().ceil() as i32);
        let ticks = (first..=last).map(|power| 10f64.powi(power)).map(|tick| (tick, number(tick)));
        let (low, high) = (10f64.powi(first), 10f64.powi(last));
        Self { low, high, logarithmic: true, ticks: ticks.collect() }
    }

    fn linear(low: f64, high: f64, steps: usize) -> Self {
        let span = if high > low { (high - low).max(high * 1e-9) } else { high.max(1.0) };
        let rough = span / steps as f64;
        let decade = 10f64.powf(rough.log10().floor());
        let round = [1.0, 2.0, 2.5, 5.0].into_iter().find(|factor| factor * decade >= rough);
        let step = round.unwrap_or(10.0) * decade;
        let first = (low / step).floor() as u64;
        let last = (((low + span) / step - 1e-3).ceil() as u64).max(first + 1);
        let decimals = (1.0 - step.log10().floor()).max(0.0) as usize;
        let tick = |index| (index as f64 * step, trimmed(index as f64 * step, decimals));
        let ticks = (first..=last).map(tick).collect();
        Self { low: first as f64 * step, high: last as f64 * step, logarithmic: false, ticks }
    }

    /// From 0 at the low end to 1 at the high.
    pub(crate) fn place(&self, value: f64) -> f64 {
        let scaled = |value: f64| if self.logarithmic { value.ln() } else { value };
        let share = (scaled(value) - scaled(self.low)) / (scaled(self.high) - scaled(self.low));
        share.clamp(0.0, 1.0)
    }

    /// The places and labels of as many ticks as fit in `room` characters.
    pub(crate) fn labels(&self, room: usize) -> impl Iterator<Item = (f64, &str)> {
        let widest = self.ticks.iter().map(|(_, label)| label.len()).max().unwrap_or(0);
        let stride = ((widest + 2) * self.ticks.len()).div_ceil(room.max(1)).max(1);
        self.ticks.iter().step_by(stride).map(|(tick, label)| (self.place(*tick), label.as_str()))
    }
}

fn trimmed(value: f64, decimals: usize) -> String {
    let text = format!("{value:.decimals$}");
    if decimals == 0 { text } else { text.trim_end_matches('0').trim_end_matches('.').into() }
}

/// Four significant digits at most after the point, and no exponent.
pub(crate) fn number(value: f64) -> String {
    trimmed(value, if value == 0.0 { 0 } else { (3.0 - value.log10().floor()).max(0.0) as usize })
}

/// As the tools take it: `64`, `4K`, `1M`.
pub(crate) fn size(value: f64) -> String {
    let units =
        [("G", 30), ("M", 20), ("K", 10)].map(|(unit, shift)| (unit, f64::from(1 << shift)));
    match units.into_iter().find(|&(_, bytes)| value >= bytes && value % bytes == 0.0) {
        Some((unit, bytes)) => format!("{}{unit}", value / bytes),
        None => number(value),
    }
}
