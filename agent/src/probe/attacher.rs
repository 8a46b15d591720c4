//! Attaches the packet hooks to their cgroups, at first and again after each gap.
//!
//! That takes `CAP_NET_ADMIN`, which the agent gives up. So a child process keeps it, and does nothing
//! else: for each byte that it is sent, it makes one link and passes it back. It ends when the agent does.

use std::{
    fs::File,
    io::{self, IoSlice, IoSliceMut, Read, Write},
    os::{
        fd::{AsFd, AsRawFd, FromRawFd, OwnedFd, RawFd},
        unix::net::UnixStream,
    },
    path::PathBuf,
    time::Duration,
};

use anyhow::{Context, Result};
use caps::Capability;
use nix::{
    sys::{
        signal::SigSet,
        socket::{ControlMessage, ControlMessageOwned, MsgFlags, recvmsg, sendmsg},
    },
    time::ClockId,
    unistd::{ForkResult, fork},
};

use super::syscall;
use crate::privileges;

pub struct Attacher {
    /// Each with its type of attachment.
    programs: Vec<(OwnedFd, u32)>,
    cgroups: Vec<(PathBuf, File)>,
    child: Option<(UnixStream, ClockId)>,
}

impl Attacher {
    pub fn new(programs: Vec<(OwnedFd, u32)>, cgroups: &[PathBuf]) -> Result<Self> {
        let open = |path: &PathBuf| {
            Ok((
                path.clone(),
                File::open(path).with_context(|| cannot_attach(path))?,
            ))
        };
        Ok(Self {
            programs,
            cgroups: cgroups.iter().map(open).collect::<Result<_>>()?,
            child: None,
        })
    }

    fn link_count(&self) -> usize {
        self.cgroups.len() * self.programs.len()
    }

    fn link(&self, index: usize) -> io::Result<OwnedFd> {
        let (program, attach_type) = &self.programs[index % self.programs.len()];
        let (_, cgroup) = &self.cgroups[index / self.programs.len()];
        syscall::link_to_cgroup(program.as_fd(), cgroup.as_fd(), *attach_type)
    }

    /// With this process's own capabilities.
    pub fn attach(&self) -> Result<Vec<OwnedFd>> {
        let link = |index: usize| {
            let (path, _) = &self.cgroups[index / self.programs.len()];
            self.link(index).with_context(|| cannot_attach(path))
        };
        (0..self.link_count()).map(link).collect()
    }

    /// Call it before any thread starts, and before any link is made, which the child would hold too.
    pub fn start_child(&mut self) -> Result<()> {
        let (ours, theirs) = UnixStream::pair()?;
        // SAFETY: the process has one thread, so no lock is held.
        match unsafe { fork() }.context("cannot start the process that attaches the probe")? {
            ForkResult::Parent { child } => {
                self.child = Some((ours, ClockId::pid_cpu_clock_id(child)?))
            }
            ForkResult::Child => {
                let status = self.serve(&theirs).is_err().into();
                // SAFETY: it ends the process without running the parent's destructors.
                unsafe { libc::_exit(status) }
            }
        }
        Ok(())
    }

    fn serve(&self, mut agent: &UnixStream) -> Result<()> {
        SigSet::all().thread_block()?;
        nix::sys::prctl::set_name(c"narrows-attach")?;
        let programs = self.programs.iter().map(|(program, _)| program.as_raw_fd());
        let cgroups = self.cgroups.iter().map(|(_, folder)| folder.as_raw_fd());
        close_all_but(programs.chain(cgroups).chain([agent.as_raw_fd()]).collect());
        privileges::keep_only(|| [Capability::CAP_NET_ADMIN].into())?;
        loop {
            agent.read_exact(&mut [0])?;
            for index in 0..self.link_count() {
                // A cgroup may have been removed.
                let link = self.link(index).ok();
                let passed = Vec::from_iter(link.as_ref().map(AsRawFd::as_raw_fd));
                let rights = [ControlMessage::ScmRights(&passed)];
                sendmsg::<()>(
                    agent.as_raw_fd(),
                    &[IoSlice::new(&[0])],
                    &rights,
                    MsgFlags::empty(),
                    None,
                )?;
            }
        }
    }

    /// Through the child.
    pub fn attach_again(&self) -> Result<Vec<OwnedFd>> {
        let ask = || {
            let (child, _) = self.child.as_ref().context("it was never started")?;
            (&*child).write_all(&[0])?;
            let links = (0..self.link_count()).map(|_| receive(child));
            links.filter_map(Result::transpose).collect::<Result<_>>()
        };
        ask().context("the process that attaches the probe has gone")
    }

    pub fn cpu_used(&self) -> Duration {
        let used = self.child.as_ref().and_then(|(_, clock)| clock.now().ok());
        used.map(Duration::from).unwrap_or_default()
    }
}

fn cannot_attach(cgroup: &std::path::Path) -> String {
    format!("cannot attach to the cgroup {}", cgroup.display())
}

fn receive(child: &UnixStream) -> Result<Option<OwnedFd>> {
    let (mut byte, mut space) = ([0], nix::cmsg_space!(RawFd));
    let mut buffers = [IoSliceMut::new(&mut byte)];
    let message = recvmsg::<()>(
        child.as_raw_fd(),
        &mut buffers,
        Some(&mut space),
        MsgFlags::MSG_CMSG_CLOEXEC,
    )?;
    anyhow::ensure!(message.bytes > 0, "its socket is closed");
    Ok(message.cmsgs()?.find_map(|message| match message {
        ControlMessageOwned::ScmRights(passed) => {
            // SAFETY: the kernel has just made this descriptor for us.
            Some(unsafe { OwnedFd::from_raw_fd(*passed.first()?) })
        }
        _ => None,
    }))
}

/// Among them are the lock on the folder and the listening socket, which must not outlast the agent.
fn close_all_but(mut kept: Vec<RawFd>) {
    kept.sort_unstable();
    let mut first = 0;
    for next in kept.into_iter().chain([RawFd::MAX]) {
        if first < next {
            // SAFETY: the child never uses or drops what owned these.
            unsafe { libc::syscall(libc::SYS_close_range, first, next - 1, 0) };
        }
        first = next.saturating_add(1);
    }
}
