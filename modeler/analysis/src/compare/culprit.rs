//! Finds the deepest service whose own time or failures explain a regression.
//!
//! It starts at the service that lost the most time, and goes down a call for as long as that
//! explains more than the service's own waits do.

use foldhash::HashMap;
use narrows_data::{
    rows::{CauseTimes, Sorts},
    table::Cells,
};
use narrows_telemetry::{cause::Cause, record::Role, schema};

use super::changes::{Culprit, ServiceChange, Verdict};
use crate::{
    dataset::Dataset,
    describe::Remedy,
    services::{Groups, Name, Service, ServiceMap},
};

/// Failures that took no time come before any wait if they rose by this share of a service's RPCs.
const MANY_FAILURES: f64 = 0.02;

/// A queue for workers is put down to their work if that has grown by this share.
const LONGER_WORK: f64 = 0.5;

/// A call explains a caller's change only if it accounts for this share of it.
const EXPLAINS: f64 = 0.25;

/// A fault of the path is a caller's if its own RPCs gained this share as much from it as its calls did.
const SHARED_PATH: f64 = 0.2;

/// Microseconds by cause, on average over a service's RPCs.
type Means = [f64; Cause::COUNT];

pub struct Search<'a> {
    pub data: &'a Dataset<'a>,
    pub changes: &'a [ServiceChange],
    pub maps: &'a [ServiceMap; 2],
    pub later: &'a Groups,
}

