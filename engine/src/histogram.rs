//! Counts of values by size, cheap enough to keep for every request and every sync.

const BUCKETS: usize = 32;

/// Counts values in buckets whose upper bounds are the powers of two up to 2³⁰.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Histogram {
    /// The last bucket counts the values that are too large for all the others.
    counts: [u64; BUCKETS],
    sum: u64,
}

impl Histogram {
    /// Counts one value.
    #[inline]
    pub fn record(&mut self, value: u64) {
        let power = u64::BITS - value.saturating_sub(1).leading_zeros();
        self.counts[(power as usize).min(BUCKETS - 1)] += 1;
        self.sum = self.sum.wrapping_add(value);
    }

    /// Counts all the values of `other`.
    pub fn merge(&mut self, other: &Histogram) {
        for (count, more) in self.counts.iter_mut().zip(other.counts) {
            *count += more;
        }
        self.sum = self.sum.wrapping_add(other.sum);
    }

    /// How many values there were.
    pub fn count(&self) -> u64 {
        self.counts.iter().sum()
    }

    /// The sum of the values.
    pub fn sum(&self) -> u64 {
        self.sum
    }

    /// Each upper bound from 1, with the number of values that were no greater.
    pub fn buckets(&self) -> impl Iterator<Item = (u64, u64)> {
        let bounded = self.counts[..BUCKETS - 1].iter().enumerate();
        bounded.scan(0, |total, (power, count)| {
            *total += count;
            Some((1 << power, *total))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bucket_counts_the_values_up_to_and_including_its_bound() {
        let values = [0, 1, 2, 3, 4, 5, 1 << 30, (1 << 30) + 1, 1 << 50];
        let mut some = Histogram::default();
        let mut rest = Histogram::default();
        values[..4].iter().for_each(|value| some.record(*value));
        values[4..].iter().for_each(|value| rest.record(*value));
        some.merge(&rest);
        for (bound, count) in some.buckets() {
            let expected = values.iter().filter(|value| **value <= bound).count();
            assert_eq!(count, expected as u64, "up to {bound}");
        }
        assert_eq!(some.buckets().last(), Some((1 << 30, 7)));
        assert_eq!((some.count(), some.sum()), (9, values.iter().sum()));
    }
}
