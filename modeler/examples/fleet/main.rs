//! Writes the inputs of `cargo xtask bench model --fleet` and `--links`.

mod repeat;
mod resample;

use std::{env, path::Path};

use anyhow::{Result, bail};

fn main() -> Result<()> {
    let arguments: Vec<String> = env::args().skip(1).collect();
    if let [recording, out, rows] = arguments.as_slice() {
        return repeat::write(Path::new(recording), Path::new(out), rows.parse()?);
    }
    let [recording, out, hosts, rpcs, rest @ ..] = arguments.as_slice() else {
        bail!("usage: fleet RECORDING OUT HOSTS RPCS [--both-ends], or fleet RECORDING OUT ROWS");
    };
    let fleet = resample::Fleet {
        hosts: hosts.parse()?,
        rpcs: rpcs.parse()?,
        has_both_ends: rest == ["--both-ends"],
    };
    fleet.write(Path::new(recording), Path::new(out))
}
