//! From rows as they were read to rows as commands see them, and what was noticed on the way.

use narrows_telemetry::record::Flags;
use polars_core::prelude::DataFrame;

use crate::{
    attributes::Attributes,
    digests,
    error::Result,
    filter::Filter,
    format::count,
    ids,
    join::{self, Joined},
    light, link,
    options::ReadOptions,
    rows::Sorts,
    services::Directory,
    spread, stitch,
    table::{self, Cells},
    time::TimeRange,
    upgrade,
};

/// Marks a batch's own rows among those of other batches. No table has a column without a name.
const OWN: &str = "";

/// This share of the time in light rows is worth a warning.
const MUCH_LIGHT: f64 = 0.1;

const DOUBTS: [(Flags, &str); 2] = [
    (
        Flags::EVENTS_LOST,
        "are flagged events-lost: their times may be off",
    ),
    (
        Flags::ROLE_GUESSED,
        "are flagged role-guessed: --server-port settles which end is the server",
    ),
];

pub struct Steps<'a> {
    should_join: bool,
    /// The time in which light rows are merged, if they are.
    merges_light: Option<TimeRange>,
    attributes: Vec<Attributes>,
    filter: Filter<'a>,
    pub directory: Directory,
}

/// Adds up over batches.
#[derive(Default)]
pub struct Notes {
    /// Every column, with enough of its values to settle its type.
    pub columns: DataFrame,
    pub kept: usize,
    /// The rows came with no ids.
    pub made_ids: bool,
    pub span: Option<(i64, i64)>,
    filtered_out: usize,
    /// Rows of the server's, of the client's and of both, before the join and after it.
    roles: [[usize; 3]; 2],
    doubtful: [usize; 2],
    /// The time of the light rows that are left, and of all rows.
    light_us: [f64; 2],
    /// For each file of attributes, whether it named any row's host.
    matched: Vec<bool>,
}

impl<'a> Steps<'a> {
    pub fn new(options: &'a ReadOptions) -> Result<Self> {
        let attributes = options.attributes.iter().map(|path| Attributes::load(path));
        Ok(Self {
            should_join: options.join,
            merges_light: options.merge_light.then_some(options.time),
            attributes: attributes.collect::<Result<_>>()?,
            filter: options.filter(),
            directory: Directory::default(),
        })
    }

    /// A batch comes with its partners from earlier and later batches, and a whole input with none.
    pub fn apply(
        &self,
        mut table: DataFrame,
        partners: Option<[DataFrame; 2]>,
    ) -> Result<(DataFrame, Notes)> {
        let mut notes = Notes::default();
        if let Some([earlier, later]) = partners {
            let own = table::ints(OWN, std::iter::repeat_n(Some(1), table.height()));
            table::set(&mut table, own);
            table = table::concat([earlier, table, later]);
        }
        upgrade::add_latency(&mut table);
        upgrade::add_causes(&mut table);
        table = stitch::stitch(table);
        link::charge_calls(&mut table);
        if self.should_join {
            notes.roles[0] = roles(&table);
            table = join::join(table);
            notes.roles[1] = roles(&table);
        }
        match table::remove(&mut table, OWN) {
            Some(own) => {
                let own = Cells::new(&own);
                table::keep(
                    &mut table,
                    &Vec::from_iter((0..own.len()).filter(|&row| own.int(row).is_some())),
                );
            }
            None if self.should_join && !digests::are_in(&table) => {
                join::add_cross_traffic(&mut table)
            }
            None => {}
        }
        if let Some(time) = self.merges_light {
            spread::spread(&mut table);
            light::merge(&mut table, time);
        }
        for attributes in &self.attributes {
            notes.matched.push(attributes.add_to(&mut table)?);
        }
        self.directory.name(&mut table);
        notes.made_ids = ids::add(&mut table);
        notes.columns = table::type_sample(&table);
        let unfiltered = table.height();
        self.filter.apply(&mut table);
        (notes.kept, notes.filtered_out) = (table.height(), unfiltered - table.height());
        notes.span = table::time_column(&table).and_then(|times| times.span());
        if self.merges_light.is_some() {
            notes.light_us = light::time_us(&table);
        }
        let sorts = Sorts::of(&table);
        for flags in (0..table.height()).map(|row| sorts.flags(row)) {
            for (sum, (flag, _)) in notes.doubtful.iter_mut().zip(DOUBTS) {
                *sum += usize::from(flags.contains(flag));
            }
        }
        Ok((table, notes))
    }

    /// Refuses what only the whole input can show to be a mistake.
    pub fn check(&self, notes: &Notes) -> Result<()> {
        for (attributes, &matched) in self.attributes.iter().zip(&notes.matched) {
            attributes.ensure_used(matched || notes.kept + notes.filtered_out == 0)?;
        }
        self.filter.check(&notes.columns)
    }
}

fn roles(table: &DataFrame) -> [usize; 3] {
    let [role, own] = ["role", OWN].map(|name| Cells::of(table, name));
    let mut counts = [0; 3];
    for row in (0..table.height()).filter(|&row| !own.is_present() || own.int(row).is_some()) {
        if let Some(index) = join::ROLES
            .iter()
            .position(|&name| role.text(row) == Some(name))
        {
            counts[index] += 1;
        }
    }
    counts
}

impl Notes {
    pub fn add(&mut self, other: Self) {
        self.columns = table::type_sample(&table::concat([
            std::mem::take(&mut self.columns),
            other.columns,
        ]));
        self.kept += other.kept;
        self.light_us = [0, 1].map(|index| self.light_us[index] + other.light_us[index]);
        self.filtered_out += other.filtered_out;
        let spans = self.span.into_iter().chain(other.span);
        self.span = spans.reduce(|one, other| (one.0.min(other.0), one.1.max(other.1)));
        let sums = self.roles.iter_mut().flatten().chain(&mut self.doubtful);
        let parts = other.roles.into_iter().flatten().chain(other.doubtful);
        sums.zip(parts).for_each(|(sum, part)| *sum += part);
        self.matched.resize(other.matched.len(), false);
        self.matched
            .iter_mut()
            .zip(other.matched)
            .for_each(|(any, own)| *any |= own);
    }

    /// What was paired, if both ends were there.
    pub fn joined(&self) -> Option<Joined> {
        let [before, [servers, clients, both]] = self.roles;
        let pairs = both - before[2];
        let joined = Joined {
            pairs,
            server_rows: servers + pairs,
            client_rows: clients + pairs,
            duplicates: (before[0] + before[1]).saturating_sub(servers + clients + 2 * pairs),
        };
        ((joined.server_rows > 0 && joined.client_rows > 0) || joined.duplicates > 0)
            .then_some(joined)
    }

    pub fn warnings(&self) -> Vec<String> {
        let doubts = DOUBTS
            .into_iter()
            .zip(self.doubtful)
            .filter(|&(_, rows)| rows > 0);
        let doubts = doubts.map(|((_, doubt), rows)| {
            format!(
                "{} of {} rows {doubt}",
                count(rows as f64),
                count(self.kept as f64)
            )
        });
        let none_left = (self.kept == 0 && self.filtered_out > 0)
            .then(|| "no row matches --where, --since and --until".to_owned());
        let light_share = self.light_us[0] / self.light_us[1];
        let light = (light_share >= MUCH_LIGHT).then(|| {
            format!(
                "{:.0}% of the time is in RPCs that were only timed, and is unknown: raise the agent's --cpu-budget, or record for longer",
                100.0 * light_share
            )
        });
        none_left.into_iter().chain(doubts).chain(light).collect()
    }
}
