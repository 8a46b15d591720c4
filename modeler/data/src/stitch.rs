//! Leaves one row for each RPC, by `telemetry`'s rules. Few RPCs are written in
//! pieces, so only their rows are handed over.

use narrows_telemetry::{
    stitch::{self, Turns},
    table::Column as BlockColumn,
};
use polars_core::frame::DataFrame;

use crate::table::{self, Cells};

/// Where each piece was in the table. No name that is read starts with a space.
const POSITION: &str = " position";

pub fn stitch(table: DataFrame) -> DataFrame {
    let piece = Cells::of(&table, "piece");
    if (0..piece.len()).all(|row| piece.int(row) <= Some(0)) {
        return table;
    }
    let keys = Turns::COLUMNS
        .iter()
        .filter_map(|name| table.column(name).ok().cloned());
    let keys = table::to_block(&table::from_columns(table.height(), keys));
    let mut turns = Turns::default();
    turns.note(&keys);
    let (pieces, whole) = turns.partition(&keys, 0..table.height());

    let mut block = table::to_block(&table::take(&table, &pieces));
    block.set(
        POSITION,
        BlockColumn::Int(pieces.iter().map(|&row| Some(row as i64)).collect()),
    );
    stitch::table(&mut block);
    let positions = block.remove(POSITION);
    let position = |index: usize| {
        Some((
            positions.as_ref()?.int(index)? as usize,
            table.height() + index,
        ))
    };
    let mut order: Vec<(usize, usize)> = whole.into_iter().map(|row| (row, row)).collect();
    order.extend((0..block.rows()).filter_map(position));
    order.sort();
    let rows: Vec<usize> = order.into_iter().map(|(_, row)| row).collect();
    table::append_and_take(table, table::from_block(block), &rows)
}
