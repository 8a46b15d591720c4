//! One RPC's story: what it was, where its time went, the calls around it, and what its packets did.

mod choose;
mod packets;
mod story;
mod tree;

use std::num::NonZeroUsize;

use narrows_data::{
    DataFrame, ReadOptions, Rows, digests,
    format::count,
    input::events::{self, Wanted},
    rows::Budgets,
    table::{self, Cells},
};

use serde::Serialize;

pub use self::{
    choose::{Id, ParseIdError, typical},
    packets::{Point, Transfer},
    story::{Step, Story},
    tree::{Branch, bottleneck},
};
use self::{packets::Collector, tree::Forest};
use crate::{
    error::{Error, Result},
    model::Model,
    services::Name,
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
    check(rows)?;
    let (rpc, chosen_as) = match choice {
        &Choice::TypicalOf(blob) => {
            rows.draw_sample(0)?;
            let labels = blobs(&rows.table, model)?.ok_or(Error::NoLabels)?;
            let members: Vec<usize> = (0..labels.len())
                .filter(|&row| labels[row] == Some(blob))
                .collect();
            let row = typical(&rows.table, &members)?.ok_or(Error::EmptyBlob(blob))?;
            (
                table::take(&rows.table, &[row]),
                format!(", typical of blob {blob}"),
            )
        }
        Choice::Id(id) => (choose::slowest(rows, Some(id), 1)?, String::new()),
        Choice::Slowest => (
            choose::slowest(rows, None, 1)?,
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
    let tree = Forest::around(&rpc, rows, read)?.tree_of(0);
    Ok(Story {
        warnings,
        tree: if tree.len() > 1 { tree } else { Vec::new() },
        ..Story::of(&rpc, chosen_as, blob, collector.and_then(Collector::finish))
    })
}

/// The slowest RPCs, slowest first.
#[derive(Debug, Serialize)]
pub struct Slowest {
    pub rows: usize,
    pub slowest: Vec<Listed>,
}

#[derive(Debug, Serialize)]
pub struct Listed {
    pub id: Option<String>,
    #[serde(flatten)]
    pub name: Name,
    pub start: Option<String>,
    pub latency_us: f64,
    /// Itself, or the call below it that holds most of its time.
    pub waited_at: Branch,
}

pub fn slowest(rows: &Rows, count: NonZeroUsize, read: &ReadOptions) -> Result<Slowest> {
    check(rows)?;
    let chosen = choose::slowest(rows, None, count.get())?;
    let (forest, times) = (
        Forest::around(&chosen, rows, read)?,
        table::time_column(&chosen),
    );
    let listed = |row: usize| {
        let tree = forest.below(row);
        let root = tree.first()?;
        Some(Listed {
            id: root.id.clone(),
            name: root.name.clone(),
            start: times.map(|times| times.get(row).to_string()),
            latency_us: root.latency_us,
            waited_at: bottleneck(&tree)?.clone(),
        })
    };
    Ok(Slowest {
        rows: rows.count,
        slowest: (0..chosen.height()).filter_map(listed).collect(),
    })
}

fn check(rows: &Rows) -> Result<()> {
    if digests::are_in(&rows.table) {
        return Err(Error::Digests("a story"));
    }
    match Budgets::of(&rows.table).is_present() {
        true => Ok(()),
        false => Err(narrows_data::Error::NoBudget.into()),
    }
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
