//! Finds the probe's fields and hooks in the running kernel's BTF.

use std::{fmt, fs, path::Path};

use anyhow::{Context, Result, anyhow, bail, ensure};
use aya::{Btf, Endianness};
use btfparse::{Offset, Readable, TypeInformation, TypeVariant};
use foldhash::HashMap;
use narrows_agent_ebpf::layout::{Description, FIELD_COUNT, FIELDS, Layout, Location};

use super::{optional, split_btf};

pub const BTF_PATH: &str = "/sys/kernel/btf/vmlinux";

/// A tracepoint, and the program for it.
#[derive(Clone, Copy, Debug)]
pub struct Hook {
    pub program: &'static str,
    pub tracepoint: &'static str,
    pub group: Group,
}

/// Hooks that are of use only together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Group {
    Needed,
    Writes,
    Scheduler,
    Timers,
    Reclaim,
    CgroupReclaim,
}

impl Group {
    fn is_for_threads(self) -> bool {
        !matches!(self, Self::Needed | Self::Writes)
    }

    fn cost_of_absence(self) -> &'static str {
        match self {
            Self::Needed => "the agent cannot run",
            Self::Writes => {
                "a write is timed by the next packet, so a wait before its first segment reads as `application`, \
                 and a socket that neither connects nor reads has no `process`"
            }
            Self::Scheduler => "the cause of time inside a server is `unknown`",
            Self::Timers => "a wait for a timer is `unknown`, unless it is in nanosleep",
            Self::Reclaim | Self::CgroupReclaim => "time spent reclaiming memory reads as `cpu`",
        }
    }
}

const fn hook(program: &'static str, tracepoint: &'static str, group: Group) -> Hook {
    Hook {
        program,
        tracepoint,
        group,
    }
}

#[rustfmt::skip]
const HOOKS: [Hook; 12] = [
    hook("narrows_state", "inet_sock_set_state", Group::Needed),
    hook("narrows_read", "tcp_rcv_space_adjust", Group::Needed),
    hook("narrows_xmit", "net_dev_start_xmit", Group::Needed),
    hook("narrows_write", "tcp_sendmsg_locked", Group::Writes),
    hook("narrows_switch", "sched_switch", Group::Scheduler),
    hook("narrows_waking", "sched_waking", Group::Scheduler),
    hook("narrows_timer_end", "hrtimer_expire_exit", Group::Timers),
    hook("narrows_timer", "hrtimer_expire_entry", Group::Timers),
    hook("narrows_reclaim_end", "mm_vmscan_direct_reclaim_end", Group::Reclaim),
    hook("narrows_reclaim", "mm_vmscan_direct_reclaim_begin", Group::Reclaim),
    hook("narrows_cgroup_reclaim_end", "mm_vmscan_memcg_reclaim_end", Group::CgroupReclaim),
    hook("narrows_cgroup_reclaim", "mm_vmscan_memcg_reclaim_begin", Group::CgroupReclaim),
];

impl Hook {
    /// The light tier needs it, beside the packet hooks.
    pub fn is_light(&self) -> bool {
        self.tracepoint == "inet_sock_set_state"
    }

    /// It runs too seldom to be worth detaching.
    pub fn is_rare(&self) -> bool {
        matches!(self.group, Group::Reclaim | Group::CgroupReclaim)
    }
}

impl fmt::Display for Hook {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cost = self.group.cost_of_absence();
        write!(
            formatter,
            "this kernel has no {} tracepoint: {cost}",
            self.tracepoint
        )
    }
}

pub struct KernelTypes {
    pub layout: Layout,
    pub btf: Btf,
    present: [bool; HOOKS.len()],
}

