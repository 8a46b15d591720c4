//! Sorts rows into groups, and bounds their number.

use std::collections::BTreeMap;

use foldhash::HashMap;

use super::{Digest, FIXED, Layout, MINUTE_US, OTHER, TDigest, is_part};
use crate::{
    budget::Constraint,
    file::Origin,
    record::{Flags, Kind, Outcome, Record, Role},
    schema, stitch,
    table::{Column, Table, Texts},
};

/// The assembler writes a piece of an open RPC every 10 s, so after this long none will come.
const PIECE_WAIT_US: i64 = MINUTE_US;

/// Past this many, an open RPC is digested as it stands.
const MAX_OPEN: usize = 16_384;

type Categories = Vec<Option<String>>;

/// One host's digests for one minute.
#[derive(Default)]
struct Minute {
    index: HashMap<Categories, usize>,
    digests: Vec<Digest>,
}

pub struct Digester {
    layout: Layout,
    max_groups: usize,
    minutes: BTreeMap<(i64, Option<String>), Minute>,
    /// RPCs whose last piece is still to come.
    open: Table,
    crowded_rows: u64,
}

impl Digester {
    /// A host may have `max_groups` groups in a minute. Once it has half of them,
    /// a new group's peer reads [`OTHER`]. Once it has all, so does every category
    /// but the few that no digest is without, which make at most 1,080 groups more.
    pub fn new(layout: Layout, max_groups: usize) -> Self {
        Self {
            open: Table::default(),
            layout,
            max_groups,
            minutes: BTreeMap::new(),
            crowded_rows: 0,
        }
    }

    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    /// How many rows have gone into a group with [`OTHER`] for want of room.
    pub fn crowded_rows(&self) -> u64 {
        self.crowded_rows
    }

    pub fn add_records(&mut self, origin: &Origin, records: &[Record]) {
        let mut table = schema::tabulate(&origin.host, records);
        for (key, value) in &origin.labels {
            table.set(key, Column::Text(Texts::repeat(Some(value), records.len())));
        }
        self.add_table(&table);
    }

    /// An absent column is null, a row with no `start` is in 1970's first minute,
    /// and one with no `weight` stands for itself.
    ///
    /// An RPC's pieces count as one if they come in one table, or if all but the last are `open`.
    pub fn add_table(&mut self, table: &Table) {
        let piece = table.column("piece");
        let is_whole = |row: usize| int(piece, row).is_none_or(|piece| piece == 0);
        if (0..table.rows()).all(is_whole) && open_rpcs(table).is_empty() {
            return self.digest(table, 0..table.rows());
        }
        let mut rows = std::mem::take(&mut self.open);
        rows.append(table.clone());
        if rows.column("size_class").is_none() {
            rows.set("size_class", Column::Text(Texts::repeat(None, rows.rows())));
        }
        stitch::table(&mut rows);
        let mut open = open_rpcs(&rows);
        open.truncate(MAX_OPEN);
        self.digest(
            &rows,
            (0..rows.rows()).filter(|row| open.binary_search(row).is_err()),
        );
        self.open = rows.take(&open);
    }

    fn digest(&mut self, table: &Table, rows: impl Iterator<Item = usize>) {
        let source = Source::new(&self.layout, table);
        // Rows with the same codes in a minute share a group, whose name is then built once.
        let mut groups = HashMap::<Vec<i64>, Vec<usize>>::default();
        let mut order = Vec::new();
        let mut codes = Vec::new();
        for row in rows.filter(|&row| source.weight(row) > 0.0) {
            source.codes(row, &mut codes);
            match groups.get_mut(&codes) {
                Some(rows) => rows.push(row),
                None => {
                    groups.insert(codes.clone(), vec![row]);
                    order.push(codes.clone());
                }
            }
        }
        for rows in order.iter().map(|codes| &groups[codes]) {
            let (start_us, categories) = (source.start_us(rows[0]), source.categories(rows[0]));
            source.add_to(self.group(start_us, categories, rows.len() as u64), rows);
        }
    }

