//! The uses of `bpf` that aya has no call for.

use std::{
    io,
    os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd},
};

const BPF_LINK_CREATE: u32 = 28;

/// Values of `enum bpf_attach_type`.
pub const CGROUP_INGRESS: u32 = 0;
pub const CGROUP_EGRESS: u32 = 1;

/// The start of `link_create` in the kernel's `union bpf_attr`.
#[repr(C)]
struct LinkCreate {
    program: i32,
    target: i32,
    attach_type: u32,
    flags: u32,
}

/// A link leaves other programs on the cgroup in place. It needs `CAP_NET_ADMIN`.
pub fn link_to_cgroup(
    program: BorrowedFd<'_>,
    cgroup: BorrowedFd<'_>,
    attach_type: u32,
) -> io::Result<OwnedFd> {
    let link = LinkCreate {
        program: program.as_raw_fd(),
        target: cgroup.as_raw_fd(),
        attach_type,
        flags: 0,
    };
    // SAFETY: the command only reads its attributes, and gives a new descriptor.
    unsafe {
        match libc::syscall(libc::SYS_bpf, BPF_LINK_CREATE, &link, size_of_val(&link)) {
            ..0 => Err(io::Error::last_os_error()),
            descriptor => Ok(OwnedFd::from_raw_fd(descriptor as i32)),
        }
    }
}

/// The kernel says that an unknown command is invalid. A seccomp profile says that it is forbidden, or missing.
pub fn is_bpf_filtered() -> bool {
    /// Higher bits are flags, with which newer kernels read further arguments.
    const UNKNOWN_COMMAND: u32 = 0xffff;
    // SAFETY: the kernel reads no attributes of no length.
    unsafe { libc::syscall(libc::SYS_bpf, UNKNOWN_COMMAND, 0, 0) };
    matches!(
        io::Error::last_os_error().raw_os_error(),
        Some(libc::EPERM | libc::EACCES | libc::ENOSYS)
    )
}
