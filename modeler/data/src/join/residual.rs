//! Names the time that a client waited and neither end can account for.
//!
//! It was spent between the two. A queue holds up RPC after RPC of a connection, each for
//! another length of time. A longer route adds the same to each. A lone gap is as likely
//! to be a host that was slow to pass a packet on.

use narrows_telemetry::{
    budget::{Constraint, NEW_ROUTE_AFTER, is_alike, is_queue},
    units::Span,
};

/// A queue must hold up most of an RPC and this many on either side of it.
const NEIGHBOURS: usize = 2;

/// On a route, at least this share of the residuals are alike.
const STEADY_SHARE: f64 = 0.8;

/// One RPC's, in microseconds.
#[derive(Clone, Copy, Debug)]
pub struct Residual {
    pub start_us: i64,
    pub length_us: u64,
    pub min_rtt_us: u64,
    /// The server saw a full path by itself.
    pub has_queue: bool,
}

impl Residual {
    fn is_long(&self) -> bool {
        is_queue(Span::micros(self.length_us), Span::micros(self.min_rtt_us))
    }
}

/// For one connection's RPCs, in order.
pub fn name(residuals: &[Residual]) -> Vec<Constraint> {
    let mut names = Vec::with_capacity(residuals.len());
    for run in residuals.chunk_by(|one, next| one.is_long() == next.is_long()) {
        let is_distance = !run[0].is_long() || is_route(run);
        for residual in run {
            let at = names.len();
            let near =
                &residuals[at.saturating_sub(NEIGHBOURS)..residuals.len().min(at + NEIGHBOURS + 1)];
            let persists = near.iter().filter(|near| near.is_long()).count() > NEIGHBOURS;
            names.push(match persists || residual.has_queue {
                _ if is_distance => Constraint::Delay,
                true => Constraint::Bandwidth,
                false => Constraint::Unknown,
            });
        }
    }
    names
}

fn is_route(run: &[Residual]) -> bool {
    let lengths = || run.iter().map(|residual| Span::micros(residual.length_us));
    let lowest = lengths().min().unwrap_or_default();
    let alike = lengths().filter(|&length| is_alike(length, lowest)).count();
    let lasted_us = run[run.len() - 1].start_us.abs_diff(run[0].start_us);
    Span::micros(lasted_us) > NEW_ROUTE_AFTER && alike as f64 >= STEADY_SHARE * run.len() as f64
}

#[cfg(test)]
mod tests {
    use Constraint::*;

    use super::*;

    /// One RPC a second on a path of 50 µs.
    fn names(lengths_us: impl IntoIterator<Item = u64>) -> Vec<Constraint> {
        let residual = |(length_us, second): (u64, i64)| Residual {
            start_us: 1_000_000 * second,
            length_us,
            min_rtt_us: 50,
            has_queue: false,
        };
        name(
            &lengths_us
                .into_iter()
                .zip(0..)
                .map(residual)
                .collect::<Vec<_>>(),
        )
    }

    #[test]
    fn a_lone_gap_is_unknown_a_scattered_run_a_queue_and_a_steady_one_a_route() {
        assert_eq!(names([20, 30, 8_000, 10]), [Delay, Delay, Unknown, Delay]);
        assert_eq!(
            names((0..20).map(|rpc| 30_000 + 7_000 * (rpc % 5))),
            [Bandwidth; 20]
        );
        assert_eq!(
            names((0..20).map(|rpc| 30_000 + 70 * (rpc % 5))),
            [Delay; 20]
        );
    }
}