    /// Adds a digest that was made with `layout`. What that lacks is null, and what
    /// this digester's own layout lacks is merged away.
    pub fn merge(&mut self, layout: &Layout, other: &Digest) {
        let value = |name: &String| other.categories[layout.category(name)?].clone();
        let categories = self.layout.categories.iter().map(value).collect();
        let metrics = self.layout.metrics.iter();
        let metrics: Vec<Option<usize>> = metrics
            .map(|name| layout.metric_or_stand_in(name))
            .collect();
        let digest = self.group(other.minute_us, categories, other.rows);
        digest.weight += other.weight;
        for (sum, part) in digest.budget_us.iter_mut().zip(other.budget_us) {
            *sum += part;
        }
        for (ours, theirs) in digest.metrics.iter_mut().zip(metrics) {
            if let Some(theirs) = theirs {
                ours.merge(&other.metrics[theirs]);
            }
        }
    }

    /// Takes out the minutes that ended by `time_us`, in order.
    pub fn drain_before(&mut self, time_us: i64) -> Vec<Digest> {
        self.give_up_before(time_us.saturating_sub(PIECE_WAIT_US));
        let has_ended = |(minute_us, _): &(i64, Option<String>), _: &mut Minute| {
            minute_us.saturating_add(MINUTE_US) <= time_us
        };
        let ended = self.minutes.extract_if(.., has_ended);
        let mut digests: Vec<Digest> = ended.flat_map(|(_, minute)| minute.digests).collect();
        for digest in &mut digests {
            digest.metrics.iter_mut().for_each(TDigest::compress);
        }
        digests
    }

    pub fn drain(&mut self) -> Vec<Digest> {
        self.drain_before(i64::MAX)
    }

    /// Digests the open RPCs that were last heard of before `time_us`.
    fn give_up_before(&mut self, time_us: i64) {
        let [start, duration] = ["start", "duration_us"].map(|name| self.open.column(name));
        let end_us =
            |row: usize| [start, duration].map(|column| int(column, row).unwrap_or_default());
        let is_stale =
            |&row: &usize| end_us(row).into_iter().fold(0, i64::saturating_add) < time_us;
        let (stale, kept): (Vec<usize>, Vec<usize>) = (0..self.open.rows()).partition(is_stale);
        if !stale.is_empty() {
            let open = std::mem::take(&mut self.open);
            self.digest(&open, stale.into_iter());
            self.open = open.take(&kept);
        }
    }

    /// Finds or makes a group, and counts `rows` into it.
    fn group(&mut self, start_us: i64, mut categories: Categories, rows: u64) -> &mut Digest {
        let minute_us = start_us.saturating_sub(start_us.rem_euclid(MINUTE_US));
        let host = self.layout.category("host");
        let host = host.and_then(|index| categories[index].clone());
        let minute = self.minutes.entry((minute_us, host)).or_default();

        let is_peer = |name: &str| name == "remote_addr" || name.starts_with(schema::PEER_PREFIX);
        let is_optional = |name: &str| !FIXED.contains(&name);
        let steps = [
            (self.max_groups / 2, is_peer as fn(&str) -> bool),
            (self.max_groups, is_optional),
        ];
        let mut is_crowded = false;
        for (room, gives_way) in steps {
            if minute.digests.len() < room || minute.index.contains_key(&categories) {
                break;
            }
            for (name, value) in self.layout.categories.iter().zip(&mut categories) {
                if gives_way(name) && (value.is_some() || room == self.max_groups) {
                    *value = Some(OTHER.to_owned());
                    is_crowded = true;
                }
            }
        }
        self.crowded_rows += if is_crowded { rows } else { 0 };

        let index = *minute
            .index
            .entry(categories)
            .or_insert_with_key(|categories| {
                minute.digests.push(Digest {
                    minute_us,
                    categories: categories.clone(),
                    rows: 0,
                    weight: 0.0,
                    budget_us: [0.0; Constraint::COUNT],
                    metrics: vec![TDigest::default(); self.layout.metrics.len()],
                });
                minute.digests.len() - 1
            });
        minute.digests[index].rows += rows;
        &mut minute.digests[index]
    }
}

fn int(column: Option<&Column>, row: usize) -> Option<i64> {
    column?.int(row)
}

fn has(column: Option<&Column>, row: usize, value: &str) -> bool {
    column.and_then(|column| column.text(row)) == Some(value)
}

