//! Loads and attaches the kernel probe. Only this module knows its layout.
//!
//! Every attachment is a BPF link held by this process, so the kernel removes
//! it however the process ends.

mod attacher;
mod btf;
mod calls;
mod clues;
mod counts;
mod hooks;
mod mapped;
mod open_turns;
mod optional;
mod split_btf;
mod syscall;
mod timing;
mod translate;
mod unclaimed;

use std::thread;

use anyhow::{Context, Result, anyhow, bail, ensure};
use aya::{
    Ebpf, EbpfLoader, Pod,
    maps::{Array, HashMap, Map, MapData, PerCpuArray, ProgramArray, RingBuf},
    programs::{BtfTracePoint, CgroupSkb, ProgramError},
};
use aya_log::EbpfLogger;
use narrows_agent_ebpf::{
    control::{Control, Loss, MAX_RINGS, MAX_SERVER_PORTS, Meter, Settings, TIME_ONE_RUN_IN, Work},
    framing::level,
};
use narrows_telemetry::{inspect::Level, units::Instant};

use self::{
    btf::Group,
    counts::Counters,
    hooks::{Hooks, packet_hooks, program, slow_paths},
    open_turns::OpenTurns,
    unclaimed::Unclaimed,
};
pub use self::{
    btf::{BTF_PATH, KernelTypes},
    open_turns::Sweep,
    syscall::is_bpf_filtered,
    translate::Report,
};
use crate::{
    cli::{Sample, WatchOptions},
    owners::Owners,
};

/// Built by `cargo xtask build-ebpf`.
static OBJECT: &[u8] = aya::include_bytes_aligned!("../../probe/narrows.bpf.o");

/// What the kernel spends on calling a hook, which the probe cannot time from inside. From `cargo xtask bench agent`.
const CALL_NS: u64 = 70;

/// A ring has one lock, which about this many busy cores can share.
const CORES_PER_RING: usize = 4;

/// Without tiers or with `--inspect`, and otherwise.
const TOTAL_RING_KIB: [u32; 2] = [8 << 10, 4 << 10];
const MIN_RING_KIB: u32 = 2 << 10;

/// A verifier log runs to thousands of lines, and ends with the reason.
const VERIFIER_LINES_SHOWN: usize = 8;

