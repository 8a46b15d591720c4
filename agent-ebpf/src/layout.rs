//! The kernel fields that the probe reads.
//!
//! Rust has no CO-RE, so the agent looks each one up in the running kernel's
//! BTF and passes the result as the global `LAYOUT`. That global is frozen
//! before loading, so the verifier checks every load against the real type.

use bytemuck::{Pod, Zeroable};

/// Where a field is. `shift` and `mask` matter for fields of at most a byte,
/// which are bitfields in some kernels and whole bytes in others.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct Location {
    pub offset: u16,
    pub shift: u8,
    pub mask: u8,
}

/// How to find a field in BTF.
#[derive(Clone, Copy, Debug)]
pub struct Description {
    pub structure: &'static str,
    /// Member names joined by dots. Empty to ask for the structure's size.
    pub path: &'static str,
    /// How many bytes the probe loads there.
    pub width: usize,
    /// The module that has it, unless that is built in. Only one module is looked in.
    pub module: Option<&'static str>,
    /// A kernel may lack it, and then its offset is zero. So it is with any field of a module.
    pub is_optional: bool,
}

macro_rules! fields {
    (@module) => { None };
    (@module $module:literal) => { Some($module) };
    (@optional) => { false };
    (@optional $($sign:tt)+) => { true };
    ($($field:ident = $structure:literal $path:literal $width:literal $(in $module:literal)? $(if $condition:literal)?;)*) => {
        /// An index into [`Layout`].
        #[derive(Clone, Copy, Debug)]
        pub enum Field { $($field,)* }

        /// Every [`Field`], in order.
        pub const FIELDS: &[Description] = &[
            $(Description { structure: $structure, path: $path, width: $width, module: fields!(@module $($module)?),
                is_optional: fields!(@optional $($module)? $($condition)?) },)*
        ];
    };
}

pub const FIELD_COUNT: usize = FIELDS.len();

/// The value of the global `LAYOUT`.
pub type Layout = [Location; FIELD_COUNT];

