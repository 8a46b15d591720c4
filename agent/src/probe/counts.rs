//! The fast path's counts of busy services' RPCs. The probe fills one half while the other is read.

use anyhow::{Context, Result};
use aya::maps::{MapData, PerCpuArray, PerCpuValues};
use narrows_agent_ebpf::fast::{COUNTERS, Classes, Counts, SIZES, STEPS, STEPS_IN_DECADE};
use narrows_telemetry::{
    assembler::{Bucket, Counted, MAX_COUNTERS, SLOW_ROWS},
    record::SizeClass,
};

use super::Plain;

const _: () = assert!(
    COUNTERS > MAX_COUNTERS
        && SIZES == SizeClass::ALL.len()
        && STEPS_IN_DECADE == Bucket::IN_DECADE
);

fn classes() -> Classes {
    Classes {
        sizes: SizeClass::MOST_BYTES.map(|bytes| bytes as u32),
        steps: std::array::from_fn(|micros| Bucket::of(micros.min(100) as u64).index() as u8),
    }
}

pub struct Counters(PerCpuArray<MapData, Plain<Counts>>, usize);

impl Counters {
    pub(super) fn new(array: PerCpuArray<MapData, Plain<Counts>>) -> Result<Self> {
        let cpus = array.get(&0, 0)?.len();
        let mut counters = Self(array, cpus);
        (1..=MAX_COUNTERS as u8).try_for_each(|counter| counters.clear(counter))?;
        Ok(counters)
    }

    /// Makes a counter ready for a service of which nothing is known.
    pub fn clear(&mut self, counter: u8) -> Result<()> {
        (0..2).try_for_each(|half| self.start(counter, half, 0))
    }

    /// Each class's first RPC is reported as its example, and many more if they are slow.
    pub fn start(&mut self, counter: u8, half: u32, slow_from_us: u64) -> Result<()> {
        let slow = Bucket::of(slow_from_us).index();
        let cells = std::array::from_fn(|cell| {
            if cell % STEPS < slow {
                -1
            } else {
                -(SLOW_ROWS as i32)
            }
        });
        let values = PerCpuValues::try_from(vec![
            Plain(Counts {
                classes: classes(),
                cells
            });
            self.1
        ])?;
        self.0
            .set(2 * u32::from(counter) + half, values, 0)
            .context("cannot set the probe's counts")
    }

    pub fn read(&self, counter: u8, half: u32) -> Result<Vec<Counted>> {
        let cpus = self.0.get(&(2 * u32::from(counter) + half), 0)?;
        let class = |cell: usize| Counted {
            size: SizeClass::ALL[cell / STEPS],
            latency: Bucket::at(cell % STEPS),
            rpcs: cpus
                .iter()
                .map(|counts| counts.0.cells[cell].max(0) as u32)
                .sum(),
        };
        Ok((0..SIZES * STEPS)
            .map(class)
            .filter(|class| class.rpcs > 0)
            .collect())
    }
}

#[cfg(test)]
mod tests {
    use narrows_agent_ebpf::fast::FastTurn;

    use super::*;

    #[test]
    fn the_kernel_counts_an_rpc_in_the_class_that_its_row_would_have() {
        let classes = classes();
        for nanos in (1..999_999_999).step_by(499) {
            let bytes = [1, 8_192, 8_193, 262_144, 262_145][nanos as usize % 5];
            let turn = FastTurn {
                moved: nanos,
                response: [u32::MAX, bytes - 1],
                ..FastTurn::default()
            };
            let cell = turn.cell(nanos, &classes);
            assert_eq!(
                (SizeClass::ALL[cell / STEPS], Bucket::at(cell % STEPS)),
                (
                    SizeClass::of(0, bytes.into()),
                    Bucket::of((f64::from(nanos) / 1e3).round() as u64)
                ),
                "{nanos}"
            );
        }
    }
}
