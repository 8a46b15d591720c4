//! The system calls that tell why a thread waits, as this architecture numbers them.

use libc::c_long;
use narrows_agent_ebpf::threads::{
    CALL_COUNT,
    call::{FILE, LOCK, OTHER, SLEEP, WAKES},
};

macro_rules! calls {
    ($($kind:expr => $($name:ident)*;)*) => {
        &[$($((libc::$name, stringify!($name), $kind),)*)*]
    };
}

const CALLS: &[(c_long, &str, u8)] = calls! {
    FILE => SYS_fsync SYS_fdatasync SYS_sync SYS_syncfs SYS_sync_file_range SYS_msync SYS_fallocate SYS_ftruncate
        SYS_read SYS_readv SYS_pread64 SYS_preadv SYS_preadv2 SYS_pwrite64 SYS_pwritev SYS_pwritev2
        SYS_openat SYS_unlinkat SYS_renameat2 SYS_getdents64 SYS_statx;
    FILE | WAKES => SYS_write SYS_writev;
    SLEEP => SYS_nanosleep SYS_clock_nanosleep;
    LOCK | WAKES => SYS_futex SYS_flock SYS_fcntl SYS_semop SYS_semtimedop;
    WAKES => SYS_kill SYS_tkill SYS_tgkill SYS_sendto SYS_sendmsg SYS_close SYS_exit SYS_exit_group;
    OTHER => SYS_splice SYS_io_getevents SYS_io_uring_enter;
};

/// The value of the probe's global `CALLS`.
pub fn kinds() -> [u8; CALL_COUNT] {
    let mut kinds = [OTHER; CALL_COUNT];
    for &(number, _, kind) in CALLS {
        kinds[number as usize] = kind;
    }
    kinds
}

pub fn name(number: u32) -> Option<&'static str> {
    let (_, name, _) = CALLS.iter().find(|call| call.0 == c_long::from(number))?;
    name.strip_prefix("SYS_")
}
