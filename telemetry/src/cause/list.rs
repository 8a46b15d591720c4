//! Every cause, declared once: its name, the constraints that it can explain, and its words.

use super::word;
use crate::budget::Constraint::{
    self, Application, Bandwidth, CongestionControl, Delay, LocalHost, Loss, RateLimiter,
    RemoteHost,
};

pub struct CauseSpec {
    pub(super) name: &'static str,
    /// What the RPC was waiting for.
    pub meaning: &'static str,
    /// A claim is granted from these, in this order.
    pub under: &'static [Constraint],
    pub nature: Nature,
    /// What `{end}` reads when the rows do not say which end it is.
    pub end: &'static str,
    /// The first that fits the evidence is used. The last needs none.
    pub wordings: &'static [Wording],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Nature {
    /// A healthy service has next to none of it.
    Fault,
    /// Every service has some. It matters only when it is long.
    Ordinary,
}

/// One piece of advice. In braces:
///
/// - `end`, `other`: the end that would have to change, and its peer.
/// - `subject`: the rows' `cause_subject`.
/// - `count`, `cores`, `bytes`, `rate`: their `cause_value`, in that unit.
/// - `rtt`, `throughput`: their minimum RTT and their throughput.
/// - `needed`: a buffer for a round trip at 1 Gbit/s, or for the message if that is less.
#[derive(Clone, Copy, Debug)]
pub struct Wording {
    /// It fits only rows with this subject.
    pub subject: Option<&'static str>,
    /// How long, and how often, is added to this sentence.
    pub finding: &'static str,
    pub fix: &'static str,
}

const fn say(finding: &'static str, fix: &'static str) -> Wording {
    Wording {
        subject: None,
        finding,
        fix,
    }
}

const fn say_of(subject: &'static str, finding: &'static str, fix: &'static str) -> Wording {
    Wording {
        subject: Some(subject),
        finding,
        fix,
    }
}

macro_rules! causes {
    ($($variant:ident $spec:tt)*) => {
        /// Claims are granted in this order, the surest first.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum Cause {
            $($variant,)*
        }

        impl Cause {
            pub const COUNT: usize = [$(Self::$variant,)*].len();
            pub const ALL: [Self; Self::COUNT] = [$(Self::$variant,)*];

            pub const fn spec(self) -> &'static CauseSpec {
                match self {
                    $(Self::$variant => &const { CauseSpec $spec },)*
                }
            }
        }
    };
}

const IN_HOST: &[Constraint] = &[Application, LocalHost];

