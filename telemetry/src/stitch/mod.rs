//! Puts an RPC that was written in pieces back together, so that it counts once and at its full length.
//!
//! Every output goes through here: the agent's digests, metrics and live view as records
//! are made, and the modeler as tables are read. The rules are these.
//!
//! - A turn's pieces are one row up to the last that is no stream. Later ones came
//!   after the answer, or after too long a silence to be part of it.
//! - Sizes, times and counts add up, and so do the flags.
//! - The start and the set-up come from the first piece, and how it ended from the last.
//! - All else, such as percentiles, comes from the longest.

mod records;
mod table;

pub(crate) use self::records::Stitcher;
pub use self::table::{Turns, rederive, table};
use crate::record::{Flags, Metrics};

/// Declares the metrics that add up, as columns and as fields.
macro_rules! additive {
    ($($metric:ident)*) => {
        /// These columns add up over the pieces of a turn, as the budget does.
        pub const ADDITIVE: &[&str] = &[
            "request_bytes",
            "response_bytes",
            "duration_us",
            "latency_us",
            $(stringify!($metric),)*
        ];

        fn add_metrics(whole: &mut Metrics, [one, other]: [Metrics; 2]) {
            $(whole.$metric = one.$metric.into_iter().chain(other.$metric).reduce(|sum, part| sum.saturating_add(part));)*
        }
    };
}

additive! {
    request_transfer_us service_time_us transfer_latency_us tcp_queueing_latency_us
    pacing_latency_us rate_limit_latency_us peer_window_latency_us recovery_latency_us
    send_buffer_latency_us retransmitted_packets delivered_packets ce_marked_packets
}

/// A client that seemed to give up, and then took the rest, had only closed its sending side.
fn add_flags(earlier: Flags, later: Flags) -> Flags {
    (earlier - Flags::GAVE_UP) | later
}
