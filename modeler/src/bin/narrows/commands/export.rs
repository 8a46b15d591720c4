//! `narrows export`.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use narrows_data::{
    ReadOptions,
    format::count,
    output::{self, Format, Partitioned, TableWriter},
    spans,
};
use narrows_render::text::summary;

use crate::{arguments::ReadArguments, console, results};

/// Write records as Parquet, CSV, JSON Lines or OpenTelemetry spans
#[derive(Args)]
#[command(after_help = "Examples:
  narrows export records/ -o rpcs.parquet
  narrows export server.pcap client.pcap --join -o rpcs.csv
  narrows export fleet/ --join --partition-by date,host -o lake
  narrows export fleet/ --since 10m --otlp -o spans.jsonl")]
pub struct Arguments {
    /// .rpcs or .digests files, folders, captures (pcap, pcapng), Parquet, Arrow, CSV or JSON. - is standard input
    #[arg(value_name = "INPUT", required = true)]
    inputs: Vec<PathBuf>,
    /// A name that ends in .parquet, .arrow, .csv or .jsonl, or with --partition-by a new folder
    #[arg(short, long, value_name = "FILE")]
    out: PathBuf,
    /// Write Hive-partitioned Parquet, by these columns or by `date` and `hour` (UTC)
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    partition_by: Vec<String>,
    /// Make one row of each RPC that both ends recorded, as `model` does
    #[arg(long)]
    join: bool,
    /// Write the agents' periodic host records instead of RPCs
    #[arg(long, conflicts_with = "join")]
    host_records: bool,
    /// Write each RPC as an OpenTelemetry span, in OTLP JSON. It implies --join, and FILE may have any name
    #[arg(long, conflicts_with_all = ["host_records", "partition_by"])]
    otlp: bool,
    #[command(flatten)]
    read: ReadArguments,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let out = &arguments.out;
    let is_partitioned = !arguments.partition_by.is_empty();
    if is_partitioned {
        Partitioned::ensure_free(out)?;
    } else if !arguments.otlp {
        Format::of(out)?;
    }
    let read = ReadOptions {
        join: arguments.join || arguments.otlp,
        merge_light: false,
        host_records: arguments.host_records,
        ..arguments.read.options_for(output::parent(out))
    };
    let rows = results::open(&arguments.inputs, &read)?;
    rows.input.ensure_spares(out)?;
    if arguments.otlp {
        let spans = count(spans::write(&rows, out)? as f64);
        console::note(&format!("Wrote {spans} spans to {}", out.display()));
        return Ok(());
    }
    let mut place = out.display().to_string();
    if is_partitioned {
        let mut folder = Partitioned::new(out, &rows.table, &arguments.partition_by)?;
        rows.for_each("writing", Ok, |table| folder.write(&table))?;
        place += &format!(", in {} partitions", count(folder.finish()? as f64));
    } else {
        let mut file = TableWriter::create(out, &rows.table)?;
        read.progress.start("writing");
        rows.for_each("writing", Ok, |table| file.write(&table))?;
        file.finish()?.commit()?;
    }
    if let Some(joined) = rows.joined {
        console::note(&summary::joined(joined));
    }
    console::note(&format!(
        "Wrote {} rows to {place}",
        count(rows.count as f64)
    ));
    Ok(())
}
