//! What the agent needs of a host: each check says what is wrong and how to mend it.

use std::{fs, path::PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use caps::{CapSet, Capability};
use serde::Serialize;

use crate::{
    cgroups::{self, Cgroups},
    cli::DoctorOptions,
    output,
    probe::{self, KernelTypes, Probe},
};

const OLDEST_KERNEL: (u32, u32) = (6, 1);

/// To load programs, to read kernel memory from them, and to attach to packets.
const NEEDED: [Capability; 3] = [
    Capability::CAP_BPF,
    Capability::CAP_PERFMON,
    Capability::CAP_NET_ADMIN,
];

/// What `run` needs, found by the same checks that `doctor` prints.
pub struct Preflight {
    pub types: KernelTypes,
    pub cgroups: Cgroups,
    pub watched: Vec<PathBuf>,
}

pub fn preflight(named: &[PathBuf]) -> Result<Preflight> {
    privileges()?;
    let types = btf()?;
    let (cgroups, watched) = cgroup2(named)?;
    if let Some(warning) = narrow_view(&cgroups, named) {
        log::warn!("{warning}");
    }
    Ok(Preflight {
        types,
        cgroups,
        watched,
    })
}

#[derive(Serialize)]
struct Check {
    name: &'static str,
    /// `ok`, `fail`, `warn` or `note`.
    result: &'static str,
    finding: String,
}

/// Prints every check. Loads the probe, and attaches nothing.
pub fn report(options: &DoctorOptions) -> Result<()> {
    let mut checks = Vec::new();
    let mut note = |name: &'static str, result: Result<String>| {
        let (result, finding) = match result {
            Ok(finding) => ("ok", finding),
            Err(error) => ("fail", format!("{error:#}")),
        };
        checks.push(Check {
            name,
            result,
            finding,
        });
    };
    note("kernel", kernel());
    let privileged = privileges();
    let may_load = privileged.is_ok();
    note(
        "privileges",
        privileged.map(|()| "may load and attach BPF programs".to_owned()),
    );
    let tree = cgroup2(&options.cgroups);
    let warning = tree
        .as_ref()
        .ok()
        .and_then(|(cgroups, _)| narrow_view(cgroups, &options.cgroups));
    note("cgroup2", tree.map(|(_, watched)| cgroups::list(&watched)));
    let mut gaps = Vec::new();
    match btf() {
        Err(error) => note("BTF", Err(error)),
        Ok(types) => {
            note("BTF", Ok(probe::BTF_PATH.to_owned()));
            gaps = types.gaps().collect();
            if may_load {
                let loaded = Probe::load(&types, &probe::Options::smallest());
                note("probe", loaded.map(|_| "the kernel accepts it".to_owned()));
            }
        }
    }
    checks.extend(warning.map(|finding| Check {
        name: "scope",
        result: "warn",
        finding,
    }));
    checks.extend(gaps.into_iter().map(|(name, finding)| Check {
        name,
        result: "note",
        finding,
    }));
    let is_ok = checks.iter().all(|check| check.result != "fail");
    let line = |check: &Check| {
        let result = check.result.replace("fail", "FAIL").replace("warn", "WARN");
        format!("{result:<6}{:<11}{}\n", check.name, check.finding)
    };
    // A reader that has gone away changes nothing about the verdict.
    output::print(match options.json {
        true => format!(
            "{:#}\n",
            serde_json::json!({ "ok": is_ok, "checks": checks })
        ),
        false => checks.iter().map(line).collect(),
    })?;
    ensure!(
        is_ok,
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
    let held = caps::read(None, CapSet::Effective).context("cannot read the capabilities")?;
    let is_lacking =
        |needed: &&Capability| !held.contains(needed) && !held.contains(&Capability::CAP_SYS_ADMIN);
    let lacking: Vec<String> = NEEDED
        .iter()
        .filter(is_lacking)
        .map(ToString::to_string)
        .collect();
    ensure!(
        lacking.is_empty(),
        "not permitted to load the probe without {}: run as root (sudo), or grant those capabilities",
        lacking.join(", ")
    );
    ensure!(
        !probe::is_bpf_filtered(),
        "the bpf system call is refused, though the capabilities are there: allow it in this container's or unit's seccomp profile"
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

fn cgroup2(named: &[PathBuf]) -> Result<(Cgroups, Vec<PathBuf>)> {
    let cgroups = Cgroups::find().map_err(|error| {
        anyhow!("{error:#}: mount one, as in `mount -t cgroup2 none /sys/fs/cgroup`")
    })?;
    let watched = cgroups.resolve(named)?;
    Ok((cgroups, watched))
}

/// With no cgroup named, the user expects the whole host.
fn narrow_view(cgroups: &Cgroups, named: &[PathBuf]) -> Option<String> {
    (named.is_empty() && cgroups.is_partial()).then(|| {
        format!(
            "{0} is one cgroup and not the host's tree, so only this container's own RPCs would be recorded: \
             mount the host's, as with -v /sys/fs/cgroup:{0}:ro",
            cgroups.mount.display()
        )
    })
}
