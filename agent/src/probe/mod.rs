//! Loads and attaches the kernel probe. Only this module knows its layout.
//!
//! Every attachment is a BPF link held by this process, so the kernel removes
//! it however the process ends.

mod btf;
mod calls;
mod clues;
mod split_btf;
mod translate;

use std::{fs::File, path::PathBuf, thread};

use anyhow::{Context, Result, anyhow, ensure};
use aya::{
    Ebpf, EbpfLoader,
    maps::{Array, Map, MapData, PerCpuArray, RingBuf},
    programs::{
        BtfTracePoint, CgroupAttachMode, CgroupSkb, CgroupSkbAttachType, Program, ProgramError,
    },
};
use aya_log::EbpfLogger;
use narrows_agent_ebpf::control::{KEPT_FOR_PARENT, Loss, MAX_RINGS, MAX_SERVER_PORTS, Settings};
use narrows_telemetry::units::Instant;

use self::btf::Group;
pub use self::{
    btf::{BTF_PATH, KernelTypes},
    translate::Report,
};
use crate::{cli::WatchOptions, owners::Owners};

/// Built by `cargo xtask build-ebpf`.
static OBJECT: &[u8] = aya::include_bytes_aligned!("../../probe/narrows.bpf.o");

const PACKET_HOOKS: [(&str, CgroupSkbAttachType); 2] = [
    ("narrows_ingress", CgroupSkbAttachType::Ingress),
    ("narrows_egress", CgroupSkbAttachType::Egress),
];

/// A ring has one lock, which about this many busy cores can share.
const CORES_PER_RING: usize = 4;
const TOTAL_RING_KIB: u32 = 8 << 10;
const MIN_RING_KIB: u32 = 2 << 10;

/// A verifier log runs to thousands of lines, and ends with the reason.
const VERIFIER_LINES_SHOWN: usize = 8;

pub struct Options {
    rings: usize,
    ring_bytes: u32,
    server_ports: [u16; MAX_SERVER_PORTS],
    follows_threads: bool,
}

impl Options {
    pub fn new(options: &WatchOptions) -> Result<Self> {
        let cores = thread::available_parallelism().map_or(1, usize::from);
        let rings = options.rings.unwrap_or(
            cores
                .div_ceil(CORES_PER_RING)
                .next_power_of_two()
                .min(MAX_RINGS),
        );
        ensure!(
            rings.is_power_of_two() && rings <= MAX_RINGS,
            "--rings must be 1, 2, 4 or 8"
        );
        let ring_kib = options
            .ring_kib
            .unwrap_or((TOTAL_RING_KIB / rings as u32).max(MIN_RING_KIB));
        ensure!(
            options.server_ports.len() <= MAX_SERVER_PORTS,
            "--server-port takes at most {MAX_SERVER_PORTS} ports"
        );
        let mut server_ports = [0; MAX_SERVER_PORTS];
        for (slot, port) in server_ports.iter_mut().zip(&options.server_ports) {
            *slot = port.get();
        }
        Ok(Self {
            rings,
            ring_bytes: ring_kib.next_power_of_two() << 10,
            server_ports,
            follows_threads: !options.no_scheduler,
        })
    }

    /// Enough to see whether the kernel accepts the programs.
    pub fn smallest() -> Self {
        Self {
            rings: 1,
            ring_bytes: 4 << 10,
            server_ports: [0; MAX_SERVER_PORTS],
            follows_threads: true,
        }
    }
}

/// Counts since the probe was loaded.
#[derive(Clone, Copy, Debug)]
pub struct Losses {
    pub ring_full: u64,
    pub no_storage: u64,
    pub unparsed: u64,
}

pub struct Probe {
    ebpf: Ebpf,
    tracepoint_programs: Vec<&'static str>,
    rings: Vec<RingBuf<MapData>>,
    one_in: Array<MapData, u32>,
    losses: PerCpuArray<MapData, u64>,
    logger: EbpfLogger<&'static dyn log::Log>,
}