fields! {
    State = "sock" "__sk_common.skc_state" 1;
    Hash = "sock" "__sk_common.skc_hash" 4;
    Ports = "sock" "__sk_common.skc_portpair" 4;
    Family = "sock" "__sk_common.skc_family" 2;
    LocalPort = "sock" "__sk_common.skc_num" 2;
    RemotePort = "sock" "__sk_common.skc_dport" 2;
    LocalV4 = "sock" "__sk_common.skc_rcv_saddr" 4;
    RemoteV4 = "sock" "__sk_common.skc_daddr" 4;
    LocalV6 = "sock" "__sk_common.skc_v6_rcv_saddr" 16;
    RemoteV6 = "sock" "__sk_common.skc_v6_daddr" 16;
    SocketNet = "sock" "__sk_common.skc_net.net" 8;
    SocketFile = "sock" "sk_socket" 8;
    LockOwned = "sock" "sk_lock.owned" 4;
    ListenBacklog = "sock" "sk_max_ack_backlog" 4;
    ListenQueued = "sock" "sk_ack_backlog" 4;
    SendBuffer = "sock" "sk_sndbuf" 4;
    SendQueued = "sock" "sk_wmem_queued" 4;
    PacingRate = "sock" "sk_pacing_rate" 8;
    MaxPacingRate = "sock" "sk_max_pacing_rate" 8;
    PacingStatus = "sock" "sk_pacing_status" 4;
    CaState = "inet_connection_sock" "icsk_ca_state" 1;
    LastReceived = "inet_connection_sock" "icsk_ack.lrcvtime" 4;
    LastSent = "tcp_sock" "lsndtime" 4;
    CaOps = "inet_connection_sock" "icsk_ca_ops" 8;
    CaName = "tcp_congestion_ops" "name" 16;
    SndUna = "tcp_sock" "snd_una" 4;
    SndNxt = "tcp_sock" "snd_nxt" 4;
    WriteSeq = "tcp_sock" "write_seq" 4;
    RcvNxt = "tcp_sock" "rcv_nxt" 4;
    CopiedSeq = "tcp_sock" "copied_seq" 4;
    SndWnd = "tcp_sock" "snd_wnd" 4;
    SndCwnd = "tcp_sock" "snd_cwnd" 4;
    SndSsthresh = "tcp_sock" "snd_ssthresh" 4;
    RttMin = "tcp_sock" "rtt_min.s[0].v" 4;
    TotalRetrans = "tcp_sock" "total_retrans" 4;
    Delivered = "tcp_sock" "delivered" 4;
    DeliveredCe = "tcp_sock" "delivered_ce" 4;
    RateDelivered = "tcp_sock" "rate_delivered" 4;
    RateInterval = "tcp_sock" "rate_interval_us" 4;
    RateAppLimited = "tcp_sock" "rate_app_limited" 1;
    BytesReceived = "tcp_sock" "bytes_received" 8;
    MssCache = "tcp_sock" "mss_cache" 4;
    ChronoType = "tcp_sock" "chrono_type" 1;
    SndWscale = "tcp_sock" "rx_opt.snd_wscale" 1;
    RcvWscale = "tcp_sock" "rx_opt.rcv_wscale" 1;
    NetInode = "net" "ns.inum" 4;
    SkbSocket = "sk_buff" "sk" 8;
    SkbHead = "sk_buff" "head" 8;
    SkbData = "sk_buff" "data" 8;
    SkbLen = "sk_buff" "len" 4;
    SkbTransport = "sk_buff" "transport_header" 2;
    SkbInnerTransport = "sk_buff" "inner_transport_header" 2;
    SkbQueue = "sk_buff" "queue_mapping" 2;
    SkbTstamp = "sk_buff" "tstamp" 8;
    DeviceQdisc = "net_device" "qdisc" 8;
    DeviceName = "net_device" "name" 16;
    DeviceQueues = "net_device" "_tx" 8;
    QueueSize = "netdev_queue" "" 0;
    QueueQdisc = "netdev_queue" "qdisc" 8;
    QdiscOps = "Qdisc" "ops" 8;
    QdiscName = "Qdisc_ops" "id" 16;
    QdiscOverlimits = "Qdisc" "qstats.overlimits" 4;
    QdiscPrivate = "Qdisc" "privdata" 0;
    NetemRate = "netem_sched_data" "rate" 8 in "sch_netem";
    NetemDelay = "netem_sched_data" "latency" 8 in "sch_netem";
    TaskFlags = "task_struct" "flags" 4;
    TaskPid = "task_struct" "tgid" 4;
    TaskLeader = "task_struct" "group_leader" 8;
    TaskName = "task_struct" "comm" 16;
    TaskCred = "task_struct" "real_cred" 8;
    TaskCgroups = "task_struct" "cgroups" 8;
    TaskId = "task_struct" "pid" 4;
    TaskInIoWait = "task_struct" "in_iowait" 1;
    TaskInMemoryStall = "task_struct" "in_memstall" 1 if "CONFIG_PSI";
    TaskGroup = "task_struct" "sched_task_group" 8 if "CONFIG_CGROUP_SCHED";
    GroupParent = "task_group" "parent" 8 if "CONFIG_CGROUP_SCHED";
    GroupQuota = "task_group" "cfs_bandwidth.quota" 8 if "CONFIG_CFS_BANDWIDTH";
    GroupPeriod = "task_group" "cfs_bandwidth.period" 8 if "CONFIG_CFS_BANDWIDTH";
    GroupThrottled = "task_group" "cfs_bandwidth.throttled_time" 8 if "CONFIG_CFS_BANDWIDTH";
    CallOnX86 = "pt_regs" "orig_ax" 4 if "CONFIG_X86";
    CallOnArm = "pt_regs" "syscallno" 4 if "CONFIG_ARM64";
    CredUid = "cred" "euid.val" 4;
    UnifiedCgroup = "css_set" "dfl_cgrp" 8;
    CgroupNode = "cgroup" "kn" 8;
    NodeId = "kernfs_node" "id" 8;
}