impl KernelTypes {
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        // A module's types are there only while it is loaded.
        let with_module = |module: &str| {
            let own = fs::read(Path::new(BTF_PATH).with_file_name(module)).ok()?;
            split_btf::join(bytes, &own)
        };
        let joined = FIELDS
            .iter()
            .find_map(|field| field.module)
            .and_then(with_module);
        let (layout, present) = look_up(joined.as_deref().unwrap_or(bytes))?;
        drop(joined);
        release_freed_memory();
        for (hook, present) in HOOKS.iter().zip(present) {
            ensure!(present || hook.group != Group::Needed, "{hook}");
        }
        let btf = Btf::parse(bytes, Endianness::default())?;
        Ok(Self {
            layout,
            btf,
            present,
        })
    }

    /// Those to attach, in order: what ends a spell goes before what begins one.
    pub fn hooks(&self, follows_threads: bool) -> impl Iterator<Item = Hook> {
        let has = |group: Group| self.missing_hooks().all(|hook| hook.group != group);
        let follows_threads = follows_threads && has(Group::Scheduler);
        let is_wanted = move |hook: &Hook| follows_threads || !hook.group.is_for_threads();
        let hooks = HOOKS.into_iter().filter(is_wanted);
        hooks.filter(move |hook| has(hook.group))
    }

    /// What the probe must do without on this kernel, each as a kind and a sentence.
    pub fn gaps(&self) -> impl Iterator<Item = (&'static str, String)> {
        let hooks = self.missing_hooks().map(|hook| ("hook", hook.to_string()));
        let fields = optional::missing(&self.layout).map(|feature| ("field", feature.to_string()));
        hooks.chain(fields)
    }

    fn missing_hooks(&self) -> impl Iterator<Item = Hook> {
        HOOKS
            .into_iter()
            .zip(self.present)
            .filter_map(|(hook, present)| (!present).then_some(hook))
    }

    /// Parsed BTF is larger than all else that the agent holds.
    pub fn release(self) {
        drop(self);
        release_freed_memory();
    }
}

/// glibc keeps freed small blocks unless asked.
fn release_freed_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: takes no pointers, and touches only free memory.
    unsafe {
        libc::malloc_trim(0);
    }
}

struct Bytes<'a>(&'a [u8]);

impl Readable for Bytes<'_> {
    fn read(&self, offset: u64, buffer: &mut [u8]) -> btfparse::Result<()> {
        let bytes = self
            .0
            .get(offset as usize..)
            .and_then(|rest| rest.get(..buffer.len()));
        let bytes =
            bytes.ok_or_else(|| btfparse::Error::new(btfparse::ErrorKind::EOF, "cut off"))?;
        buffer.copy_from_slice(bytes);
        Ok(())
    }
}

fn look_up(bytes: &[u8]) -> Result<(Layout, [bool; HOOKS.len()])> {
    let types = TypeInformation::new(&Bytes(bytes))
        .map_err(|error| anyhow!("it is malformed: {error:?}"))?;
    // A function may share a structure's name, so look among structures only.
    let mut structures = HashMap::<&str, u32>::default();
    for (&id, variant) in types.get() {
        if let TypeVariant::Struct(structure) = variant
            && let Some(name) = structure.name()
        {
            structures.entry(name).or_insert(id);
        }
    }
    let mut layout = [Location::default(); FIELD_COUNT];
    for (location, field) in layout.iter_mut().zip(FIELDS) {
        let id = structures.get(field.structure).context("no such structure");
        let found = id.and_then(|&id| locate(&types, id, field));
        if found.is_err() && field.is_optional {
            continue;
        }
        *location = found.with_context(|| {
            format!(
                "the probe cannot read this kernel's {}.{}",
                field.structure, field.path
            )
        })?;
    }
    let present = HOOKS.map(|hook| {
        types
            .id_of(&format!("btf_trace_{}", hook.tracepoint))
            .is_some()
    });
    Ok((optional::without_partial_features(&layout), present))
}

fn locate(types: &TypeInformation, structure: u32, field: &Description) -> Result<Location> {
    let size_of = |id: u32| types.size_of(id).map_err(|error| anyhow!("{error:?}"));
    let whole = |offset: usize| {
        Ok(Location {
            offset: offset.try_into()?,
            shift: 0,
            mask: u8::MAX,
        })
    };
    if field.path.is_empty() {
        return whole(size_of(structure)?);
    }
    match types
        .offset_of(structure, field.path)
        .map_err(|_| anyhow!("no such member"))?
    {
        // On a little-endian machine, a narrower load gives the low bytes.
        (id, Offset::ByteOffset(offset)) if size_of(id)? >= field.width => whole(offset as usize),
        (_, Offset::BitOffsetAndSize(bit, bits)) if field.width == 1 && bit % 8 + bits <= 8 => {
            Ok(Location {
                offset: (bit / 8).try_into()?,
                shift: (bit % 8) as u8,
                mask: u8::MAX >> (8 - bits),
            })
        }
        _ => bail!("it has an unexpected size"),
    }
}
