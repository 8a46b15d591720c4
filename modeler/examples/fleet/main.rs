//! Writes the input of `cargo xtask bench model --fleet`.

mod resample;

use std::{env, path::Path};

use anyhow::{Result, bail};

fn main() -> Result<()> {
    let arguments: Vec<String> = env::args().skip(1).collect();
    let [recording, out, hosts, rpcs, rest @ ..] = arguments.as_slice() else {
        bail!("usage: fleet RECORDING OUT HOSTS RPCS [--both-ends]");
    };
    let fleet = resample::Fleet {
        hosts: hosts.parse()?,
        rpcs: rpcs.parse()?,
        has_both_ends: rest == ["--both-ends"],
    };
    fleet.write(Path::new(recording), Path::new(out))
}
