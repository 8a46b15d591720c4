//! Which causes stand out in one service.

use narrows_data::{
    rows::{self, CauseTimes},
    table::Cells,
};
use narrows_telemetry::{
    cause::{Cause, Nature},
    digest,
};

use crate::dataset::Dataset;

/// The RPCs that a cause leads must wait this long for it, on average. A busy host's jitter is
/// less than the first, and a healthy service's own work is seldom more than the second.
const LEAST_FAULT_US: f64 = 5_000.0;
const LEAST_ORDINARY_US: f64 = 50_000.0;

/// The time that their bytes take at 10 Gbit/s comes on top, since something must limit any transfer.
const FAST_BYTES_PER_US: f64 = 1_250.0;

/// That wait must be this share of its service's time, and of all.
const LEAST_OWN_SHARE: f64 = 0.1;
const LEAST_SHARE: f64 = 0.01;

/// Fewer rows than this are an accident, unless they are a tenth of their service's.
pub const FEWEST_ROWS: usize = 3;

/// Quick RPCs may have the same cause, and hide slow ones in the mean. Those that waited this
/// many times as long as the least stand out by themselves, if they hold this share of the service's time.
const SLOW: f64 = 2.0;
const SLOW_OWN_SHARE: f64 = 0.25;

/// Each cause with the rows that show it. `own_us` is the time of the service's `rows`, and `all_us` that of every service.
pub fn causes(
    data: &Dataset<'_>,
    rows: &[usize],
    own_us: f64,
    all_us: f64,
) -> Vec<(Cause, Vec<usize>)> {
    let times = CauseTimes::of(data.table);
    let sizes = ["request_bytes", "response_bytes"].map(|name| Cells::of(data.table, name));
    let tail = Cells::of(data.table, &digest::percentile_column(rows::LATENCY, 99));
    let sum = |rows: &[usize], of: &dyn Fn(usize) -> f64| {
        rows.iter()
            .map(|&row| data.weights[row] * of(row))
            .sum::<f64>()
    };
    let judge = |(cause, mut led): (Cause, Vec<usize>)| {
        let wait_us = |row: usize| times.part(row, cause);
        let is_fault = cause.spec().nature == Nature::Fault;
        let least_us = |row: usize| {
            let bytes: f64 = sizes.iter().filter_map(|cells| cells.number(row)).sum();
            bytes / FAST_BYTES_PER_US
                + if is_fault {
                    LEAST_FAULT_US
                } else {
                    LEAST_ORDINARY_US
                }
        };
        // A digest's mean is over all its RPCs, so a fault that few of them meet shows in its tail.
        let telling_us = |row: usize| {
            tail.number(row)
                .filter(|_| is_fault)
                .unwrap_or(wait_us(row))
        };
        let hold = |led: &[usize], own_share: f64| {
            let are_enough = led.len() >= FEWEST_ROWS
                || 10 * led.len() >= rows.len()
                || data.columns.are_digests;
            are_enough && sum(led, &wait_us) > (own_share * own_us).max(LEAST_SHARE * all_us)
        };
        if hold(&led, LEAST_OWN_SHARE) && sum(&led, &telling_us) >= sum(&led, &least_us) {
            // The figures that are given should be of the RPCs that hold the time.
            let long: Vec<usize> = led
                .iter()
                .copied()
                .filter(|&row| wait_us(row) >= least_us(row))
                .collect();
            let hold_most =
                2 * long.len() < led.len() && sum(&long, &wait_us) > sum(&led, &wait_us) / 2.0;
            return Some((cause, if hold_most { long } else { led }));
        }
        led.retain(|&row| wait_us(row) >= SLOW * least_us(row));
        hold(&led, SLOW_OWN_SHARE).then_some((cause, led))
    };
    let mut led: [Vec<usize>; Cause::COUNT] = Default::default();
    rows.iter()
        .for_each(|&row| led[times.leading(row) as usize].push(row));
    Cause::ALL.into_iter().zip(led).filter_map(judge).collect()
}
