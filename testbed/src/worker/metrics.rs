//! The host's metrics, much as a monitoring agent would keep them: a wide table for `narrows causal`.
//!
//! Namespaces share one kernel, so in a lab all but the `tcp_` columns are the whole machine's.

use std::{collections::BTreeMap, fs, path::Path, time::Duration};

use anyhow::{Context, Result};

use crate::counters;

const PERIOD: Duration = Duration::from_millis(500);

/// The columns of the first line of `/proc/stat`, from proc_stat(5).
const CPU_MODES: [&str; 8] = [
    "user", "nice", "system", "idle", "iowait", "irq", "softirq", "steal",
];

type Reading = BTreeMap<String, String>;

/// Does `work`, and writes a row for each period of it.
pub fn recording<T>(path: &Path, work: impl FnOnce() -> Result<T>) -> Result<T> {
    let (result, readings) = counters::sampling(PERIOD, || Ok(vec![read()?]), work)?;
    fs::create_dir_all(path.parent().context("the metrics have no folder")?)?;
    let mut file = csv::Writer::from_path(path)?;
    // The last reading ends only a part of a period.
    let readings = &readings[..readings.len() - 1];
    file.write_record(readings[0].keys())?;
    readings
        .iter()
        .try_for_each(|reading| file.write_record(reading.values()))?;
    file.flush()?;
    Ok(result)
}

fn read() -> Result<Reading> {
    let mut reading = Reading::from([("timestamp".to_owned(), counters::unix_ms().to_string())]);
    let mut put = |group: &str, name: &str, value: &str| {
        reading.insert(
            format!("{group}_{}", name.trim_end_matches(':')),
            value.to_owned(),
        );
    };
    for words in lines("/proc/stat")? {
        match (words[0].as_str(), &words[1..]) {
            ("cpu", ticks) => CPU_MODES
                .iter()
                .zip(ticks)
                .for_each(|(mode, ticks)| put("cpu", mode, ticks)),
            ("ctxt", [count]) => put("context", "switches", count),
            ("processes", [count]) => put("procs", "forked", count),
            (name @ ("procs_running" | "procs_blocked"), [count]) => {
                put("procs", &name["procs_".len()..], count)
            }
            _ => (),
        }
    }
    for (group, file) in [("memory", "/proc/meminfo"), ("vmstat", "/proc/vmstat")] {
        // vmstat's `nr_` lines repeat meminfo's.
        for words in lines(file)?
            .iter()
            .filter(|words| !words[0].starts_with("nr_"))
        {
            put(group, &words[0], &words[1]);
        }
    }
    put("load", "1m", &lines("/proc/loadavg")?[0][0]);
    for resource in ["cpu", "memory", "io"] {
        // A kernel may be built or booted without these.
        let pressure = lines(&format!("/proc/pressure/{resource}")).unwrap_or_default();
        if let Some(total) = pressure
            .first()
            .and_then(|some| some.last()?.strip_prefix("total="))
        {
            put(resource, "pressure_us", total);
        }
    }
    let mut snmp = lines("/proc/thread-self/net/snmp")?;
    snmp.retain(|words| words[0] == "Tcp:");
    if let [names, values] = &snmp[..] {
        names
            .iter()
            .zip(values)
            .skip(1)
            .for_each(|(name, value)| put("tcp", name, value));
    }
    Ok(reading)
}

/// Each line's words.
fn lines(path: &str) -> Result<Vec<Vec<String>>> {
    let text = fs::read_to_string(path).with_context(|| format!("cannot read {path}"))?;
    Ok(text
        .lines()
        .map(|line| line.split_whitespace().map(str::to_owned).collect())
        .collect())
}