causes! {
    Cpu {
        name: "cpu", meaning: "its thread, running", under: IN_HOST, nature: Nature::Ordinary, end: "server",
        wordings: &[say("The {end}'s thread is computing the answer", "Profile it, as with `perf record -g -p PID`.")],
    }
    RunQueue {
        name: "run-queue", meaning: "a CPU", under: IN_HOST, nature: Nature::Fault, end: "server",
        wordings: &[
            say("The {end}'s thread is ready to run while {subject} has the CPU", "Give the {end} CPUs that {subject} cannot use, or more of them."),
            say("The {end}'s thread is ready to run and waits for a CPU", "Give the {end} more CPUs."),
        ],
    }
    CpuQuota {
        name: "cpu-quota", meaning: "its cgroup's next period", under: IN_HOST, nature: Nature::Fault, end: "server",
        wordings: &[
            say("The {end}'s cgroup is throttled at its limit of {cores}", "Raise that limit (`cpu.max`, or the container's CPU limit)."),
            say("The {end}'s cgroup is throttled", "Raise its limit (`cpu.max`, or the container's CPU limit)."),
        ],
    }
    Disk {
        name: "disk", meaning: "I/O", under: IN_HOST, nature: Nature::Fault, end: "server",
        wordings: &[
            say("The {end}'s thread waits for the disk in {subject}", "Give it faster storage, or take that {subject} out of the request's way."),
            say("The {end}'s thread waits for the disk", "Give it faster storage."),
        ],
    }
    Memory {
        name: "memory", meaning: "reclaim or swap", under: IN_HOST, nature: Nature::Fault, end: "server",
        wordings: &[say("The {end}'s thread reclaims memory, or waits for its own pages to be read back", "Give it more memory (`memory.max`, or the container's limit).")],
    }
    Lock {
        name: "lock", meaning: "another thread or process of its service", under: IN_HOST, nature: Nature::Fault, end: "server",
        wordings: &[
            say("The {end}'s thread waits for another of its service, {subject}", "Shorten what that one does meanwhile, or have them share less."),
            say("The {end}'s thread waits for another of its service", "Shorten what that one does meanwhile, or have them share less."),
        ],
    }
    Sleep {
        name: "sleep", meaning: "a timer", under: IN_HOST, nature: Nature::Ordinary, end: "server",
        wordings: &[say("The {end}'s thread sleeps on a timer before it answers", "Find that sleep, back-off or polling interval in its code, and shorten it.")],
    }
    Upstream {
        name: "upstream", meaning: "an RPC that its server made", under: IN_HOST, nature: Nature::Ordinary, end: "server",
        wordings: &[
            say("The {end} waits for its own call to {subject}", "Look at that service."),
            say("The {end} waits for calls of its own", "Look at the services that it calls."),
        ],
    }
    AcceptQueue {
        name: "accept-queue", meaning: "`accept`, or room in the listen queue", under: &[LocalHost, Loss, Constraint::Unknown, Delay], nature: Nature::Fault, end: "server",
        wordings: &[
            say_of(word::OVERFLOW, "The {end}'s listen queue of {count} is full, so handshakes are dropped and tried again", "Raise its `listen` backlog, and `net.core.somaxconn` if that is lower."),
            say_of(word::OVERFLOW, "The {end}'s listen queue is full, so handshakes are dropped and tried again", "Raise its `listen` backlog, and `net.core.somaxconn` if that is lower."),
            say("Connections wait for the {end} to accept them", "Give the {end} more workers."),
        ],
    }
    BusyWorker {
        name: "busy-worker", meaning: "a thread that was serving others", under: &[LocalHost, Application], nature: Nature::Fault, end: "server",
        wordings: &[say("Requests lie unread while the {end}'s thread serves others", "Give the {end} more workers.")],
    }
    Nagle {
        name: "nagle", meaning: "an ACK that a timer held, before a small write", under: &[RemoteHost, Application, LocalHost, Constraint::Unknown], nature: Nature::Fault, end: "sender",
        wordings: &[say("The {end} holds a small write until the {other}'s delayed ACK", "Set TCP_NODELAY on the {end}.")],
    }
    SendBuffer {
        name: "send-buffer", meaning: "room in the sender's socket buffer", under: &[LocalHost, CongestionControl, RemoteHost], nature: Nature::Fault, end: "sender",
        wordings: &[
            say("The {end}'s send buffer of {bytes} is full of unacknowledged data", "Raise it to {needed} (`SO_SNDBUF`, or the last value of `net.ipv4.tcp_wmem`)."),
            say("The {end}'s send buffer is full of unacknowledged data", "Raise it (`SO_SNDBUF`, or the last value of `net.ipv4.tcp_wmem`)."),
        ],
    }
    ReceiveWindow {
        name: "receive-window", meaning: "room in the receiver's window", under: &[RemoteHost, LocalHost], nature: Nature::Fault, end: "receiver",
        wordings: &[
            say_of(word::BUFFER, "The {end} reads promptly, but its window of {bytes} is too small for a round trip of {rtt}", "Raise its receive buffer to {needed} (`SO_RCVBUF`, or the last value of `net.ipv4.tcp_rmem`)."),
            say_of(word::READER, "The {end} reads more slowly than data arrives, so its window closes", "Make the {end} read faster: a larger buffer would fill too."),
            say("The {end}'s window is full", "Model this release's `.rpcs` files to learn whether its buffer is small or it reads slowly."),
        ],
    }
    PeerPause {
        name: "peer-pause", meaning: "the rest of the peer's message", under: &[RemoteHost], nature: Nature::Fault, end: "peer",
        wordings: &[say("The {end} pauses in the middle of its message", "Have the {end} prepare the whole message before it sends any.")],
    }
    Handshake {
        name: "handshake", meaning: "the connect and the set-up", under: &[], nature: Nature::Fault, end: "client",
        wordings: &[say("The {end} opens new connections, and waits for their set-up", "Have the {end} keep connections open and reuse them.")],
    }
    SynLoss {
        name: "syn-loss", meaning: "a SYN sent again", under: &[Loss, Constraint::Unknown], nature: Nature::Fault, end: "client",
        wordings: &[
            say_of(word::SYN, "SYNs are dropped before they reach the server's TCP, and are sent again", "Find the firewall, NAT table or link on the way there that drops them."),
            say_of(word::SYN_ACK, "The server answers each SYN, but its answer is dropped on the way back", "Find the firewall, NAT table or link on the way back that drops it."),
            say("SYNs go unanswered, and are sent again", "Record on the server too: that tells a full listen queue from a drop on the path."),
        ],
    }
    BbrStall {
        name: "bbr-stall", meaning: "a pacing timer that BBR set from a collapsed estimate", under: &[CongestionControl], nature: Nature::Fault, end: "sender",
        wordings: &[say("BBR on the {end} takes one late ACK for the path's rate, and holds the next segment back", "Use cubic on this path (`ip route change ... congctl cubic`).")],
    }
    SlowStart {
        name: "slow-start", meaning: "a window still growing", under: &[CongestionControl], nature: Nature::Fault, end: "sender",
        wordings: &[
            say_of(word::IDLE, "The {end}'s congestion window is reset while the connection is idle, and must grow again", "Set `net.ipv4.tcp_slow_start_after_idle=0` on the {end}."),
            say_of(word::NEW, "The {end}'s congestion window starts small on each new connection, and must grow", "Raise `initcwnd` on the {end}'s route (`ip route change ... initcwnd N`)."),
            say("The {end}'s congestion window is still growing", "Record with `--sample 1`, and model those rows to learn whether its connections were new or idle."),
        ],
    }
    FlowControl {
        name: "flow-control", meaning: "an HTTP/2 window", under: &[LocalHost, RemoteHost, Application], nature: Nature::Fault, end: "receiver",
        wordings: &[
            say_of(word::STREAM, "The {end}'s HTTP/2 stream window of {bytes} is too small for a round trip of {rtt}", "Raise its initial stream window (`SETTINGS_INITIAL_WINDOW_SIZE`) to {needed}."),
            say_of(word::CONNECTION, "The {end}'s HTTP/2 connection window of {bytes} is too small for a round trip of {rtt}", "Raise its connection window to {needed}."),
            say_of(word::READER, "The {end} reads more slowly than data arrives, so its HTTP/2 window closes", "Make the {end} read faster: a larger window would fill too."),
            say("The {end}'s HTTP/2 window is used up", "Raise its initial window sizes, for streams and for the connection."),
        ],
    }
    HeadOfLine {
        name: "head-of-line", meaning: "another call on its connection",
        under: &[Bandwidth, RateLimiter, CongestionControl, Loss, Constraint::Unknown, RemoteHost, Application, LocalHost], nature: Nature::Fault, end: "sender",
        wordings: &[
            say_of(word::PIPELINE, "The {end} pipelines its requests, and each answer waits for those before it", "Have the {end} use several connections, or HTTP/2."),
            say("The {end}'s small messages wait behind a far larger one on the same connection", "Give the large calls a connection of their own, or lower the {end}'s `TCP_NOTSENT_LOWAT`."),
        ],
    }
    Shaper {
        name: "shaper", meaning: "a cap that queues", under: &[RateLimiter], nature: Nature::Fault, end: "sender",
        wordings: &[
            say_of(word::PACING, "The {end}'s socket is capped at {rate}", "Raise its `SO_MAX_PACING_RATE`."),
            say("A shaper on the {end}'s {subject} holds each of these RPCs to {throughput}", "Raise its rate (`tc qdisc show dev {subject}`)."),
            say("A configured cap holds back the {end}'s data", "Raise its rate (`tc qdisc show`)."),
        ],
    }
    Mtu {
        name: "mtu", meaning: "full-size segments that never arrive", under: &[Loss], nature: Nature::Fault, end: "sender",
        wordings: &[
            say("The {end}'s full-size segments never arrive, though one of {bytes} did", "Lower the MTU of the {end}'s route to the path's, or let ICMP \"packet too big\" through."),
            say("The {end}'s full-size segments never arrive", "Lower the MTU of the {end}'s route to the path's, or let ICMP \"packet too big\" through."),
        ],
    }
    Policer {
        name: "policer", meaning: "a cap that drops", under: &[Loss], nature: Nature::Fault, end: "sender",
        wordings: &[
            say("A policer drops what the {end} sends above about {rate}", "Raise its rate, or pace the {end} below it."),
            say("A policer drops what the {end} sends above its rate", "Raise its rate, or pace the {end} below it."),
        ],
    }
    PacketLoss {
        name: "packet-loss", meaning: "lost packets to be repaired", under: &[Loss], nature: Nature::Fault, end: "sender",
        wordings: &[say("Packets from the {end} are lost, and must be sent again", "Find the hop that drops them, by each link's error and drop counters.")],
    }
    Queue {
        name: "queue", meaning: "a full link", under: &[Bandwidth], nature: Nature::Fault, end: "sender",
        wordings: &[say("Packets wait in the queue of a full link", "Add capacity on this path, or move other traffic off it.")],
    }
    Distance {
        name: "distance", meaning: "propagation", under: &[Delay], nature: Nature::Ordinary, end: "sender",
        wordings: &[
            say("The two ends are a round trip of {rtt} apart", "Move them closer."),
            say("Bytes take their time to cross the distance", "Move the two ends closer."),
        ],
    }
    Unknown {
        name: "unknown", meaning: "what the evidence does not settle", under: &[Constraint::Unknown], nature: Nature::Ordinary, end: "server",
        wordings: &[
            say_of(word::OTHER_END, "The wait is out of this end's sight", "Record on the {end} too."),
            say_of(word::OFF_CPU, "The {end}'s thread was at work on several requests, or asleep for something other than TCP, a lock or a timer", "Record an off-CPU profile of it (`perf record -g -e sched:sched_switch -p PID`)."),
            say_of(word::UNANSWERED, "The {end} had not answered, and a thread's time is known only when it does", "Record an off-CPU profile of it while it waits (`perf record -g -e sched:sched_switch -p PID`)."),
            say_of(word::ONLY_TIMED, "These RPCs were only timed, and none like them was recorded in detail", "Record for longer, with a larger `--cpu-budget`, or with `--sample 1`."),
            say_of(word::TRANSPORT, "The message moved slowly, and no queue, loss or window shows why", "Record with `--trace`, and look at one RPC with `narrows explain`."),
            say("Nothing that was recorded explains this wait", "Record on the {end} with this release's agent, and its scheduler hooks."),
        ],
    }
}
