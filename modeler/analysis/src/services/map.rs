//! Services and the calls between them, as `narrows services --json` and `model.json` have them.

use narrows_telemetry::cause::Cause;
use serde::{Deserialize, Serialize};

use super::name::Name;
use crate::totals::Totals;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ServiceMap {
    /// The one with the most time comes first, here and below.
    pub services: Vec<Service>,
    pub calls: Vec<Call>,
    /// With `--inspect names`.
    pub endpoints: Vec<Endpoint>,
    /// These wait by design, and are in none of the above.
    pub long_polls: Vec<Service>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Service {
    #[serde(flatten)]
    pub name: Name,
    pub rpcs_per_sec: Option<f64>,
    pub p50_us: Option<f64>,
    pub p99_us: Option<f64>,
    /// The cause that holds most of its time.
    pub cause: String,
    #[serde(flatten)]
    pub totals: Totals,
}

/// An endpoint is failing from this share of its RPCs on.
const FAILING: f64 = 0.01;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Endpoint {
    pub endpoint: String,
    /// Its service's name, and its own figures.
    #[serde(flatten)]
    pub own: Service,
}

impl Endpoint {
    pub fn is_failing(&self) -> bool {
        self.own.totals.failed_share() + self.own.totals.error_share() > FAILING
    }
}

/// What one program asked of one service.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Call {
    pub from: String,
    pub to: String,
    pub port: Option<i64>,
    pub rpcs: f64,
    pub failed: f64,
    /// What the caller waited. Of calls in parallel for one request, only the critical path counts.
    pub seconds: f64,
}

impl Service {
    /// `span_secs` is how long it was recorded for.
    pub(crate) fn new(name: Name, totals: Totals, span_secs: Option<f64>) -> Self {
        let latency = totals.latency.as_ref();
        Self {
            name,
            rpcs_per_sec: span_secs.map(|seconds| totals.rpcs / seconds),
            p50_us: latency.map(|latency| latency.p50),
            p99_us: latency.map(|latency| latency.p99),
            cause: totals.cause().name().to_owned(),
            totals,
        }
    }

    pub fn seconds(&self) -> f64 {
        self.totals.seconds.unwrap_or_default()
    }
}

impl Call {
    pub fn callee(&self) -> Name {
        Name::new(&self.to, self.port)
    }

    pub fn is_to(&self, name: &Name) -> bool {
        self.port == name.port && self.to == name.service
    }
}

impl ServiceMap {
    pub(crate) fn sort(&mut self) {
        for list in [&mut self.services, &mut self.long_polls] {
            list.sort_by(|one, other| {
                other
                    .seconds()
                    .total_cmp(&one.seconds())
                    .then_with(|| one.name.cmp(&other.name))
            });
        }
        self.endpoints
            .sort_by(|one, other| other.own.seconds().total_cmp(&one.own.seconds()));
        self.calls.sort_by(|one, other| {
            let by_name =
                || (&one.from, &one.to, one.port).cmp(&(&other.from, &other.to, other.port));
            other.seconds.total_cmp(&one.seconds).then_with(by_name)
        });
    }

    pub fn service(&self, name: &Name) -> Option<&Service> {
        self.services.iter().find(|service| service.name == *name)
    }

    pub fn endpoints_of<'a>(&'a self, name: &'a Name) -> impl Iterator<Item = &'a Endpoint> {
        self.endpoints
            .iter()
            .filter(move |endpoint| endpoint.own.name == *name)
    }

    pub fn calls_from<'a>(&'a self, caller: &'a Name) -> impl Iterator<Item = &'a Call> {
        let calls = self.calls.iter();
        calls.filter(|call| call.from == caller.service && !call.is_to(caller))
    }

    /// The share of a service's time in which it waited on its calls. Calls that were not linked
    /// account for time that has no other cause.
    pub fn waiting_share(&self, service: &Service) -> f64 {
        let [upstream, unknown] =
            [Cause::Upstream, Cause::Unknown].map(|cause| service.totals.share_of(cause));
        let same_program = self
            .services
            .iter()
            .filter(|other| other.name.service == service.name.service);
        let served_secs: f64 = same_program.map(Service::seconds).sum();
        let called_secs: f64 = self
            .calls_from(&service.name)
            .map(|call| call.seconds)
            .sum();
        (called_secs / served_secs.max(f64::MIN_POSITIVE)).clamp(upstream, upstream + unknown)
    }

    /// Each of a service's calls, with its part of that share.
    pub fn waits_of<'a>(&'a self, service: &'a Service) -> impl Iterator<Item = (&'a Call, f64)> {
        let called_secs: f64 = self
            .calls_from(&service.name)
            .map(|call| call.seconds)
            .sum();
        let scale = self.waiting_share(service) / called_secs.max(f64::MIN_POSITIVE.sqrt());
        self.calls_from(&service.name)
            .map(move |call| (call, scale * call.seconds))
    }
}