impl Search<'_> {
    pub fn culprit(&self) -> Option<Culprit> {
        let refusing = self.refusing();
        match refusing
            .as_ref()
            .is_some_and(|&(_, rise)| rise >= MANY_FAILURES)
        {
            true => refusing.map(|(culprit, _)| culprit),
            false => self.slowest().or(refusing.map(|(culprit, _)| culprit)),
        }
    }

    fn regressions(&self) -> impl Iterator<Item = &ServiceChange> {
        self.changes
            .iter()
            .filter(|change| change.verdict == Verdict::Regression)
    }

    /// Of the services that fail at once, the worst that calls none of the others, with the rise in its share of failures.
    fn refusing(&self) -> Option<(Culprit, f64)> {
        let rise = |change: &ServiceChange| {
            let after = change
                .after
                .as_ref()
                .filter(|totals| 2.0 * totals.failed_slowly < totals.failed)?;
            let failures = change
                .changes
                .iter()
                .find(|change| change.is_of_share() && change.rose())?;
            Some((failures.after - failures.before, after.rpcs))
        };
        let failing: Vec<_> = self
            .regressions()
            .filter_map(|change| Some((change, rise(change)?)))
            .collect();
        let is_deepest = |name: &Name| {
            let mut calls = self.maps[1].calls_from(name);
            !calls.any(|call| failing.iter().any(|(other, _)| call.is_to(&other.name)))
        };
        let rank = |(change, (rise, rpcs)): &(&ServiceChange, (f64, f64))| {
            (is_deepest(&change.name), (rise * rpcs) as u64)
        };
        let &(change, (rise, _)) = failing.iter().max_by_key(|failing| rank(failing))?;
        let culprit = Culprit {
            name: change.name.clone(),
            cause: change.after.as_ref()?.failure()?.to_owned(),
            callers: self.callers_of(&change.name),
            added_us: None,
            remedy: None,
        };
        Some((culprit, rise))
    }

    /// Up the busiest calls, the outermost first.
    fn callers_of(&self, name: &Name) -> Vec<Name> {
        let (map, mut path) = (&self.maps[1], vec![name.clone()]);
        loop {
            let calls = map.calls.iter().filter(|call| call.is_to(&path[0]));
            let callers = calls.filter_map(|call| {
                let is_caller = |service: &&Service| {
                    service.name.service == call.from && !path.contains(&service.name)
                };
                Some((map.services.iter().find(is_caller)?, call.rpcs))
            });
            match callers.max_by(|one, other| one.1.total_cmp(&other.1)) {
                Some((caller, _)) => path.insert(0, caller.name.clone()),
                None => return path[..path.len() - 1].to_vec(),
            }
        }
    }

    fn slowest(&self) -> Option<Culprit> {
        let lost = |change: &ServiceChange| {
            let added_us: f64 = self.added(&change.name)?.iter().sum();
            Some(added_us * change.after.as_ref()?.rpcs).filter(|&lost_us| lost_us > 0.0)
        };
        let losers = self
            .regressions()
            .filter_map(|change| Some((&change.name, lost(change)?)));
        let mut path = vec![
            losers
                .max_by(|one, other| one.1.total_cmp(&other.1))?
                .0
                .clone(),
        ];
        while let Some(callee) = self.callee_to_blame(&path) {
            path.push(callee);
        }
        let mut name = path.pop()?;
        let (cause, mut added_us) = self.cause_at(&name, &path)?;
        let mut remedy = self.remedy(&name, cause);
        if let Some(caller) = self.caller_to_blame(&name, cause, added_us, &remedy) {
            name = caller;
            if Cause::OF_PATHS.contains(&cause) {
                (added_us, remedy) = (
                    self.added(&name)?[cause as usize],
                    self.remedy(&name, cause),
                );
            }
        }
        Some(Culprit {
            callers: self.callers_of(&name),
            name,
            cause: cause.name().to_owned(),
            added_us: Some(added_us),
            remedy: Some(remedy),
        })
    }

    fn means(&self, side: usize, name: &Name) -> Option<Means> {
        let service = self.maps[side].service(name)?;
        let totals = &service.totals;
        let mean_us =
            1e6 * service.seconds() / (totals.rpcs - totals.failed + totals.failed_slowly).max(1.0);
        let mut means = Cause::ALL.map(|cause| mean_us * totals.share_of(cause));
        let unlinked_us =
            mean_us * self.maps[side].waiting_share(service) - means[Cause::Upstream as usize];
        means[Cause::Upstream as usize] += unlinked_us;
        means[Cause::Unknown as usize] -= unlinked_us;
        Some(means)
    }

    /// What each cause added to a service's mean. A queue that only follows from longer work is left out.
    fn added(&self, name: &Name) -> Option<Means> {
        let (before, after) = (self.means(0, name)?, self.means(1, name)?);
        let work = |means: &Means| {
            let is_work = |cause: &Cause| !Cause::QUEUES.contains(cause);
            Cause::ALL
                .into_iter()
                .filter(is_work)
                .map(|cause| means[cause as usize])
                .sum::<f64>()
        };
        let has_longer_work = work(&after) > (1.0 + LONGER_WORK) * work(&before);
        Some(Cause::ALL.map(
            |cause| match has_longer_work && Cause::QUEUES.contains(&cause) {
                true => 0.0,
                false => after[cause as usize] - before[cause as usize],
            },
        ))
    }

    fn largest_own(&self, name: &Name, with_calls: bool) -> Option<(Cause, f64)> {
        let causes = Cause::ALL.into_iter().zip(self.added(name)?);
        causes
            .filter(|&(cause, _)| with_calls || cause != Cause::Upstream)
            .max_by(|one, other| one.1.total_cmp(&other.1))
    }

    /// What each service that it calls, but for those on the `path` to it, added to its mean.
    fn added_by_callees(&self, name: &Name, path: &[Name]) -> Option<Vec<(Name, f64)>> {
        let (map, upstream_us) = (&self.maps[1], self.added(name)?[Cause::Upstream as usize]);
        let rpcs = map.service(name)?.totals.rpcs.max(1.0);
        let explained = map.calls_from(name).filter_map(|call| {
            let callee =
                Some(call.callee()).filter(|callee| callee != name && !path.contains(callee))?;
            let each_us = self.means(1, &callee)?.iter().sum::<f64>()
                - self.means(0, &callee)?.iter().sum::<f64>();
            Some((callee, (each_us * call.rpcs / rpcs).min(upstream_us)))
        });
        Some(explained.collect())
    }

    /// Whether this much of a service's change is worth naming.
    fn explains(&self, name: &Name, added_us: f64) -> bool {
        self.added(name)
            .is_some_and(|added| added_us >= EXPLAINS * added.iter().sum::<f64>())
    }

    /// The service whose slower answers explain more of the last one's change than its own waits do.
    fn callee_to_blame(&self, path: &[Name]) -> Option<Name> {
        let name = path.last()?;
        let callees = self.added_by_callees(name, path)?.into_iter();
        let (callee, explained_us) = callees.max_by(|one, other| one.1.total_cmp(&other.1))?;
        (explained_us > self.largest_own(name, false)?.1 && self.explains(name, explained_us))
            .then_some(callee)
    }

    /// Where the search has ended. Its own wait is larger than any one callee's, and `upstream` as their sum would hide it.
    fn cause_at(&self, name: &Name, path: &[Name]) -> Option<(Cause, f64)> {
        let (own, largest) = (
            self.largest_own(name, false)?,
            self.largest_own(name, true)?,
        );
        let explained_us: f64 = self
            .added_by_callees(name, path)?
            .iter()
            .map(|callee| callee.1)
            .sum();
        match own.1 >= largest.1 - explained_us && self.explains(name, own.1) {
            true => Some(own),
            false => Some(largest),
        }
    }

    /// A wait in a call is the caller's if the evidence is at its end, or if it is the end that several bad paths share.
    fn caller_to_blame(
        &self,
        name: &Name,
        cause: Cause,
        added_us: f64,
        remedy: &Remedy,
    ) -> Option<Name> {
        let callers = Cells::of(self.data.table, schema::CALLER);
        let (sorts, mut times) = (Sorts::of(self.data.table), HashMap::<&str, f64>::default());
        for &row in self.later.working.get(name)? {
            *times
                .entry(callers.text(row).unwrap_or_default())
                .or_default() += self.data.weights[row] * sorts.time_us(row);
        }
        let all_us: f64 = times.values().sum();
        let (caller, _) = times
            .into_iter()
            .find(|&(_, own_us)| 2.0 * own_us > all_us)?;
        let mut names = self.maps[1].services.iter().map(|service| &service.name);
        let caller = names.find(|other| other.service == caller && *other != name)?;
        let is_callers = match Cause::OF_PATHS.contains(&cause) {
            true => {
                self.added(caller)?[cause as usize] >= SHARED_PATH * added_us
                    && !self.has_own_bad_path(name, cause)
            }
            false => cause != Cause::Unknown && remedy.end.as_deref() == Some(Role::Client.name()),
        };
        is_callers.then(|| caller.clone())
    }

    /// Whether the calls that a service makes show a fault of the path too.
    fn has_own_bad_path(&self, name: &Name, cause: Cause) -> bool {
        let added_us = |name: &Name| self.added(name).map_or(0.0, |added| added[cause as usize]);
        let mut calls = self.maps[1].calls_from(name);
        calls.any(|call| added_us(&call.callee()) >= SHARED_PATH * added_us(name))
    }

    /// Its evidence is of the RPCs that waited at least half as long as the average, since many may not have waited at all.
    fn remedy(&self, name: &Name, cause: Cause) -> Remedy {
        let Dataset { table, weights, .. } = self.data;
        let rows = self.later.working.get(name).map_or(&[][..], Vec::as_slice);
        let times = CauseTimes::of(table);
        let mean_us = self
            .means(1, name)
            .map_or(0.0, |means| means[cause as usize]);
        let is_long =
            |&row: &usize| times.leading(row) == cause && 2.0 * times.part(row, cause) > mean_us;
        match Vec::from_iter(rows.iter().copied().filter(is_long)) {
            long if long.is_empty() => Remedy::of(table, weights, rows, cause),
            long => Remedy::shown_by(&long, table, weights, rows, cause),
        }
    }
}
