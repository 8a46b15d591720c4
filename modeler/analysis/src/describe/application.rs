//! Two waits look like a slow program and are not: waiting for an upstream, and
//! being throttled. This says so when the records account for the time.

use foldhash::HashMap;
use narrows_data::{format::percent, input::Spell, rows::Sorts, table::Cells};
use narrows_telemetry::{budget::Constraint, schema::PEER_PREFIX};

use crate::dataset::Dataset;

/// An explanation must cover this share of a blob's `application` time.
const EXPLAINS: f64 = 0.25;

pub fn explanations(data: &Dataset<'_>, rows: &[usize]) -> Vec<String> {
    // A client's row holds nothing of its server's process.
    let sorts = Sorts::of(data.table);
    let rows = &Vec::from_iter(rows.iter().copied().filter(|&row| !sorts.is_client(row)));
    let application = Cells::of(data.table, &Constraint::Application.column());
    let spent: f64 = rows
        .iter()
        .map(|&row| data.weights[row] * application.number(row).unwrap_or_default())
        .sum();
    let explanations = [
        (outbound_us(data, rows), "the process's own outbound RPCs"),
        (throttled_us(data, rows), "its cgroup's CPU throttling"),
    ];
    let say = |(micros, what): (f64, &str)| {
        (spent > 0.0 && micros >= EXPLAINS * spent).then(|| {
            format!(
                "{what} can account for {} of that time",
                percent((micros / spent).min(1.0))
            )
        })
    };
    explanations.into_iter().filter_map(say).collect()
}

/// For each row, the time of the calls that its process began and ended within it.
fn outbound_us(data: &Dataset<'_>, rows: &[usize]) -> f64 {
    let column = |name: &str| Cells::of(data.table, name);
    let [host, pid, start, duration] = ["host", "pid", "start", "duration_us"].map(column);
    let [peer_host, peer_pid, peer_start] =
        ["host", "pid", "start"].map(|name| column(&format!("{PEER_PREFIX}{name}")));
    let sorts = Sorts::of(data.table);
    let call = |row: usize| {
        // A joined row is filed under its server, and keeps the caller as its peer.
        let (host, pid, start) = if sorts.is_client(row) {
            (host, pid, start)
        } else {
            (peer_host, peer_pid, peer_start)
        };
        Some((
            (host.text(row)?, pid.int(row)?),
            (start.int(row)?, duration.int(row)?, data.weights[row]),
        ))
    };
    let mut calls = HashMap::<(&str, i64), Vec<(i64, i64, f64)>>::default();
    for (process, call) in (0..data.table.height()).filter_map(call) {
        calls.entry(process).or_default().push(call);
    }
    calls
        .values_mut()
        .for_each(|calls| calls.sort_by_key(|&(start, ..)| start));

    // A busy process has other requests' calls under way too, so each row gets at most its own length.
    const LOOKED_AT: usize = 64;
    let covered = |&row: &usize| {
        let calls = calls.get(&(host.text(row)?, pid.int(row)?))?;
        let (begin, length) = (start.int(row)?, duration.int(row)?);
        let later = calls[calls.partition_point(|&(start, ..)| start < begin)..]
            .iter()
            .take(LOOKED_AT);
        let inside = later.filter(|&&(start, duration, _)| {
            start.saturating_add(duration) <= begin.saturating_add(length)
        });
        Some(
            data.weights[row]
                * inside
                    .map(|&(_, duration, weight)| weight * duration as f64)
                    .sum::<f64>()
                    .min(length as f64),
        )
    };
    rows.iter().filter_map(covered).sum()
}

/// A cgroup's throttling between two readings is shared among its rows of that time, by their
/// `application` time. This is the part of it that falls to `rows`, and no more than their own.
fn throttled_us(data: &Dataset<'_>, rows: &[usize]) -> f64 {
    let [host, cgroup, start, application] =
        ["host", "cgroup", "start", &Constraint::Application.column()]
            .map(|name| Cells::of(data.table, name));
    let cgroup_of = |row: usize| host.text(row).zip(cgroup.text(row));
    // For each cgroup that was throttled: its spells in order, each with the time of these rows and of all.
    let mut cgroups = HashMap::<_, Vec<(&Spell, [f64; 2])>>::default();
    for (host, cgroup) in rows.iter().filter_map(|&row| cgroup_of(row)) {
        cgroups.entry((host, cgroup)).or_insert_with(|| {
            let spells = data.host_records.throttling(host, cgroup).iter();
            let mut spells: Vec<_> = spells.map(|spell| (spell, [0.0; 2])).collect();
            spells.sort_by_key(|(spell, _)| spell.times_us.start);
            spells
        });
    }
    cgroups.retain(|_, spells| !spells.is_empty());
    if cgroups.is_empty() {
        return 0.0;
    }
    let mut add = |row: usize, sum: usize| {
        let (spells, start) = (cgroups.get_mut(&cgroup_of(row)?)?, start.int(row)?);
        let at = spells.partition_point(|(spell, _)| spell.times_us.end <= start);
        let (_, sums) = spells
            .get_mut(at)
            .filter(|(spell, _)| spell.times_us.contains(&start))?;
        sums[sum] += data.weights[row] * application.number(row)?;
        Some(())
    };
    rows.iter().for_each(|&row| _ = add(row, 0));
    (0..data.table.height()).for_each(|row| _ = add(row, 1));
    let share = |(spell, [own, all]): (&Spell, [f64; 2])| {
        own * (spell.throttled_us as f64 / all.max(1.0)).min(1.0)
    };
    cgroups.into_values().flatten().map(share).sum()
}
