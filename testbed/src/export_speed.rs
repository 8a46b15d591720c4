//! How fast `narrows export` reads a capture, beside tshark extracting RTT and bytes in flight.

use std::{
    fs::{self, File},
    io,
    path::Path,
    process::{Command, Stdio},
    time::Instant,
};

use anyhow::{Result, ensure};

use crate::{
    capture::{Capture, HEADERS_ONLY},
    lab::Lab,
    nginx::{self, Nginx},
    programs,
};

/// A name, the snap length, the size of the capture, and the load's options.
const CAPTURES: [(&str, u32, u64, &str); 2] = [
    (
        "whole packets, bulk",
        1_514,
        1 << 30,
        "--sizes web-search --think-ms 20",
    ),
    (
        "headers only, small RPCs",
        HEADERS_ONLY,
        1 << 27,
        "--sizes google-rpc",
    ),
];

pub fn run() -> Result<()> {
    let mut lab = Lab::new()?;
    let (server, client) = (lab.host("server")?, lab.host("client")?);
    let link = lab.link(&server, &client)?;
    link.near.set_offload(false)?;
    Nginx::start(&lab, &server, "", "")?;
    let file = lab.scratch().join("server.pcap");
    for (name, snap_len, bytes, options) in CAPTURES {
        let capture = Capture::start(&link.near, snap_len, &file)?;
        while fs::metadata(&file)?.len() < bytes {
            let mut load = client.command(programs::sibling("narrows-testbed")?);
            load.args(["load", &format!("{}:{}", link.near.v4, nginx::PORT)]);
            programs::output(load.args(["--seconds", "1"]).args(options.split(' ')))?;
        }
        capture.stop()?;

        let mut narrows = Command::new(programs::sibling("narrows")?);
        narrows.arg("export").arg(&file);
        narrows.arg("-o").arg(lab.scratch().join("rpcs.parquet"));
        let (ours, theirs) = (seconds(&file, narrows)?, seconds(&file, tshark(&file))?);
        println!(
            "{name}, {:.2} GB: narrows {ours:.2} s, tshark {theirs:.1} s, {:.0} times as fast",
            fs::metadata(&file)?.len() as f64 / 1e9,
            theirs / ours
        );
    }
    Ok(())
}

/// With everything above TCP turned off, which is as fast as it goes.
fn tshark(file: &Path) -> Command {
    let mut tshark = Command::new("tshark");
    tshark
        .arg("-r")
        .arg(file)
        .args(["-n", "--disable-protocol", "http"])
        .args(["-o", "tcp.desegment_tcp_streams:FALSE", "-T", "fields"])
        .args([
            "-e",
            "tcp.analysis.ack_rtt",
            "-e",
            "tcp.analysis.bytes_in_flight",
        ]);
    tshark
}

/// Wall time, with `file` in the page cache.
fn seconds(file: &Path, mut reader: Command) -> Result<f64> {
    io::copy(&mut File::open(file)?, &mut io::sink())?;
    let start = Instant::now();
    let status = reader
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .status()?;
    ensure!(status.success(), "{reader:?} failed");
    Ok(start.elapsed().as_secs_f64())
}
