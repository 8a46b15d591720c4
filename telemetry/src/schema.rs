//! Every column, declared once. The table, the candidate features and
//! `docs/columns.md` all come from here.

use std::{fmt::Display, hash::Hash, sync::LazyLock};

pub use crate::stitch::ADDITIVE;
use crate::{
    budget::{Constraint, Phase},
    event::Owner,
    record::{Metrics, Record, SizeClass, Summary},
    table::{Column, Ints, Table, Texts},
};

/// What a column is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// Says which row this is.
    Identity,
    /// Says who was involved. Describes a blob, and never shapes one.
    Category,
    /// Delay, rate and volume: the metrics that a mixture may see.
    Delay,
    Rate,
    Volume,
    /// A measure that is not a candidate feature: sizes, counts and shares.
    Context,
    /// The time budget, and the constraint that follows from it.
    Budget,
}

type Build = Box<dyn Fn(&[Record]) -> Column + Send + Sync>;

pub struct ColumnSpec {
    pub name: String,
    /// The name that a family of columns shares, such as `rtt_*_us`.
    pub family: String,
    pub purpose: Purpose,
    pub meaning: &'static str,
    /// `None` for a column that the file's header or the modeler fills.
    build: Option<Build>,
}

impl ColumnSpec {
    /// The column as it is with no rows, which shows its type.
    pub fn empty(&self) -> Column {
        match &self.build {
            Some(build) => build(&[]),
            None if self.purpose == Purpose::Category => Column::Text(Texts::default()),
            None => Column::Int(std::iter::empty().collect()),
        }
    }
}

pub fn columns() -> &'static [ColumnSpec] {
    static COLUMNS: LazyLock<Vec<ColumnSpec>> = LazyLock::new(|| {
        let mut schema = Schema::default();
        schema.fixed();
        schema.identity();
        schema.categories();
        schema.delays();
        schema.rates_and_volumes();
        schema.context();
        schema.budget();
        schema.0
    });
    &COLUMNS
}

pub fn column(name: &str) -> Option<&'static ColumnSpec> {
    columns().iter().find(|spec| spec.name == name)
}

/// What a table of flows may call its column of times.
pub const TIME_NAMES: [&str; 4] = ["start", "time", "timestamp", "ts"];

/// The column that says which version of the rules charged a row's time.
pub const RULES: &str = "rules_version";

/// Starts the names under which a joined row keeps the client's categories.
pub const PEER_PREFIX: &str = "peer_";

/// Whether Narrows itself may write a column of this name.
pub fn is_reserved(name: &str) -> bool {
    column(name).is_some() || name == "blob" || name.starts_with(PEER_PREFIX)
}

/// The recorded columns of `records`, in the order of [`columns`].
pub(crate) fn recorded(records: &[Record]) -> impl Iterator<Item = (&'static str, Column)> {
    let built =
        |spec: &'static ColumnSpec| Some((spec.name.as_str(), spec.build.as_ref()?(records)));
    columns().iter().filter_map(built)
}

/// One host's records as a table.
pub fn tabulate(host: &str, records: &[Record]) -> Table {
    assemble(host, records.len(), recorded(records))
}

/// Puts the `host` column in its place among the recorded ones.
pub(crate) fn assemble<'a>(
    host: &str,
    rows: usize,
    columns: impl Iterator<Item = (&'a str, Column)>,
) -> Table {
    let mut table = Table::with_rows(rows);
    for (name, column) in columns {
        table.set(name, column);
        if name == "start" {
            table.set("host", Column::Text(Texts::repeat(Some(host), rows)));
        }
    }
    table
}

#[derive(Default)]
struct Schema(Vec<ColumnSpec>);

