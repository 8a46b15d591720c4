//! One RPC's story: what it was, where its time went, and what its packets did.

mod choose;
mod packets;
mod story;

use narrows_data::{
    DataFrame, ReadOptions, Rows, digests,
    format::count,
    input::events::{self, Wanted},
    rows::Budgets,
    table::{self, Cells},
};

use self::packets::Collector;
pub use self::{
    choose::{Id, ParseIdError},
    packets::{Point, Transfer},
    story::{Step, Story},
};
use crate::{
    error::{Error, Result},
    model::Model,
};

/// Which RPC to explain.
#[derive(Clone, Debug)]
pub enum Choice {
    Slowest,
    Id(Id),
    /// By a model, or else by the rows' own labels.
    TypicalOf(u32),
}

/// `read` is how the rows were opened, since a capture is read again for its packets.
pub fn explain(
    rows: &mut Rows,
    choice: &Choice,
    model: Option<&Model>,
    read: &ReadOptions,
) -> Result<Story> {
    if digests::are_in(&rows.table) {
        return Err(Error::Digests("a story"));
    }
    if !Budgets::of(&rows.table).is_present() {
        return Err(narrows_data::Error::NoBudget.into());
    }
    let (rpc, chosen_as) = match choice {
        &Choice::TypicalOf(blob) => {
            rows.draw_sample(0)?;
            let labels = blobs(&rows.table, model)?.ok_or(Error::NoLabels)?;
            let members: Vec<usize> = (0..labels.len())
                .filter(|&row| labels[row] == Some(blob))
                .collect();
            let row = choose::typical(&rows.table, &members)?.ok_or(Error::EmptyBlob(blob))?;
            (
                table::take(&rows.table, &[row]),
                format!(", typical of blob {blob}"),
            )
        }
        Choice::Id(id) => (choose::slowest(rows, Some(id))?, String::new()),
        Choice::Slowest => (
            choose::slowest(rows, None)?,
            format!(", the slowest of {}", count(rows.count as f64)),
        ),
    };
    let (mut collector, mut warnings) = (Collector::new(&rpc), Vec::new());
    if let Some((collector, host)) = collector.as_mut().zip(Cells::of(&rpc, "host").text(0)) {
        let wanted = Wanted {
            host,
            connection: collector.connection,
            times: collector.times.clone(),
        };
        warnings = events::replay(&rows.input, read, &wanted, &mut |event| {
            collector.observe(event)
        })?;
    }
    let blob = blobs(&rpc, model)?.and_then(|blobs| blobs[0]);
    Ok(Story {
        warnings,
        ..Story::of(&rpc, chosen_as, blob, collector.and_then(Collector::finish))
    })
}

/// Each row's blob, by the model or else by the table's own labels.
fn blobs(table: &DataFrame, model: Option<&Model>) -> Result<Option<Vec<Option<u32>>>> {
    if let Some(model) = model {
        return Ok(Some(
            model
                .label(table)?
                .into_iter()
                .map(|label| label.blob)
                .collect(),
        ));
    }
    let labels = Cells::of(table, "blob");
    let blobs = (0..table.height()).map(|row| labels.int(row)?.try_into().ok());
    Ok(labels.is_present().then(|| blobs.collect()))
}