pub struct Options {
    rings: usize,
    ring_bytes: u32,
    server_ports: [u16; MAX_SERVER_PORTS],
    follows_threads: bool,
    has_tiers: bool,
    inspect: Level,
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
        let has_tiers = options.sample == Sample::Auto;
        let total_kib = TOTAL_RING_KIB[usize::from(has_tiers && options.inspect == Level::None)];
        let ring_kib = options
            .ring_kib
            .unwrap_or((total_kib / rings as u32).max(MIN_RING_KIB));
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
            has_tiers,
            inspect: options.inspect,
        })
    }

    /// Enough to see whether the kernel accepts the programs.
    pub fn smallest() -> Self {
        Self {
            rings: 1,
            ring_bytes: 4 << 10,
            server_ports: [0; MAX_SERVER_PORTS],
            follows_threads: true,
            has_tiers: true,
            inspect: Level::Names,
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

/// Lets aya copy one of the probe's structures.
#[repr(transparent)]
#[derive(Clone, Copy)]
struct Plain<T>(T);

// SAFETY: bytemuck's trait promises the same.
unsafe impl<T: bytemuck::Pod> Pod for Plain<T> {}

/// What the light tier keeps in the kernel.
pub struct Light {
    pub turns: OpenTurns,
    pub counters: Counters,
}

impl Light {
    fn take(ebpf: &mut Ebpf) -> Result<Self> {
        let (Map::Array(copies), Map::Array(fast)) =
            (take_map(ebpf, "OPEN_TURNS")?, take_map(ebpf, "FAST_TURNS")?)
        else {
            bail!("the probe's open turns are not in arrays");
        };
        Ok(Self {
            turns: OpenTurns::map(&copies, &fast)?,
            counters: Counters::new(take_map(ebpf, "COUNTS")?.try_into()?)?,
        })
    }
}

pub struct Probe {
    pub hooks: Hooks,
    /// Only with tiers.
    pub light: Option<Light>,
    rings: Vec<RingBuf<MapData>>,
    unclaimed: Unclaimed,
    control: Array<MapData, Plain<Control>>,
    thinned: HashMap<MapData, u16, u32>,
    thinned_ports: Vec<u16>,
    meter: PerCpuArray<MapData, Plain<Meter>>,
    losses: PerCpuArray<MapData, u64>,
    logger: EbpfLogger<&'static dyn log::Log>,
}

impl Probe {
    /// Has the kernel verify every program. Nothing runs until its hooks are attached.
    pub fn load(types: &KernelTypes, options: &Options) -> Result<Self> {
        let hooks = || types.hooks(options.follows_threads);
        let has = |group: Group| u16::from(hooks().any(|hook| hook.group == group));
        let calls = calls::kinds();
        let settings = Settings {
            follows_threads: has(Group::Scheduler),
            sees_writes: has(Group::Writes),
            ring_mask: options.rings as u32 - 1,
            server_ports: options.server_ports,
            has_tiers: options.has_tiers.into(),
            inspects: match options.inspect {
                Level::None => level::NONE,
                Level::Frames => level::FRAMES,
                Level::Names => level::NAMES,
            },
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
        if !options.has_tiers {
            for name in ["OPEN_TURNS", "FAST_TURNS", "COUNTS"] {
                loader.map_max_entries(name, 1);
            }
        }
        let inspects = options.inspect != Level::None;
        if !inspects {
            loader.map_max_entries("UNCLAIMED", 1);
        }
        let mut ebpf = loader.load(OBJECT).context(
            "the kernel refused the probe's maps; in a container or under lockdown, BPF may be denied even to root",
        )?;

        for (name, _) in packet_hooks(options.has_tiers, inspects) {
            load_for_packets(&mut ebpf, name)?;
        }
        for (name, table) in slow_paths().filter(|_| options.has_tiers) {
            let slow_path = load_for_packets(&mut ebpf, name)?.fd()?.try_clone()?;
            let table = ebpf.map_mut(table).with_context(|| no_map(table))?;
            ProgramArray::try_from(table)?.set(0, &slow_path, 0)?;
        }
        for hook in hooks() {
            let program: &mut BtfTracePoint = program(&mut ebpf, hook.program)?.try_into()?;
            program
                .load(hook.tracepoint, &types.btf)
                .map_err(|error| refusal(hook.program, error))?;
        }

        let light = options
            .has_tiers
            .then(|| Light::take(&mut ebpf))
            .transpose()?;
        let rings = ring_names
            .iter()
            .map(|name| Ok(take_map(&mut ebpf, name)?.try_into()?));
        Ok(Self {
            rings: rings.collect::<Result<_>>()?,
            unclaimed: Unclaimed::default(),
            control: take_map(&mut ebpf, "CONTROL")?.try_into()?,
            thinned: take_map(&mut ebpf, "THINNED")?.try_into()?,
            thinned_ports: Vec::new(),
            meter: take_map(&mut ebpf, "METER")?.try_into()?,
            losses: take_map(&mut ebpf, "LOSSES")?.try_into()?,
            logger: EbpfLogger::init(&mut ebpf)?,
            hooks: Hooks::new(ebpf, hooks().collect(), options.has_tiers, inspects),
            light,
        })
    }

    pub fn set_control(&mut self, control: Control) -> Result<()> {
        self.control
            .set(0, Plain(control), 0)
            .context("cannot tell the probe what to record")
    }

    /// For each of these servers' ports, one turn in so many is detailed.
    pub fn set_thinned(&mut self, ports: &[(u16, u32)]) -> Result<()> {
        let earlier = std::mem::replace(
            &mut self.thinned_ports,
            ports.iter().map(|&(port, _)| port).collect(),
        );
        for port in earlier
            .iter()
            .filter(|port| !self.thinned_ports.contains(port))
        {
            self.thinned.remove(port)?;
        }
        let set = |&(port, one_in): &(u16, u32)| self.thinned.insert(port, one_in, 0);
        ports
            .iter()
            .try_for_each(set)
            .context("cannot set the sampling rates")
    }

    /// The CPU seconds of all runs so far, by [`Work`].
    pub fn cpu_used(&self) -> Result<[f64; Work::KINDS]> {
        let meters = self.meter.get(&0, 0)?;
        Ok(std::array::from_fn(|work| {
            let timed = meters.iter().map(|meter| meter.0.timed[work]);
            let nanos: u64 = timed.map(|[runs, nanos]| nanos + CALL_NS * runs).sum();
            (TIME_ONE_RUN_IN * nanos) as f64 / 1e9
        }))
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
        Some(translate::record(&record, owners, &mut self.unclaimed, observe).unwrap_or_default())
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

    /// Passes the probe's diagnostics to the agent's log, and drops the excerpts that no socket had claimed by `now`.
    pub fn tick(&mut self, now: Instant) {
        self.logger.flush();
        self.unclaimed.expire(now);
    }
}

fn load_for_packets<'a>(ebpf: &'a mut Ebpf, name: &str) -> Result<&'a CgroupSkb> {
    let program: &mut CgroupSkb = program(ebpf, name)?.try_into()?;
    program.load().map_err(|error| refusal(name, error))?;
    Ok(program)
}

fn take_map(ebpf: &mut Ebpf, name: &str) -> Result<Map> {
    ebpf.take_map(name).with_context(|| no_map(name))
}

fn no_map(name: &str) -> String {
    format!("the probe has no map {name}")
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
