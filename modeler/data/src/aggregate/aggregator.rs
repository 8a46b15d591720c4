//! Condenses rows, or other digests, into one digest for each minute and group.
//!
//! Input comes in parts. A first look at them all says when a host's minute can get
//! no more, so only the minutes still open are held.

use std::collections::{BTreeMap, VecDeque};

use foldhash::HashMap;
use narrows_telemetry::digest::{Digest, Digester, Layout};
use polars_core::prelude::DataFrame;

use crate::table::{self, Cells};

type Host = Option<String>;

pub struct Aggregator {
    layout: Layout,
    max_groups: usize,
    /// For each host, its earliest start in each part that has it and is still to come.
    ahead: HashMap<Host, VecDeque<i64>>,
    open: HashMap<Host, Digester>,
    pub crowded_rows: u64,
}

fn by_host(table: &DataFrame) -> BTreeMap<Option<&str>, Vec<usize>> {
    let hosts = Cells::of(table, "host");
    let mut rows = BTreeMap::<_, Vec<usize>>::new();
    (0..table.height()).for_each(|row| rows.entry(hosts.text(row)).or_default().push(row));
    rows
}

/// Each host's first start in one part.
pub fn earliest(part: &DataFrame) -> Vec<(Host, i64)> {
    let start = Cells::of(part, "start");
    let first = |(host, rows): (Option<&str>, Vec<usize>)| {
        let starts = rows.iter().map(|&row| start.int(row).unwrap_or_default());
        Some((host.map(str::to_owned), starts.min()?))
    };
    by_host(part).into_iter().filter_map(first).collect()
}

impl Aggregator {
    pub fn new(layout: Layout, max_groups: usize) -> Self {
        Self {
            layout,
            max_groups,
            ahead: HashMap::default(),
            open: HashMap::default(),
            crowded_rows: 0,
        }
    }

    /// Takes the [`earliest`] of every part, in order, before the first is added.
    pub fn expect(&mut self, earliest: Vec<(Host, i64)>) {
        for (host, start) in earliest {
            self.ahead.entry(host).or_default().push_back(start);
        }
    }

    /// Gives the digests that are now whole.
    pub fn add_rows(&mut self, part: &DataFrame) -> Vec<Digest> {
        self.add(part, |digester, rows| {
            digester.add_table(&table::to_block(&table::take(part, rows)))
        })
    }

    /// `part` has a row for each of `digests`.
    pub fn add_digests(
        &mut self,
        part: &DataFrame,
        layout: &Layout,
        digests: &[Digest],
    ) -> Vec<Digest> {
        self.add(part, |digester, rows| {
            rows.iter()
                .for_each(|&row| digester.merge(layout, &digests[row]))
        })
    }

    fn add(&mut self, part: &DataFrame, add: impl Fn(&mut Digester, &[usize])) -> Vec<Digest> {
        let mut whole = Vec::new();
        for (host, rows) in by_host(part) {
            let host = host.map(str::to_owned);
            let ahead = self.ahead.entry(host.clone()).or_default();
            ahead.pop_front();
            let digester = self
                .open
                .entry(host)
                .or_insert_with(|| Digester::new(self.layout.clone(), self.max_groups));
            let crowded = digester.crowded_rows();
            add(digester, &rows);
            whole.extend(digester.drain_before(ahead.iter().copied().min().unwrap_or(i64::MAX)));
            self.crowded_rows += digester.crowded_rows() - crowded;
        }
        whole
    }

    /// What is left, if the input changed after the first look.
    pub fn finish(&mut self) -> Vec<Digest> {
        self.open.values_mut().flat_map(Digester::drain).collect()
    }
}
