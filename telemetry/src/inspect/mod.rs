//! `--inspect`: finds calls and TLS records in a connection's bytes. `docs/inspecting.md` has the rules.
//!
//! ```text
//!                                   ┌─ http2 ─ fields ─┐
//! Excerpt ───── order ───── reader ─┼─ http1 ──────────┼─ Sign ─ the assembler
//!                                   └─ tls ────────────┘
//! ```
//!
//! Nothing here that holds payload implements `Debug` or `Serialize`, so none can reach a log or a file.

mod excerpt;
mod fields;
mod http1;
mod http2;
mod names;
mod order;
mod reader;
mod sign;
mod tls;

pub use self::{
    excerpt::{Excerpt, Level, ParseLevelError},
    names::{Names, Status},
};
pub(crate) use self::{
    names::Catalog,
    reader::Reader,
    sign::{Content, Frame, Head, Sealing, Sign},
};
