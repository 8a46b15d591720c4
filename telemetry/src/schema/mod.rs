//! Every column, declared once: the metrics in `metrics.rs`, and the rest here. The table,
//! stitching, the join, digests, the candidate features and `docs/columns.md` all follow from this.

use std::{borrow::Cow, fmt::Display, hash::Hash, sync::LazyLock};

pub use crate::about::{About, End, Pieces, Purpose};
use crate::{
    about::{
        BUDGET, CATEGORY, CONTEXT, DELAY,
        End::{Client, Each, Server},
        IDENTITY,
        Pieces::{First, Last, Sum},
    },
    budget::{Constraint, Phase},
    cause::Cause,
    event::Owner,
    metrics::{Getter, Visitor},
    record::{Metrics, Record, SizeClass, Summary},
    table::{Column, Ints, Table, Texts},
};

type Build = Box<dyn Fn(&[Record]) -> Column + Send + Sync>;

pub struct ColumnSpec {
    pub name: String,
    /// The name that a family of columns shares, such as `rtt_*_us`.
    pub family: String,
    pub purpose: Purpose,
    pub meaning: &'static str,
    pub about: About,
    /// `None` for a column that the file's header or the modeler fills.
    build: Option<Build>,
}

impl ColumnSpec {
    /// The column as it is with no rows, which shows its type.
    pub fn empty(&self) -> Column {
        match &self.build {
            Some(build) => build(&[]),
            None if self.name == SERVER_PORT => Column::Int(std::iter::empty().collect()),
            None if self.purpose == Purpose::Category || [ID, PARENT].contains(&&*self.name) => {
                Column::Text(Texts::default())
            }
            None => Column::Int(std::iter::empty().collect()),
        }
    }

    /// Whether it stands for its family: it is the median, or has no other statistics.
    pub fn is_main(&self) -> bool {
        self.name == self.family.replace('*', "p50")
    }

    /// Its rank as a feature of records, if it is one.
    pub fn feature_rank(&self) -> Option<u8> {
        let mut features = self.about.features.iter();
        let own = features.find(|(statistic, _)| self.name == self.family.replace('*', statistic));
        own.map(|&(_, rank)| rank)
    }

    /// The rank of one of its percentiles as a feature of digests, if it is one.
    pub fn digest_feature_rank(&self, percentile: u8) -> Option<u8> {
        let mut features = self.about.digest_features.iter();
        let own = features.find(|&&(own, _)| own == percentile && self.is_main());
        own.map(|&(_, rank)| rank)
    }
}

pub fn columns() -> &'static [ColumnSpec] {
    static COLUMNS: LazyLock<Vec<ColumnSpec>> = LazyLock::new(|| {
        let mut schema = Schema::default();
        schema.fixed();
        schema.identity();
        schema.categories();
        Metrics::visit(&mut schema);
        schema.joined();
        schema.budget();
        schema.causes();
        schema.services();
        schema.calls();
        schema.0
    });
    &COLUMNS
}

/// A column that is Narrows's own in any table.
pub fn column(name: &str) -> Option<&'static ColumnSpec> {
    record_column(name).filter(|_| !OF_SERVICES.contains(&name) && !OF_CALLS.contains(&name))
}

/// A column of a table that is known to hold records.
pub fn record_column(name: &str) -> Option<&'static ColumnSpec> {
    columns().iter().find(|spec| spec.name == name)
}

pub const SERVICE: &str = "service";
pub const SERVER_PORT: &str = "server_port";
pub const CALLER: &str = "caller";
pub const ID: &str = "id";
pub const PARENT: &str = "parent";
pub const LINK: &str = "link";
pub const PARENT_CONNECTION: &str = "parent_connection";
pub const TIER: &str = "recording_tier";
pub const CALLS: &str = "calls_us";
pub const CRITICAL: &str = "critical_us";

/// Analysts' tables and operators' labels use such names for things of their own.
#[rustfmt::skip]
pub const OF_SERVICES: [&str; 9] = [SERVICE, SERVER_PORT, CALLER, ID, PARENT, LINK, PARENT_CONNECTION, CALLS, CRITICAL];

pub const STREAM: &str = "stream";
pub const ENDPOINT: &str = "endpoint";
pub const STATUS: &str = "status";

/// The same holds for these, which only `--inspect` fills.
pub const OF_CALLS: [&str; 3] = [STREAM, ENDPOINT, STATUS];