impl Probe {
    /// Has the kernel verify every program. Nothing runs until [`Self::attach`].
    pub fn load(types: &KernelTypes, options: &Options) -> Result<Self> {
        let hooks = || types.hooks(options.follows_threads);
        let has = |group: Group| u16::from(hooks().any(|hook| hook.group == group));
        let calls = calls::kinds();
        let settings = Settings {
            follows_threads: has(Group::Scheduler),
            sees_writes: has(Group::Writes),
            ring_mask: options.rings as u32 - 1,
            server_ports: options.server_ports,
        };
        let ring_names: Vec<String> = (0..options.rings)
            .map(|index| format!("RING_{index}"))
            .collect();
        let mut loader = EbpfLoader::new();
        loader
            .btf(Some(&types.btf))
            .override_global("LAYOUT", bytemuck::bytes_of(&types.layout), true)
            .override_global("CALLS", &calls[..], true)
            .override_global("SETTINGS", bytemuck::bytes_of(&settings), true);
        for name in &ring_names {
            loader.map_max_entries(name, options.ring_bytes);
        }
        let mut ebpf = loader.load(OBJECT).context(
            "the kernel refused the probe's maps; in a container or under lockdown, BPF may be denied even to root",
        )?;

        for (name, _) in PACKET_HOOKS {
            let program: &mut CgroupSkb = program(&mut ebpf, name)?.try_into()?;
            program.load().map_err(|error| refusal(name, error))?;
        }
        for hook in hooks() {
            let program: &mut BtfTracePoint = program(&mut ebpf, hook.program)?.try_into()?;
            program
                .load(hook.tracepoint, &types.btf)
                .map_err(|error| refusal(hook.program, error))?;
        }

        let rings = ring_names
            .iter()
            .map(|name| Ok(take_map(&mut ebpf, name)?.try_into()?));
        Ok(Self {
            tracepoint_programs: hooks().map(|hook| hook.program).collect(),
            rings: rings.collect::<Result<_>>()?,
            one_in: take_map(&mut ebpf, "ONE_IN")?.try_into()?,
            losses: take_map(&mut ebpf, "LOSSES")?.try_into()?,
            logger: EbpfLogger::init(&mut ebpf)?,
            ebpf,
        })
    }

    /// Tracepoints go first, so that no socket is marked before they can see it.
    pub fn attach(&mut self, cgroups: &[PathBuf]) -> Result<()> {
        for name in &self.tracepoint_programs {
            let program: &mut BtfTracePoint = program(&mut self.ebpf, name)?.try_into()?;
            program
                .attach()
                .with_context(|| format!("cannot attach {name}"))?;
        }
        for cgroup in cgroups {
            let cannot_attach = || format!("cannot attach to the cgroup {}", cgroup.display());
            let folder = File::open(cgroup).with_context(cannot_attach)?;
            for (name, direction) in PACKET_HOOKS {
                let program: &mut CgroupSkb = program(&mut self.ebpf, name)?.try_into()?;
                // As a link, this mode leaves other programs on the cgroup in place.
                program
                    .attach(&folder, direction, CgroupAttachMode::Single)
                    .with_context(cannot_attach)?;
            }
        }
        Ok(())
    }

    pub fn set_one_in(&mut self, one_in: u16) -> Result<()> {
        self.one_in
            .set(0, u32::from(one_in.min(KEPT_FOR_PARENT - 1)), 0)
            .context("cannot set the sampling rate")
    }

    pub fn ring_count(&self) -> usize {
        self.rings.len()
    }

    /// Hands a ring's next record to `observe`, and gives its time.
    pub fn next_event(
        &mut self,
        ring: usize,
        owners: &mut Owners,
        observe: impl FnMut(Report<'_>),
    ) -> Option<Instant> {
        let record = self.rings[ring].next()?;
        Some(translate::record(&record, owners, observe).unwrap_or_default())
    }

    pub fn losses(&self) -> Result<Losses> {
        let total =
            |loss: Loss| -> Result<u64> { Ok(self.losses.get(&(loss as u32), 0)?.iter().sum()) };
        Ok(Losses {
            ring_full: total(Loss::RingFull)?,
            no_storage: total(Loss::NoStorage)?,
            unparsed: total(Loss::Unparsed)?,
        })
    }

    /// Passes the probe's diagnostics to the agent's log.
    pub fn flush_log(&mut self) {
        self.logger.flush();
    }
}

fn program<'a>(ebpf: &'a mut Ebpf, name: &str) -> Result<&'a mut Program> {
    ebpf.program_mut(name)
        .with_context(|| format!("the probe has no program {name}"))
}

fn take_map(ebpf: &mut Ebpf, name: &str) -> Result<Map> {
    ebpf.take_map(name)
        .with_context(|| format!("the probe has no map {name}"))
}

fn refusal(name: &str, error: ProgramError) -> anyhow::Error {
    let ProgramError::LoadError {
        io_error,
        verifier_log,
    } = error
    else {
        return anyhow!(error).context(format!("cannot load {name}"));
    };
    let log = verifier_log.to_string();
    log::debug!("{log}");
    let is_statistics = |line: &&str| line.starts_with("verification time");
    let lines: Vec<&str> = log
        .lines()
        .take_while(|line| !is_statistics(line))
        .collect();
    let end = lines[lines.len().saturating_sub(VERIFIER_LINES_SHOWN)..].join("\n");
    anyhow!(
        "the kernel refused {name}: {io_error}. NARROWS_LOG=debug shows all of the verifier's log, which ends:\n{end}"
    )
}