#[rustfmt::skip]
impl Schema {
    fn fixed(&mut self) {
        use Purpose::*;
        self.add("start", Identity, "When the request's first byte was written or arrived, in UTC.",
            Some(Box::new(|records| Column::Time(records.iter().map(|row| Some(row.start_us)).collect()))));
        self.add("host", Category, "The host that recorded the row, or the capture's name. In a joined row, the server.", None);
        self.text("role", Category, "`server`, `client`, or `both` once joined.", |row| Some(row.endpoints.role));
        self.text("local_addr", Category, "This end's address. IPv4-mapped addresses print as IPv4.", |row| Some(row.endpoints.local.ip()));
        self.int("local_port", Category, "This end's port.", |row| Some(row.endpoints.local.port()));
        self.text("remote_addr", Category, "The peer's address, as this end sees it.", |row| Some(row.endpoints.remote.ip()));
        self.int("remote_port", Category, "The peer's port.", |row| Some(row.endpoints.remote.port()));
        self.owner("process", "The name of the process that last read, wrote or connected the socket.", |owner| Some(&owner.process));
        self.int("request_bytes", Context, "Bytes from client to server, counted from sequence numbers.", |row| Some(row.request_bytes));
        self.int("response_bytes", Context, "Bytes from server to client.", |row| Some(row.response_bytes));
        self.text("size_class", Category, "By the larger message: `small` to 8 KiB, `medium` to 256 KiB, then `large`.",
            |row| Some(SizeClass::of(row.request_bytes, row.response_bytes)));
        self.int("duration_us", Delay, "From the request's first byte to the delivery of the response's last.", |row| Some(row.budget.duration_us()));
        self.int("latency_us", Delay, "What the caller waited: the duration and, on a connection's first RPC, the connect and the set-up.", |row| Some(row.latency_us()));
        self.text("constraint", Budget, "The largest part of the time budget.", |row| Some(row.budget.constraint()));
        self.int("weight", Identity, "How many RPCs this sampled row stands for.", |row| Some(row.weight));
        self.text("flags", Identity, "Any of `midstream`, `role-guessed`, `events-lost`, `setup`, `gave-up` and `options-cut`, joined by a vertical bar.", |row| Some(row.flags));
    }

    fn identity(&mut self) {
        use Purpose::*;
        self.text("kind", Category, "`rpc`, `multiplexed` or `stream`.", |row| Some(row.kind));
        self.text("outcome", Category, "`complete`, `reset`, `unanswered`, `open` or `connect-failed`.", |row| Some(row.outcome));
        self.int("connection", Identity, "The connection's id on its host: the socket's cookie, or a count within a capture.", |row| Some(row.connection));
        self.int("turn", Identity, "The turn's position in its connection, from 0.", |row| Some(row.turn));
        self.int("piece", Identity, "The row's position in a turn that was written in pieces, from 0.", |row| Some(row.piece));
        self.int("request_seq", Identity, "The raw sequence number of the request's first byte.", |row| Some(row.request_seq.0));
        self.int("response_seq", Identity, "The raw sequence number of the response's first byte.", |row| Some(row.response_seq.0));
        self.add(RULES, Identity, "The version of the rules that charged the row's time, from its file's header.", None);
    }

    fn categories(&mut self) {
        use Purpose::*;
        self.int("pid", Identity, "The process's id, in the host's first PID namespace.", |row| row.owner.as_ref().map(|owner| owner.pid));
        self.owner("user", "The process's effective user, by name if the host knows one.", |owner| Some(&owner.user));
        self.owner("cgroup", "The process's cgroup v2 path.", |owner| owner.cgroup.as_ref());
        self.owner("unit", "The systemd unit in that path.", |owner| owner.unit.as_ref());
        self.owner("container", "The first 12 digits of the container id in that path.", |owner| owner.container.as_ref());
        self.owner("container_name", "That container's name, if the kubelet or Docker gives one.", |owner| owner.container_name.as_ref());
        self.owner("pod", "The Kubernetes pod that it is in.", |owner| owner.pod.as_ref());
        self.owner("pod_namespace", "That pod's namespace.", |owner| owner.pod_namespace.as_ref());
        self.int("netns", Category, "The inode number of the socket's network namespace.", |row| row.endpoints.netns);
        self.int("dscp", Category, "The DSCP of the last packet that this end sent.", |row| row.dscp);
        self.text("congestion_control", Category, "This end's algorithm, such as `cubic` or `bbr`.", |row| row.congestion_control);
    }