/// The column that holds a label. One called `service` names the host's programs.
pub fn label_column(key: &str) -> Cow<'_, str> {
    match key != SERVICE && OF_SERVICES.contains(&key) {
        true => format!("label_{key}").into(),
        false => key.into(),
    }
}

/// These columns add up over the pieces of a turn, as the budget does.
pub static ADDITIVE: LazyLock<Vec<&str>> = LazyLock::new(|| {
    let adds_up = |spec: &&ColumnSpec| spec.about.pieces == Sum && spec.purpose != Purpose::Budget;
    let specs = columns().iter().filter(adds_up);
    specs.map(|spec| spec.name.as_str()).collect()
});

/// What a user's table may call its column of times, the likeliest first.
pub const TIME_NAMES: [&str; 8] = [
    "start",
    "time",
    "timestamp",
    "ts",
    "date",
    "datetime",
    "epoch",
    "t",
];

/// The column that says which version of the rules charged a row's time.
pub const RULES: &str = "rules_version";

/// The leading cause, and the columns of its evidence.
pub const CAUSE: &str = "cause";
pub const EVIDENCE: [&str; 3] = ["cause_end", "cause_subject", "cause_value"];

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
        self.add("start", IDENTITY.pieces(First).end(Each), "When the request's first byte was written or arrived, in UTC.",
            Some(Box::new(|records| Column::Time(records.iter().map(|row| Some(row.start_us)).collect()))));
        self.add("host", CATEGORY, "The host that recorded the row, or the capture's name. In a joined row, the server.", None);
        self.text("role", CATEGORY.end(Server), "`server`, `client`, or `both` once joined.", |row| Some(row.endpoints.role));
        self.text("local_addr", CATEGORY.end(Server), "This end's address. IPv4-mapped addresses print as IPv4.", |row| Some(row.endpoints.local.ip()));
        self.int("local_port", CATEGORY.end(Server), "This end's port.", |row| Some(row.endpoints.local.port()));
        self.text("remote_addr", CATEGORY.end(Server), "The peer's address, as this end sees it.", |row| Some(row.endpoints.remote.ip()));
        self.int("remote_port", CATEGORY.end(Server), "The peer's port.", |row| Some(row.endpoints.remote.port()));
        self.owner("process", "The name of the process that last read, wrote or connected the socket.", |owner| Some(&owner.process));
        self.int("request_bytes", CONTEXT.pieces(Sum).digested(), "Bytes from client to server, counted from sequence numbers.", |row| Some(row.request_bytes));
        self.int("response_bytes", CONTEXT.pieces(Sum).digested(), "Bytes from server to client.", |row| Some(row.response_bytes));
        self.text("size_class", CATEGORY.end(Server), "By the larger message: `small` to 8 KiB, `medium` to 256 KiB, then `large`.",
            |row| Some(SizeClass::of(row.request_bytes, row.response_bytes)));
        self.int("duration_us", DELAY.pieces(Sum).features(&[("", 10)]).digest_features(&[(75, 10)]).compared(), "From the request's first byte to the delivery of the response's last.", |row| Some(row.budget.duration_us()));
        self.int("latency_us", DELAY.pieces(Sum).features(&[("", 5)]).digest_features(&[(25, 60), (75, 5), (95, 65)]), "What the caller waited: the duration and, on a connection's first RPC, the connect and the set-up.", |row| Some(row.latency_us()));
        self.text("constraint", BUDGET, "The largest part of the time budget.", |row| Some(row.budget.constraint()));
        self.int("weight", IDENTITY, "How many RPCs this sampled row stands for. Zero if it was kept only for its [parent](services.md#sampling).", |row| Some(row.weight));
        self.text("flags", IDENTITY, "Any of `midstream`, `role-guessed`, `events-lost`, `setup`, `gave-up`, `options-cut`, `pooled` and `tls`, joined by a vertical bar.", |row| Some(row.flags));
    }

    fn identity(&mut self) {
        self.text("kind", CATEGORY.pieces(Last).end(Server), "`rpc`, `multiplexed` or `stream`.", |row| Some(row.kind));
        self.text("outcome", CATEGORY.pieces(Last).end(Server), "`complete`, `reset`, `unanswered`, `open` or `connect-failed`.", |row| Some(row.outcome));
        self.int("connection", IDENTITY, "The connection's id on its host: the socket's cookie, or a count within a capture.", |row| Some(row.connection));
        self.int("turn", IDENTITY, "The turn's or the call's position in its connection, from 0.", |row| Some(row.turn));
        self.int("piece", IDENTITY.pieces(First), "The row's position in a turn that was written in pieces, from 0.", |row| Some(row.piece));
        self.int("request_seq", IDENTITY, "The raw sequence number of the request's first byte.", |row| Some(row.request_seq.0));
        self.int("response_seq", IDENTITY, "The raw sequence number of the response's first byte.", |row| Some(row.response_seq.0));
        self.text(TIER, IDENTITY, "`detailed`, or `light` if it was [only timed](sampling.md). A row that is both has the tier of its longer part.", |row| Some(row.tier));
        self.add(RULES, IDENTITY, "The version of the rules that charged the row's time, from its file's header.", None);
    }

    fn categories(&mut self) {
        self.int("pid", IDENTITY.end(Each), "The process's id, in the host's first PID namespace.", |row| row.owner.as_ref().map(|owner| owner.pid));
        self.owner("user", "The process's effective user, by name if the host knows one.", |owner| Some(&owner.user));
        self.owner("cgroup", "The process's cgroup v2 path.", |owner| owner.cgroup.as_ref());
        self.owner("unit", "The systemd unit in that path.", |owner| owner.unit.as_ref());
        self.owner("container", "The first 12 digits of the container id in that path.", |owner| owner.container.as_ref());
        self.owner("container_name", "That container's name, if the kubelet, Docker or Podman gives one.", |owner| owner.container_name.as_ref());
        self.owner("pod", "The Kubernetes pod that it is in.", |owner| owner.pod.as_ref());
        self.owner("pod_namespace", "That pod's namespace.", |owner| owner.pod_namespace.as_ref());
        self.int("netns", CATEGORY, "The inode number of the socket's network namespace.", |row| row.endpoints.netns);
        self.int("dscp", CATEGORY, "The DSCP of the last packet that this end sent.", |row| row.dscp);
        self.text("congestion_control", CATEGORY, "This end's algorithm, such as `cubic` or `bbr`.", |row| row.congestion_control);
    }

    fn joined(&mut self) {
        for statistic in Summary::NAMES {
            self.add_in("network_delay_*_us", format!("network_delay_{statistic}_us"), DELAY,
                "RTT less the median client delay (for the mean, less the mean). Joined rows only.", None);
        }
        self.add("peer_receive_queue_latency_us", DELAY, "The client's `receive_queue_latency_us`. Joined rows only.", None);
        self.add("cross_traffic_rpcs", CONTEXT, "Other recorded RPCs that overlapped this one in time. Added by the join.", None);
        self.add("cross_traffic_bytes", CONTEXT, "The bytes that they moved meanwhile, each taken at an even rate. Added by the join.", None);
    }

    fn budget(&mut self) {
        for constraint in Constraint::ALL {
            self.add_in("budget_CONSTRAINT_us", constraint.column(), BUDGET.pieces(Sum),
                "Time charged to one constraint. The nine sum to `duration_us`.",
                ints(move |row| Some(row.budget[constraint])));
        }
        for constraint in Constraint::ALL {
            self.add_in("setup_CONSTRAINT_us", constraint.setup_column(), BUDGET.pieces(Sum),
                "The same for the connect and the set-up. The nine sum to `latency_us` less `duration_us`.",
                ints(move |row| Some(row.setup[constraint])));
        }
        for phase in Phase::ALL {
            for constraint in Constraint::ALL {
                self.add_in("phase_PHASE_CONSTRAINT_us", constraint.phase_column(phase), BUDGET.pieces(Sum),
                    "The budget within the `request`, `service` or `response` phase.",
                    ints(move |row| Some(row.budget.in_phase(phase, constraint))));
            }
        }
    }

    fn services(&mut self) {
        self.add(SERVICE, CATEGORY, "The server's [name](services.md#names), whichever end recorded the row, or its address if that end was never recorded.", None);
        self.add(SERVER_PORT, CATEGORY.end(Server), "The server's port.", None);
        self.add(CALLER, CATEGORY.end(Client), "The client's name, if that end was recorded.", None);
        self.add(ID, IDENTITY, "`HOST/CONNECTION/TURN`, as `narrows explain --id` takes it.", None);
        self.add(PARENT, IDENTITY.pieces(First).end(Client), "The `id` of the RPC that was being served when this one was made.", None);
        self.text(LINK, IDENTITY.pieces(First).end(Client), "[How that is known](services.md#links): `thread`, `order`, `nesting` or `size`.", |row| Some(row.parent?.link));
        self.int(PARENT_CONNECTION, IDENTITY.pieces(First), "In `.rpcs` files only: the `connection` that its thread was working for. The modeler checks it, and makes `parent` of it.", |row| Some(row.parent?.connection));
        self.add(CALLS, BUDGET.pieces(First), "How long it waited on the calls whose parent it is. Parallel calls count once.", None);
        self.add(CRITICAL, BUDGET.pieces(First).end(Client), "This call's part of its parent's `calls_us`.", None);
    }

    fn calls(&mut self) {
        self.int(STREAM, IDENTITY, "With [`--inspect`](inspecting.md): a call's HTTP/2 stream, or a pipelined request's number from 1.", |row| row.stream);
        self.add(ENDPOINT, CATEGORY.end(Server), "With `--inspect names`: gRPC's method, or HTTP's method and folded path.",
            Some(Box::new(|records| Column::Text(Texts::from_keys(records.iter().map(|row| row.names.endpoint.as_deref()))))));
        self.text(STATUS, CATEGORY.pieces(Last).end(Server), "With `--inspect names`: gRPC's status, such as `OK`, or HTTP's code.", |row| row.names.status);
    }

    fn causes(&mut self) {
        let [end, subject, value] = EVIDENCE;
        self.text(CAUSE, BUDGET, "The largest of the [causes](causes.md).", |row| Some(row.causes.leading()));
        self.text(end, BUDGET, "The end that would have to change: `server` or `client`.", |row| Some(row.leading_evidence()?.end));
        self.text(subject, BUDGET, "What is behind that cause: a process, a system call, an address, a device, or which kind it is.", |row| row.leading_evidence()?.subject);
        self.int(value, BUDGET, "The present value of that cause's setting.", |row| row.leading_evidence()?.value);
        for cause in Cause::ALL {
            self.add_in("cause_CAUSE_us", cause.column(), BUDGET.pieces(Sum),
                "Time charged to one cause. They sum to `latency_us`.",
                ints(move |row| Some(row.causes[cause])));
        }
    }
}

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
        about: About,
        meaning: &'static str,
        build: Option<Build>,
    ) {
        let family = family.to_owned();
        self.0.push(ColumnSpec {
            name,
            family,
            purpose: about.purpose,
            meaning,
            about,
            build,
        });
    }

    fn add(&mut self, name: &str, about: About, meaning: &'static str, build: Option<Build>) {
        self.add_in(name, name.to_owned(), about, meaning, build);
    }

    fn int<T: TryInto<i64>>(
        &mut self,
        name: &str,
        about: About,
        meaning: &'static str,
        get: impl Getter<Record, T>,
    ) {
        self.add(name, about, meaning, ints(get));
    }

    fn text<K: Copy + Eq + Hash + Display>(
        &mut self,
        name: &str,
        about: About,
        meaning: &'static str,
        get: impl Getter<Record, K>,
    ) {
        let build =
            move |records: &[Record]| Column::Text(Texts::from_keys(records.iter().map(get)));
        self.add(name, about, meaning, Some(Box::new(build)));
    }

    fn owner(&mut self, name: &str, meaning: &'static str, get: fn(&Owner) -> Option<&String>) {
        let build = move |records: &[Record]| {
            Column::Text(Texts::from_keys(
                records.iter().map(|row| get(row.owner.as_ref()?)),
            ))
        };
        self.add(name, CATEGORY, meaning, Some(Box::new(build)));
    }
}

impl Visitor for Schema {
    fn whole<T: TryInto<i64>>(
        &mut self,
        name: &str,
        about: About,
        meaning: &'static str,
        get: impl Getter<Metrics, T>,
    ) {
        self.int(name, about, meaning, move |row| get(&row.metrics));
    }

    fn summary(
        &mut self,
        family: &str,
        about: About,
        meaning: &'static str,
        get: impl Getter<Metrics, Summary>,
    ) {
        for (index, statistic) in Summary::NAMES.into_iter().enumerate() {
            let build = ints(move |row| Some(get(&row.metrics)?.0[index]));
            self.add_in(
                family,
                family.replace('*', statistic),
                about,
                meaning,
                build,
            );
        }
    }

    /// Shares are kept to four decimal places.
    fn share(
        &mut self,
        name: &str,
        about: About,
        meaning: &'static str,
        get: impl Getter<Metrics, f32>,
    ) {
        let rounded = move |row: &Record| {
            get(&row.metrics).map_or(f64::NAN, |share| {
                f64::from((share * 1e4 + 0.5) as u32) / 1e4
            })
        };
        let build = move |records: &[Record]| Column::Float(records.iter().map(rounded).collect());
        self.add(name, about, meaning, Some(Box::new(build)));
    }
}
