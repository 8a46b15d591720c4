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
pub use self::table::{Derived, Turns, rederive, table};
use crate::record::Flags;
pub use crate::schema::ADDITIVE;

/// A client that seemed to give up, and then took the rest, had only closed its sending side.
fn add_flags(earlier: Flags, later: Flags) -> Flags {
    (earlier - Flags::GAVE_UP) | later
}