    fn delays(&mut self) {
        use Purpose::*;
        self.metric("request_transfer_us", Delay, "The request phase: from its first byte to the delivery of its last.", |m| m.request_transfer_us);
        self.metric("service_time_us", Delay, "The service phase: from then until the response begins.", |m| m.service_time_us);
        self.metric("transfer_latency_us", Delay, "The response phase: from its first byte to the delivery of its last.", |m| m.transfer_latency_us);
        self.summary("rtt_*_us", Delay, "From a segment leaving the qdisc to its ACK. Leaves out retransmitted data, and ACKs that waited for a timer or for data to ride on.", |m| m.rtt_us);
        self.summary("server_delay_*_us", Delay, "From an ACK to the server's next new data, within one response.", |m| m.server_delay_us);
        self.summary("client_delay_*_us", Delay, "From response data reaching the client to its ACK.", |m| m.client_delay_us);
        for statistic in Summary::NAMES {
            self.add_in("network_delay_*_us", format!("network_delay_{statistic}_us"), Delay,
                "RTT less the median client delay (for the mean, less the mean). Joined rows only.", None);
        }
        self.metric("min_rtt_us", Delay, "The connection's minimum RTT.", |m| m.min_rtt_us);
        self.metric("path_rtt_us", Delay, "The recent RTT to the peer, from this connection or its neighbours.", |m| m.path_rtt_us);
        self.metric("tcp_queueing_latency_us", Delay, "How long written bytes waited in TCP's send queue.", |m| m.tcp_queueing_latency_us);
        self.metric("pacing_latency_us", Delay, "How long the RPC waited on pacing.", |m| m.pacing_latency_us);
        self.metric("rate_limit_latency_us", Delay, "How long the RPC waited in this host's qdisc.", |m| m.rate_limit_latency_us);
        self.metric("peer_window_latency_us", Delay, "How long it waited while the peer's receive window was full.", |m| m.peer_window_latency_us);
        self.metric("recovery_latency_us", Delay, "How long it waited while lost data was being repaired.", |m| m.recovery_latency_us);
        self.metric("send_buffer_latency_us", Delay, "How long it waited with all sent and the send buffer full.", |m| m.send_buffer_latency_us);
        self.metric("receive_queue_latency_us", Delay, "From the arrival of the peer's last byte to the read that took it.", |m| m.receive_queue_latency_us);
        self.add("peer_receive_queue_latency_us", Delay, "The same at the client. Joined rows only.", None);
    }

    fn rates_and_volumes(&mut self) {
        use Purpose::*;
        self.metric("throughput_bps", Rate, "The RPC's bits over its request and response phases.", |m| m.throughput_bps);
        self.metric("delivery_rate_bps", Rate, "TCP's last delivery rate sample.", |m| m.delivery_rate_bps);
        self.metric("pacing_rate_bps", Rate, "TCP's pacing rate at the end.", |m| m.pacing_rate_bps);
        self.summary("bytes_in_flight_*", Volume, "Bytes on the wire and neither acknowledged nor SACKed, at each new segment.", |m| m.bytes_in_flight);
        self.metric("cwnd_packets", Volume, "The congestion window at the end.", |m| m.cwnd_packets);
        self.metric("peer_window_bytes", Volume, "The smallest receive window that the peer offered.", |m| m.peer_window_bytes);
    }

    fn context(&mut self) {
        use Purpose::*;
        self.metric("late_ack_us", Context, "How long after the end the last ACK came. Not part of the duration.", |m| m.late_ack_us);
        self.metric("connect_us", Context, "The handshake, on a client's first row. Not part of the duration.", |m| m.connect_us);
        self.metric("accept_wait_us", Context, "From the handshake to the first read, if the request came before `accept`.", |m| m.accept_wait_us);
        self.metric("delivery_rate_app_limited", Context, "1 if the application limited that rate sample, else 0.", |m| m.delivery_rate_app_limited);
        self.metric("retransmitted_packets", Context, "Packets that this end sent again.", |m| m.retransmitted_packets);
        self.metric("delivered_packets", Context, "Packets of this end's that the peer acknowledged.", |m| m.delivered_packets);
        self.metric("ce_marked_packets", Context, "Of those, the ones that met an ECN congestion mark.", |m| m.ce_marked_packets);
        self.share("rwnd_limited_share", "The share of the sending phase in which the peer's window was full.", |m| m.rwnd_limited_share);
        self.share("sndbuf_limited_share", "The share in which all was sent and the send buffer was full.", |m| m.sndbuf_limited_share);
        self.add("cross_traffic_rpcs", Context, "Other recorded RPCs that overlapped this one in time. Added by the join.", None);
        self.add("cross_traffic_bytes", Context, "The bytes that they moved meanwhile, each taken at an even rate. Added by the join.", None);
    }

