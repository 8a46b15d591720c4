//! Checks each call's `parent` against the request ids that the programs log.

use std::{collections::HashMap, fs, path::Path};

use anyhow::{Result, ensure};
use serde::Deserialize;

use crate::{
    counters,
    experiment::{findings::Judged, rows::Rows},
    stack::{
        customers::Customers,
        judge::claim,
        services::{Stack, WEB_PORT},
        shop::Shop,
    },
};

const AT_ONCE: u32 = 32;
const TRACE: &str = "trace.csv";

/// The share of links that must be right, and of calls that must have one.
const FOR_THREADS: f64 = 0.99;
const FOR_LOOPS: f64 = 0.9;

/// A request to nginx, its call to the shop, and the shop's two.
const TREE_ROWS: usize = 4;

pub struct Trial {
    pub name: &'static str,
    pub is_short: bool,
    shop: Shop,
    route: &'static [(&'static str, u32)],
    options: &'static [&'static str],
}

/// A request or a call, as the program that served or made it saw it.
#[derive(Deserialize)]
struct Logged {
    server_port: u16,
    client_port: u16,
    start_us: i64,
    end_us: i64,
    request: String,
}

#[derive(Default)]
struct Links {
    calls: f64,
    linked: f64,
    right: f64,
}

impl Trial {
    #[rustfmt::skip]
    pub const ALL: [Self; 8] = [
        Self { is_short: true, ..Self::new("links-threads", Shop::Threads(AT_ONCE)) },
        Self::new("links-processes", Shop::Processes(AT_ONCE)),
        Self::new("links-node", Shop::Node),
        Self::new("links-asyncio", Shop::Asyncio),
        Self::new("links-go", Shop::Go),
        Self { route: &[("item", 1)], ..Self::new("links-saturated", Shop::Threads(AT_ONCE)) },
        Self { options: &["--sample", "4"], is_short: true, ..Self::new("links-sampled-threads", Shop::Threads(AT_ONCE)) },
        Self { options: &["--sample", "4"], ..Self::new("links-sampled-node", Shop::Node) },
    ];

    const fn new(name: &'static str, shop: Shop) -> Self {
        Self {
            name,
            is_short: false,
            shop,
            route: &[("search", 1)],
            options: &[],
        }
    }

    pub fn run(&self, seed: u64, folder: &Path) -> Result<Vec<Judged>> {
        self.record(seed, folder)?;
        let rows = Rows::joined(&folder.join("records"))?;
        let requests = requests_of(&rows, counters::read(&folder.join(TRACE))?);
        let by_id: HashMap<&str, usize> = requests
            .keys()
            .map(|&row| (rows.text(row, "id"), row))
            .collect();
        let parent = |row: usize| by_id.get(rows.text(row, "parent")).copied();

        let judge = |caller: &str, least: f64| {
            let mut links = Links::default();
            for (&row, request) in requests
                .iter()
                .filter(|(row, _)| rows.text(**row, "caller") == caller)
            {
                links.calls += 1.0;
                links.linked += f64::from(!rows.text(row, "parent").is_empty());
                links.right +=
                    f64::from(parent(row).is_some_and(|parent| requests[&parent] == *request));
            }
            links.claim(caller, least)
        };
        let for_shop = match self.shop {
            Shop::Threads(_) | Shop::Processes(_) => FOR_THREADS,
            Shop::Node | Shop::Asyncio | Shop::Go => FOR_LOOPS,
        };

        let mut sizes = HashMap::<usize, usize>::new();
        for &row in requests.keys() {
            let ancestors = std::iter::successors(Some(row), |&row| parent(row)).take(TREE_ROWS);
            let root = ancestors
                .last()
                .filter(|root| requests[root] == requests[&row]);
            root.inspect(|&root| *sizes.entry(root).or_default() += 1);
        }
        sizes.retain(|&root, _| {
            rows.text(root, "role") != "client"
                && rows.text(root, "recording_tier") != "light"
                && rows.number(root, "server_port") == Some(WEB_PORT.into())
        });
        ensure!(!sizes.is_empty(), "no request to nginx was recorded");
        let whole = sizes.values().filter(|&&size| size == TREE_ROWS).count();
        let share = whole as f64 / sizes.len() as f64;
        let found = format!("{:.1}% of {}", 100.0 * share, sizes.len());
        let trees = claim(
            "detailed requests whose trees are whole".to_owned(),
            found,
            share,
            share >= FOR_LOOPS,
        );
        Ok(vec![
            judge("nginx", FOR_LOOPS),
            judge(self.shop.service(), for_shop),
            trees,
        ])
    }

    fn record(&self, seed: u64, folder: &Path) -> Result<()> {
        fs::create_dir_all(folder)?;
        let stack = Stack::start(self.shop, 511)?;
        // None of them pauses.
        let customers = Customers {
            per_sec: 100_000,
            customers: AT_ONCE,
            routes: self.route,
            ..Customers::usual(12, seed)
        };
        customers.warm_up(&stack)?;
        let trace = stack.lab.scratch().join(TRACE);
        fs::write(&trace, "server_port,client_port,start_us,end_us,request\n")?;
        let agents = stack.watch(&folder.join("records"), self.options)?;
        customers.run(&stack, &folder.join("client.csv"))?;
        agents
            .into_iter()
            .try_for_each(|agent| agent.stop().map(drop))?;
        fs::copy(trace, folder.join(TRACE))?;
        Ok(())
    }
}

impl Links {
    fn claim(&self, caller: &str, least: f64) -> Judged {
        let (right, null) = (self.right / self.linked, 1.0 - self.linked / self.calls);
        let found = format!(
            "{:.1}% of {}, {:.1}% null",
            100.0 * right,
            self.linked,
            100.0 * null
        );
        claim(
            format!("links of {caller}'s calls that are right"),
            found,
            right,
            right >= least,
        )
    }
}

/// The request id of each row that a program logged: that of the line, among its connection's, that overlaps it most.
fn requests_of(rows: &Rows, trace: Vec<Logged>) -> HashMap<usize, String> {
    let mut connections = HashMap::<(u16, u16), Vec<Logged>>::new();
    for line in trace {
        connections
            .entry((line.server_port, line.client_port))
            .or_default()
            .push(line);
    }
    let request = |row: usize| {
        let is_plain =
            rows.text(row, "kind") == "rpc" && !rows.text(row, "flags").contains("setup");
        let own_port = if rows.text(row, "role") == "client" {
            "local_port"
        } else {
            "remote_port"
        };
        let [server, client] =
            ["server_port", own_port].map(|name| rows.text(row, name).parse().ok());
        let start = rows
            .text(row, "start")
            .parse::<jiff::Timestamp>()
            .ok()?
            .as_microsecond();
        let end = start + rows.number(row, "duration_us")? as i64;
        let overlap = |line: &&Logged| line.end_us.min(end) - line.start_us.max(start);
        let line = connections
            .get(&(server?, client?))?
            .iter()
            .max_by_key(overlap)?;
        (is_plain && overlap(&line) >= 0).then(|| (row, line.request.clone()))
    };
    (0..rows.len()).filter_map(request).collect()
}
