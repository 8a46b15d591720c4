//! Latencies in steps of about a tenth. Every bound of the agent's `/metrics` is the edge of one.

/// The upper edges within a decade.
const STEPS: [u64; 23] = [
    11, 12, 13, 15, 16, 18, 20, 22, 25, 27, 30, 33, 36, 40, 45, 50, 55, 60, 67, 75, 82, 90, 100,
];

/// From 10 µs to 1,000 s.
const DECADES: usize = 8;
const COUNT: usize = STEPS.len() * DECADES;

const EDGES_US: [u64; COUNT] = {
    let mut edges = [0; COUNT];
    let mut index = 0;
    while index < COUNT {
        edges[index] = STEPS[index % STEPS.len()] * 10_u64.pow((index / STEPS.len()) as u32);
        index += 1;
    }
    edges
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Bucket(u8);

impl Bucket {
    pub const IN_DECADE: usize = STEPS.len();

    pub fn at(index: usize) -> Self {
        Self(index.min(COUNT - 1) as u8)
    }

    pub fn index(self) -> usize {
        self.0.into()
    }

    pub fn of(latency_us: u64) -> Self {
        Self(
            EDGES_US
                .partition_point(|&edge| edge < latency_us)
                .min(COUNT - 1) as u8,
        )
    }
}

#[derive(Debug)]
pub(super) struct Histogram {
    counts: [u32; COUNT],
    pub total: u32,
    /// How many measurements stand behind them, whatever their weights.
    pub samples: u32,
}

impl Default for Histogram {
    fn default() -> Self {
        Self {
            counts: [0; COUNT],
            total: 0,
            samples: 0,
        }
    }
}

impl Histogram {
    pub fn add(&mut self, bucket: Bucket, count: u32) {
        self.counts[bucket.index()] += count;
        self.total += count;
        self.samples += 1;
    }

    pub fn merge(&mut self, other: &Self) {
        self.counts
            .iter_mut()
            .zip(other.counts)
            .for_each(|(sum, count)| *sum += count);
        self.total += other.total;
        self.samples += other.samples;
    }

    /// The number of the latencies, their sum, and that of their squares. Each is taken as its bucket's upper edge, or `most_us` if that is less.
    pub fn moments(&self, most_us: f64) -> [f64; 3] {
        let counts = || {
            self.counts
                .iter()
                .zip(EDGES_US)
                .filter(|(count, _)| **count > 0)
        };
        [0, 1, 2].map(|power| {
            counts()
                .map(|(&count, edge)| f64::from(count) * most_us.min(edge as f64).powi(power))
                .sum()
        })
    }

    /// The upper edge of the bucket that holds it.
    pub fn quantile_us(&self, share: f64) -> Option<u64> {
        let mut left = (share * f64::from(self.total)).ceil().max(1.0) as i64;
        let holds = |&count: &u32| {
            left -= i64::from(count);
            left <= 0
        };
        Some(EDGES_US[self.counts.iter().position(holds)?])
    }
}
