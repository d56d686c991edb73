//! The percentiles of a latency histogram, from its buckets.

use common::Result;
use common::record::Row;

#[derive(Clone, Copy)]
pub(crate) struct Bucket {
    from: f64,
    to: f64,
    samples: f64,
}

/// In rising order, as the tools print them.
#[derive(Default)]
pub(crate) struct Histogram(Vec<Bucket>);

impl Histogram {
    /// `None` for a record that is no bucket.
    pub(crate) fn bucket(row: &Row) -> Result<Option<Bucket>> {
        let Some(from) = row.number("from_us")? else { return Ok(None) };
        let rest = row.number("to_us")?.zip(row.number("samples")?);
        let (to, samples) = rest.ok_or_else(|| row.wrong("a bucket needs to_us and samples"))?;
        Ok(Some(Bucket { from, to, samples }))
    }

    pub(crate) fn goes_on_with(&self, bucket: Bucket) -> bool {
        self.0.last().is_some_and(|last| last.from < bucket.from)
    }

    pub(crate) fn add(&mut self, bucket: Bucket) {
        self.0.push(bucket);
    }

    /// Every sample is taken to lie in the middle of its bucket.
    pub(crate) fn figure(&self, name: &str) -> Option<f64> {
        let middle = |bucket: &Bucket| (bucket.from + bucket.to) / 2.0;
        let total: f64 = self.0.iter().map(|bucket| bucket.samples).sum();
        let share = match name {
            "p50_us" => 0.5,
            "p99_us" => 0.99,
            "p999_us" => 0.999,
            "mean_us" => {
                return Some(self.0.iter().map(|it| middle(it) * it.samples / total).sum());
            }
            _ => return None,
        };
        let mut below = 0.0;
        let holds_it = |bucket: &&Bucket| {
            below += bucket.samples;
            below >= share * total
        };
        self.0.iter().find(holds_it).map(middle)
    }
}
