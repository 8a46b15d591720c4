//! The faults that can be planted in a running stack.

use std::fs;

use anyhow::Result;
use narrows_telemetry::{cause::Cause, record::Outcome};
use rand::{Rng, SeedableRng, seq::SliceRandom};
use rand_xoshiro::Xoshiro256Plus;

use crate::{
    lab::{Limits, Link},
    programs,
    stack::services::{APP_PORT, CACHE_PORT, DATABASE_PORT, Stack, WEB_PORT},
};

/// The kernel's least quota is a millisecond in each period.
const LEAST_CORES: f64 = 0.01;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tier {
    Web,
    App,
    Database,
    Cache,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// It sleeps: the shop in every request, and the database in a trigger on each order.
    Slow,
    /// Another process holds what it needs, for a part of every half second.
    Locked,
    /// Its CPU quota is a little less than it used.
    Throttled,
    Down,
    /// The switch drops some of its packets, both ways.
    Lossy,
}

#[derive(Clone, Copy, Debug)]
pub struct Fault {
    pub kind: Kind,
    pub tier: Tier,
    /// From 0 to 1.
    strength: f64,
}

impl Tier {
    pub fn service(self) -> (&'static str, u16) {
        match self {
            Self::Web => ("nginx", WEB_PORT),
            Self::App => ("gunicorn", APP_PORT),
            Self::Database => ("postgresql", DATABASE_PORT),
            Self::Cache => ("redis", CACHE_PORT),
        }
    }

    pub fn link(self, stack: &Stack) -> &Link {
        match self {
            Self::Web => &stack.web,
            Self::App => &stack.app,
            Self::Database => &stack.database,
            Self::Cache => &stack.cache,
        }
    }
}

impl Fault {
    /// Each kind in each tier that can have it, with a strength drawn at random.
    pub fn shuffled(seed: u64) -> Vec<Self> {
        let mut rng = Xoshiro256Plus::seed_from_u64(seed);
        let mut faults = Vec::new();
        for kind in [
            Kind::Slow,
            Kind::Locked,
            Kind::Throttled,
            Kind::Down,
            Kind::Lossy,
        ] {
            let tiers: &[Tier] = match kind {
                Kind::Slow | Kind::Locked => &[Tier::App, Tier::Database],
                _ => &[Tier::Web, Tier::App, Tier::Database, Tier::Cache],
            };
            faults.extend(tiers.iter().map(|&tier| Self {
                kind,
                tier,
                strength: rng.gen_range(0.0..1.0),
            }));
        }
        faults.shuffle(&mut rng);
        faults
    }

    pub fn name(&self) -> String {
        format!("fault-{:?}-{}", self.kind, self.tier.service().0).to_lowercase()
    }

    pub fn is_short(&self) -> bool {
        matches!(
            (self.kind, self.tier),
            (Kind::Locked, Tier::Database) | (Kind::Down, Tier::Cache)
        )
    }

    /// The names that are right for it. The first is the usual one.
    pub fn causes(&self) -> Vec<&'static str> {
        match self.kind {
            Kind::Slow => vec![Cause::Sleep.name()],
            Kind::Locked => vec![Cause::Lock.name()],
            Kind::Throttled => vec![Cause::CpuQuota.name()],
            Kind::Down => vec![Outcome::ConnectFailed.name()],
            Kind::Lossy => vec![Cause::PacketLoss.name(), Cause::SynLoss.name()],
        }
    }

    /// What `whatif` must lift for the healthy stack to be the mended twin. The database sleeps when healthy too.
    pub fn lifting(&self) -> Option<Vec<String>> {
        let only = format!("--only=service={}", self.tier.service().0);
        let lift = format!("--lift={}", self.causes().join(","));
        match (self.kind, self.tier) {
            (Kind::Down, _) | (Kind::Slow, Tier::Database) => None,
            (Kind::Lossy, _) => Some(vec![lift]),
            _ => Some(vec![lift, only]),
        }
    }

    /// `cores` is what the tier used while it was healthy.
    pub fn plant(&self, stack: &Stack, cores: f64) -> Result<()> {
        let between = |mild: f64, harsh: f64| mild + self.strength * (harsh - mild);
        let (lab, link) = (&stack.lab, self.tier.link(stack));
        let node = &link.near.node;
        let held = between(0.1, 0.25);
        match (self.kind, self.tier) {
            (Kind::Slow, Tier::Database) => {
                let trigger = format!(
                    "CREATE FUNCTION audit() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep({}); RETURN NEW; END';
                     CREATE TRIGGER audit AFTER UPDATE ON items FOR EACH ROW EXECUTE FUNCTION audit()",
                    between(0.1, 0.3)
                );
                programs::output(&mut stack.sql(&trigger)?).map(drop)
            }
            (Kind::Slow, _) => Ok(fs::write(
                lab.scratch().join("delay"),
                between(0.015, 0.06).to_string(),
            )?),
            (Kind::Locked, Tier::Database) => {
                let batch = format!(
                    "DO 'BEGIN FOR round IN 1..120 LOOP LOCK TABLE items; PERFORM pg_sleep({held}); COMMIT; PERFORM pg_sleep({}); END LOOP; END'",
                    0.5 - held
                );
                lab.start("batch", stack.sql(&batch)?).map(drop)
            }
            (Kind::Locked, _) => {
                let mut shell = node.command("sh");
                shell.arg("-c").arg(format!(
                    "for _ in $(seq 120); do flock catalogue sleep {held}; sleep {}; done",
                    0.5 - held
                ));
                lab.start("batch", shell).map(drop)
            }
            (Kind::Throttled, _) => {
                let cores = Some((between(0.9, 0.6) * cores).max(LEAST_CORES));
                lab.limit(
                    node,
                    Limits {
                        cores,
                        ..Limits::default()
                    },
                )?
                .impose(node)
            }
            (Kind::Down, _) => node.cgroup().kill(),
            (Kind::Lossy, _) => ["saddr", "daddr"].into_iter().try_for_each(|end| {
                let per_mille = between(10.0, 30.0);
                link.far.node.drop_in_transit(&format!(
                    "ip {end} {} numgen random mod 1000 < {per_mille:.0}",
                    link.near.v4
                ))
            }),
        }
    }
}
