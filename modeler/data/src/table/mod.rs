//! What the modeler does with a `DataFrame`: reads its cells row by row, builds columns, and
//! puts together tables that need not have the same columns.

mod blocks;
mod build;
mod cells;
mod concat;
mod frame;
mod import;

pub use narrows_telemetry::table::{Texts, Value};

pub use self::{
    blocks::from_block,
    build::{floats, ints, strings, texts, times},
    cells::{Cells, Type, columns, has, time_column},
    concat::{Concat, concat},
    frame::{from_columns, keep, remove, set, take},
};
pub(crate) use self::{
    blocks::{categorical, from_block_column, to_block, to_block_column},
    concat::{append_and_take, choose, conformed_to, type_sample},
    frame::{copy_cells, other_rows, remove_rows, split},
    import::{MAX_COLUMNS, column_names, imported},
};
