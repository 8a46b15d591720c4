//! What the kernel's `task_struct` says of why a thread waits.

use aya_ebpf::helpers::bpf_task_pt_regs;
use narrows_agent_ebpf::{
    layout::Field,
    threads::{CALL_COUNT, call},
};

use crate::kernel::{Object, offset, overridden};

#[unsafe(no_mangle)]
static CALLS: [u8; CALL_COUNT] = [call::OTHER; CALL_COUNT];

/// Limits are looked for this far up the tree. Kubernetes has them on a container and on its pod.
const GROUP_LEVELS: usize = 4;

/// The number of the system call that a task is in. Negative in a page fault, or an interrupt of user code.
#[inline(always)]
pub fn call_number(task: Object) -> i32 {
    // SAFETY: the verifier checks that this is a task.
    let registers = Object::new(unsafe { bpf_task_pt_regs(task.as_ptr().cast()) } as *const _);
    match (offset(Field::CallOnX86), offset(Field::CallOnArm)) {
        (0, 0) => i32::MAX,
        (0, _) => registers.get(Field::CallOnArm),
        _ => registers.get(Field::CallOnX86),
    }
}

#[inline(always)]
pub fn call_kind(number: i32) -> u8 {
    match (number as u32) < CALL_COUNT as u32 {
        true => overridden(&CALLS[core::hint::black_box(number as usize) % CALL_COUNT]),
        false => call::OTHER,
    }
}

#[inline(always)]
pub fn is_in_memory_stall(task: Object) -> bool {
    offset(Field::TaskInMemoryStall) != 0 && task.bits(Field::TaskInMemoryStall) != 0
}

/// Whether two tasks are of one process, or of one cgroup.
#[inline(always)]
pub fn are_of_one_service(one: Object, other: Object) -> bool {
    const PF_KTHREAD: u32 = 0x0020_0000;
    let cgroup = |task: Object| {
        let cgroup = task.follow(Field::TaskCgroups).follow(Field::UnifiedCgroup);
        cgroup.follow(Field::CgroupNode).get::<u64>(Field::NodeId)
    };
    one.get::<u32>(Field::TaskFlags) & PF_KTHREAD == 0 && cgroup(one) == cgroup(other)
}

/// The CPU limits over a task, in cgroup version 1 or 2.
#[derive(Clone, Copy, Default)]
pub struct Throttling {
    /// What `cpu.stat` reports, summed. It rises when a throttled spell ends.
    pub total_ns: u64,
    /// The lowest limit, in thousandths of a core.
    pub limit: u32,
}

#[inline(always)]
pub fn throttling(task: Object) -> Throttling {
    let mut found = Throttling::default();
    if offset(Field::GroupQuota) == 0 {
        return found;
    }
    let mut group = task.follow(Field::TaskGroup);
    for _ in 0..GROUP_LEVELS {
        let parent = group.follow(Field::GroupParent);
        // The root has no limit.
        if parent.as_ptr().is_null() {
            break;
        }
        let quota: u64 = group.get(Field::GroupQuota);
        if quota != u64::MAX {
            let limit = (quota * 1_000 / group.get::<u64>(Field::GroupPeriod).max(1)) as u32;
            found.total_ns += group.get::<u64>(Field::GroupThrottled);
            found.limit = found.limit.wrapping_sub(1).min(limit - 1) + 1;
        }
        group = parent;
    }
    found
}
