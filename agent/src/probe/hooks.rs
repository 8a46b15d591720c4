//! Attaches and detaches the probe's programs, a tier at a time.

use std::{
    os::fd::{AsFd, OwnedFd},
    path::PathBuf,
    time::Duration,
};

use anyhow::{Context, Result};
use aya::{
    Ebpf,
    programs::{BtfTracePoint, Program, tp_btf::BtfTracePointLink},
};

use super::{attacher::Attacher, btf::Hook, syscall};

const PACKETS: [&str; 2] = ["narrows_ingress", "narrows_egress"];
const FAST_PATH: [&str; 2] = ["narrows_fast_ingress", "narrows_fast_egress"];

/// Each with its type of attachment. They run in this order.
pub fn packet_hooks(has_tiers: bool, inspects: bool) -> Vec<(&'static str, u32)> {
    let main = if has_tiers { FAST_PATH } else { PACKETS };
    let inspecting = inspects.then_some(["narrows_inspect_ingress", "narrows_inspect_egress"]);
    let pairs = [main].into_iter().chain(inspecting);
    let typed = |[ingress, egress]: [&'static str; 2]| {
        [
            (ingress, syscall::CGROUP_INGRESS),
            (egress, syscall::CGROUP_EGRESS),
        ]
    };
    pairs.flat_map(typed).collect()
}

/// The programs that the fast path jumps to, each with the table that it looks in.
pub fn slow_paths() -> impl Iterator<Item = (&'static str, &'static str)> {
    PACKETS.into_iter().zip(["SLOW_INGRESS", "SLOW_EGRESS"])
}

pub struct Hooks {
    ebpf: Ebpf,
    tracepoints: Vec<Hook>,
    has_tiers: bool,
    inspects: bool,
    attacher: Option<Attacher>,
    rare: Vec<BtfTracePointLink>,
    detail: Vec<BtfTracePointLink>,
    light: (Vec<OwnedFd>, Vec<BtfTracePointLink>),
}

impl Hooks {
    pub fn new(ebpf: Ebpf, tracepoints: Vec<Hook>, has_tiers: bool, inspects: bool) -> Self {
        Self {
            ebpf,
            tracepoints,
            has_tiers,
            inspects,
            attacher: None,
            rare: Vec::new(),
            detail: Vec::new(),
            light: Default::default(),
        }
    }

    /// Tracepoints go first, so that no socket is marked before they can see it.
    pub fn attach_all(&mut self, cgroups: &[PathBuf]) -> Result<()> {
        let open = |(name, attach_type): (&str, u32)| {
            let program = program(&mut self.ebpf, name)?;
            Ok((program.fd()?.as_fd().try_clone_to_owned()?, attach_type))
        };
        let programs = packet_hooks(self.has_tiers, self.inspects)
            .into_iter()
            .map(open);
        let mut attacher = Attacher::new(programs.collect::<Result<_>>()?, cgroups)?;
        if self.has_tiers {
            attacher.start_child()?;
        }
        self.rare = self.attach(Hook::is_rare)?;
        self.attach_detail()?;
        self.light.1 = self.attach(Hook::is_light)?;
        self.light.0 = attacher.attach()?;
        self.attacher = Some(attacher);
        Ok(())
    }

    fn attach(&mut self, is_wanted: impl Fn(&Hook) -> bool) -> Result<Vec<BtfTracePointLink>> {
        let attach = |hook: &Hook| {
            let program: &mut BtfTracePoint = program(&mut self.ebpf, hook.program)?.try_into()?;
            let id = program
                .attach()
                .with_context(|| format!("cannot attach {}", hook.program))?;
            Ok(program.take_link(id)?)
        };
        self.tracepoints
            .iter()
            .filter(|hook| is_wanted(hook))
            .map(attach)
            .collect()
    }

    pub fn attach_detail(&mut self) -> Result<()> {
        self.detail = self.attach(|hook| !hook.is_light() && !hook.is_rare())?;
        Ok(())
    }

    /// What begins a spell goes before what ends one.
    pub fn detach_detail(&mut self) {
        self.detail.drain(..).rev().for_each(drop);
    }

    pub fn attach_light(&mut self) -> Result<()> {
        self.light.1 = self.attach(Hook::is_light)?;
        self.light.0 = self
            .attacher
            .as_ref()
            .context("the probe was never attached")?
            .attach_again()?;
        Ok(())
    }

    pub fn detach_light(&mut self) {
        self.light = Default::default();
    }

    /// By the process that attaches the packet hooks.
    pub fn cpu_used(&self) -> Duration {
        self.attacher
            .as_ref()
            .map(Attacher::cpu_used)
            .unwrap_or_default()
    }
}

pub fn program<'a>(ebpf: &'a mut Ebpf, name: &str) -> Result<&'a mut Program> {
    ebpf.program_mut(name)
        .with_context(|| format!("the probe has no program {name}"))
}