/// Streams and multiplexed turns are not waited for: they may have no end.
fn open_rpcs(table: &Table) -> Vec<usize> {
    let [piece, kind, outcome] = ["piece", "kind", "outcome"].map(|name| table.column(name));
    let is_open = |&row: &usize| {
        has(outcome, row, Outcome::Open.name())
            && has(kind, row, Kind::Rpc.name())
            && int(piece, row).is_some()
    };
    (0..table.rows()).filter(is_open).collect()
}

/// The columns of a table that a layout reads.
struct Source<'a> {
    categories: Vec<Option<Texts>>,
    /// Each with whether its zeros are left out.
    metrics: Vec<(Option<&'a Column>, bool)>,
    budget: [Option<&'a Column>; Constraint::COUNT],
    start: Option<&'a Column>,
    weight: Option<&'a Column>,
}

impl<'a> Source<'a> {
    fn new(layout: &Layout, table: &'a Table) -> Self {
        let categories = layout.categories.iter().map(|name| category(table, name));
        Self {
            categories: categories.collect(),
            metrics: layout
                .metrics
                .iter()
                .map(|name| {
                    (
                        table
                            .column(name)
                            .or_else(|| table.column(super::stand_in(name)?)),
                        is_part(name),
                    )
                })
                .collect(),
            budget: Constraint::ALL.map(|constraint| table.column(&constraint.column())),
            start: table.column("start"),
            weight: table.column("weight"),
        }
    }

    fn start_us(&self, row: usize) -> i64 {
        int(self.start, row).unwrap_or_default()
    }

    fn weight(&self, row: usize) -> f64 {
        let weight = self.weight.and_then(|column| column.number(row));
        weight.map_or(1.0, |weight| weight.max(0.0))
    }

    fn codes(&self, row: usize, codes: &mut Vec<i64>) {
        codes.clear();
        codes.push(self.start_us(row).div_euclid(MINUTE_US));
        let code = |texts: &Texts| texts.code(row).map_or(-1, |code| code as i64);
        codes.extend(self.categories.iter().flatten().map(code));
    }

    fn categories(&self, row: usize) -> Categories {
        let value = |texts: &Option<Texts>| texts.as_ref()?.get(row).map(str::to_owned);
        self.categories.iter().map(value).collect()
    }

    /// A column at a time, so that one t-digest at a time is in cache.
    fn add_to(&self, digest: &mut Digest, rows: &[usize]) {
        let weights: Vec<f64> = rows.iter().map(|&row| self.weight(row)).collect();
        let weighted = |column: Option<&'a Column>| {
            let cells = rows.iter().zip(&weights);
            cells.filter_map(move |(&row, &weight)| Some((column?.number(row)?, weight)))
        };
        digest.weight += weights.iter().sum::<f64>();
        for (sum, &column) in digest.budget_us.iter_mut().zip(&self.budget) {
            *sum += weighted(column)
                .map(|(part, weight)| part * weight)
                .sum::<f64>();
        }
        for (metric, &(column, is_sparse)) in digest.metrics.iter_mut().zip(&self.metrics) {
            let values = weighted(column).filter(|&(value, _)| !is_sparse || value != 0.0);
            values.for_each(|(value, weight)| metric.add(value, weight));
        }
    }
}

/// A column as a category, less what would only multiply the groups.
fn category(table: &Table, name: &str) -> Option<Texts> {
    let column = table.column(name)?;
    let rows = 0..table.rows();
    Some(match name {
        "local_port" | "remote_port" => {
            let role = table.column("role");
            let is_servers = |row| has(role, row, Role::Client.name()) == (name == "remote_port");
            Texts::from_keys(rows.map(|row| column.int(row).filter(|_| is_servers(row))))
        }
        // It is what clients' digests know a service by.
        "local_addr" => {
            let role = table.column("role");
            let is_servers = |row| !has(role, row, Role::Client.name());
            Texts::from_keys(rows.map(|row| column.text(row).filter(|_| is_servers(row))))
        }
        "flags" => {
            let texts = column.to_texts();
            let keep = |names: &String| Flags::from_names(names) & (Flags::SETUP | Flags::GAVE_UP);
            let kept: Vec<Flags> = texts.values().iter().map(keep).collect();
            Texts::from_keys(rows.map(|row| Some(kept[texts.code(row)?])))
        }
        _ => column.to_texts(),
    })
}
