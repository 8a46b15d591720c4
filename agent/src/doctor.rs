//! What the agent needs of a host: each check says what is wrong and how to mend it.

use std::{
    fs,
    io::{self, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow, bail, ensure};

use crate::{
    cgroups::Cgroups,
    probe::{self, KernelTypes, Probe},
};

const OLDEST_KERNEL: (u32, u32) = (6, 1);

/// From `linux/capability.h`.
const CAP_NET_ADMIN: u32 = 12;
const CAP_SYS_ADMIN: u32 = 21;
const CAP_PERFMON: u32 = 38;
const CAP_BPF: u32 = 39;

/// What `run` needs, found by the same checks that `doctor` prints.
pub struct Preflight {
    pub types: KernelTypes,
    pub cgroups: Cgroups,
    pub watched: PathBuf,
}

pub fn preflight(cgroup: Option<&Path>) -> Result<Preflight> {
    privileges()?;
    let types = btf()?;
    let (cgroups, watched) = cgroup2(cgroup)?;
    Ok(Preflight {
        types,
        cgroups,
        watched,
    })
}

/// Prints every check. Loads the probe, and attaches nothing.
pub fn report(cgroup: Option<&Path>) -> Result<()> {
    let mut lines = Vec::new();
    let mut failures = 0;
    let mut note = |name: &str, result: Result<String>| {
        failures += usize::from(result.is_err());
        lines.push(match result {
            Ok(finding) => format!("ok    {name:<11}{finding}"),
            Err(error) => format!("FAIL  {name:<11}{error:#}"),
        });
    };
    note("kernel", kernel());
    let privileged = privileges();
    let may_load = privileged.is_ok();
    note(
        "privileges",
        privileged.map(|()| "may load and attach BPF programs".to_owned()),
    );
    note(
        "cgroup2",
        cgroup2(cgroup).map(|(_, watched)| watched.display().to_string()),
    );
    let mut missing = Vec::new();
    match btf() {
        Err(error) => note("BTF", Err(error)),
        Ok(types) => {
            note("BTF", Ok(probe::BTF_PATH.to_owned()));
            missing = types.missing_hooks().collect();
            if may_load {
                let loaded = Probe::load(&types, &probe::Options::smallest());
                note("probe", loaded.map(|_| "the kernel accepts it".to_owned()));
            }
        }
    }
    lines.extend(
        missing
            .iter()
            .map(|hook| format!("note  {:<11}{hook}", "hook")),
    );
    // A reader that has gone away changes nothing about the verdict.
    writeln!(io::stdout(), "{}", lines.join("\n")).ok();
    ensure!(
        failures == 0,
        "this host cannot record until each FAIL above is mended"
    );
    Ok(())
}

/// `run` leaves this to the verifier, since vendors backport BPF features.
fn kernel() -> Result<String> {
    let release = nix::sys::utsname::uname()?
        .release()
        .to_string_lossy()
        .into_owned();
    let mut numbers = release
        .split(|letter: char| !letter.is_ascii_digit())
        .map(str::parse::<u32>);
    let (major, minor) = OLDEST_KERNEL;
    if let (Some(Ok(first)), Some(Ok(second))) = (numbers.next(), numbers.next())
        && (first, second) < OLDEST_KERNEL
    {
        bail!(
            "Linux {release} is older than {major}.{minor}: upgrade the kernel, or model a tcpdump capture instead"
        );
    }
    Ok(format!("Linux {release}"))
}

fn privileges() -> Result<()> {
    let status =
        fs::read_to_string("/proc/self/status").context("cannot read /proc/self/status")?;
    let effective = status
        .lines()
        .find_map(|line| u64::from_str_radix(line.strip_prefix("CapEff:")?.trim(), 16).ok())
        .context("/proc/self/status lists no capabilities")?;
    let has = |capability: u32| {
        effective & (1 << capability) != 0 || effective & (1 << CAP_SYS_ADMIN) != 0
    };
    let needed = [
        (CAP_BPF, "CAP_BPF"),
        (CAP_PERFMON, "CAP_PERFMON"),
        (CAP_NET_ADMIN, "CAP_NET_ADMIN"),
    ];
    let lacking: Vec<&str> = needed
        .into_iter()
        .filter(|&(bit, _)| !has(bit))
        .map(|(_, name)| name)
        .collect();
    ensure!(
        lacking.is_empty(),
        "not permitted to load the probe without {}: run as root (sudo), or grant those capabilities",
        lacking.join(", ")
    );
    Ok(())
}

fn btf() -> Result<KernelTypes> {
    let bytes = fs::read(probe::BTF_PATH).map_err(|error| {
        anyhow!(
            "cannot read the kernel's BTF at {}: {error}. Boot a kernel built with CONFIG_DEBUG_INFO_BTF=y, \
             as Debian's and Ubuntu's are; in a container, mount the host's /sys/kernel/btf",
            probe::BTF_PATH
        )
    })?;
    KernelTypes::parse(&bytes)
        .with_context(|| format!("cannot use the kernel's BTF at {}", probe::BTF_PATH))
}

fn cgroup2(named: Option<&Path>) -> Result<(Cgroups, PathBuf)> {
    let cgroups = Cgroups::find().map_err(|error| {
        anyhow!("{error:#}: mount one, as in `mount -t cgroup2 none /sys/fs/cgroup`")
    })?;
    let watched = cgroups.resolve(named)?;
    Ok((cgroups, watched))
}
