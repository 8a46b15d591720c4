//! Tables and files for `narrows traffic`. The learning itself is in `narrows-traffic`.

pub mod cli;
pub mod flows;
pub mod saved;
pub mod written;
