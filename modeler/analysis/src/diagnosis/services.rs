//! Sorts rows by the service that answered them.

use std::net::Ipv6Addr;

use foldhash::HashMap;
use narrows_data::{DataFrame, rows::Sorts, table::Cells};
use narrows_telemetry::event::service_name;

/// Each service, as `NAME:PORT`, with its rows in order. Where no row names its program, its address
/// stands in. Set-up is left out, since its time is its first RPC's.
pub fn split(table: &DataFrame) -> Vec<(String, Vec<usize>)> {
    let sorts = Sorts::of(table);
    let [process, unit, container, container_name] =
        ["process", "unit", "container", "container_name"].map(|name| Cells::of(table, name));
    let [local, remote] = [["local_addr", "local_port"], ["remote_addr", "remote_port"]]
        .map(|names| names.map(|name| Cells::of(table, name)));
    let address = |row: usize| {
        let [address, port] = if sorts.is_client(row) {
            &remote
        } else {
            &local
        };
        (address.text(row), port.int(row))
    };
    let program = |row: usize| {
        let named = service_name(
            (container.text(row), container_name.text(row)),
            unit.text(row),
        );
        named
            .or(process.text(row))
            .filter(|_| !sorts.is_client(row))
    };
    let rows =
        || (0..table.height()).filter(|&row| sorts.time_us(row) > 0.0 || sorts.is_plain(row));

    // A row that only its client recorded, or that no process read, takes the name that others give its address.
    let mut programs = HashMap::<_, Option<&str>>::default();
    for (row, name) in rows().filter_map(|row| Some((row, program(row)?))) {
        programs
            .entry(address(row))
            .or_insert(Some(name))
            .take_if(|known| *known != name);
    }
    let mut services = HashMap::<(Option<&str>, Option<i64>), Vec<usize>>::default();
    for row in rows() {
        let (host, port) = address(row);
        let name = program(row).or_else(|| *programs.get(&(host, port))?);
        services.entry((name.or(host), port)).or_default().push(row);
    }
    let named = services.into_iter().map(|(key, rows)| (label(key), rows));
    named.collect()
}

fn label((name, port): (Option<&str>, Option<i64>)) -> String {
    match (name, port) {
        (Some(name), Some(port)) if name.parse::<Ipv6Addr>().is_ok() => format!("[{name}]:{port}"),
        (Some(name), Some(port)) => format!("{name}:{port}"),
        (Some(name), None) => name.to_owned(),
        (None, Some(port)) => format!("port {port}"),
        (None, None) => "(unnamed)".to_owned(),
    }
}