    fn budget(&mut self) {
        for constraint in Constraint::ALL {
            self.add_in("budget_CONSTRAINT_us", constraint.column(), Purpose::Budget,
                "Time charged to one constraint. The nine sum to `duration_us`.",
                ints(move |row| Some(row.budget[constraint])));
        }
        for constraint in Constraint::ALL {
            self.add_in("setup_CONSTRAINT_us", constraint.setup_column(), Purpose::Budget,
                "The same for the connect and the set-up. The nine sum to `latency_us` less `duration_us`.",
                ints(move |row| Some(row.setup[constraint])));
        }
        for phase in Phase::ALL {
            for constraint in Constraint::ALL {
                self.add_in("phase_PHASE_CONSTRAINT_us", constraint.phase_column(phase), Purpose::Budget,
                    "The budget within the `request`, `service` or `response` phase.",
                    ints(move |row| Some(row.budget.in_phase(phase, constraint))));
            }
        }
    }
}

trait Getter<From, To>: Fn(&From) -> Option<To> + Copy + Send + Sync + 'static {}
impl<From, To, F: Fn(&From) -> Option<To> + Copy + Send + Sync + 'static> Getter<From, To> for F {}

fn ints<T: TryInto<i64>>(get: impl Getter<Record, T>) -> Option<Build> {
    Some(Box::new(move |records| {
        Column::Int(Ints::gather(records, |row| get(row)?.try_into().ok()))
    }))
}

impl Schema {
    fn add_in(
        &mut self,
        family: &str,
        name: String,
        purpose: Purpose,
        meaning: &'static str,
        build: Option<Build>,
    ) {
        let family = family.to_owned();
        self.0.push(ColumnSpec {
            name,
            family,
            purpose,
            meaning,
            build,
        });
    }

    fn add(&mut self, name: &str, purpose: Purpose, meaning: &'static str, build: Option<Build>) {
        self.add_in(name, name.to_owned(), purpose, meaning, build);
    }

    fn int<T: TryInto<i64>>(
        &mut self,
        name: &str,
        purpose: Purpose,
        meaning: &'static str,
        get: impl Getter<Record, T>,
    ) {
        self.add(name, purpose, meaning, ints(get));
    }

    fn metric<T: TryInto<i64>>(
        &mut self,
        name: &str,
        purpose: Purpose,
        meaning: &'static str,
        get: impl Getter<Metrics, T>,
    ) {
        self.int(name, purpose, meaning, move |row| get(&row.metrics));
    }

    fn summary(
        &mut self,
        family: &str,
        purpose: Purpose,
        meaning: &'static str,
        get: impl Getter<Metrics, Summary>,
    ) {
        for (index, statistic) in Summary::NAMES.into_iter().enumerate() {
            let build = ints(move |row| Some(get(&row.metrics)?.0[index]));
            self.add_in(
                family,
                family.replace('*', statistic),
                purpose,
                meaning,
                build,
            );
        }
    }

    /// Shares are kept to four decimal places.
    fn share(&mut self, name: &str, meaning: &'static str, get: impl Getter<Metrics, f32>) {
        let rounded = move |row: &Record| {
            get(&row.metrics).map_or(f64::NAN, |share| {
                f64::from((share * 1e4 + 0.5) as u32) / 1e4
            })
        };
        let build = move |records: &[Record]| Column::Float(records.iter().map(rounded).collect());
        self.add(name, Purpose::Context, meaning, Some(Box::new(build)));
    }

    fn text<K: Copy + Eq + Hash + Display>(
        &mut self,
        name: &str,
        purpose: Purpose,
        meaning: &'static str,
        get: impl Getter<Record, K>,
    ) {
        let build =
            move |records: &[Record]| Column::Text(Texts::from_keys(records.iter().map(get)));
        self.add(name, purpose, meaning, Some(Box::new(build)));
    }

    fn owner(&mut self, name: &str, meaning: &'static str, get: fn(&Owner) -> Option<&String>) {
        let build = move |records: &[Record]| {
            Column::Text(Texts::from_keys(
                records.iter().map(|row| get(row.owner.as_ref()?)),
            ))
        };
        self.add(name, Purpose::Category, meaning, Some(Box::new(build)));
    }
}
