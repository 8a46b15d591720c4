//! OTLP over HTTP, to one signal's URL.

use std::{io::Write, thread, time::Duration};

use anyhow::{Result, anyhow};
use flate2::{Compression, write::GzEncoder};
use log::{info, warn};
use narrows_otlp::proto::collector::{
    metrics::v1::{ExportMetricsServiceRequest, ExportMetricsServiceResponse},
    trace::v1::{ExportTraceServiceRequest, ExportTraceServiceResponse},
};
use narrows_telemetry::text::printable;
use prost::Message;
use serde::{Serialize, de::DeserializeOwned};
use ureq::{
    Agent,
    http::{
        HeaderMap, Request, Uri,
        header::{CONTENT_ENCODING, CONTENT_TYPE, RETRY_AFTER},
    },
};

/// The statuses that OTLP's specification says to try again.
const RETRIED: [u16; 4] = [429, 502, 503, 504];

/// Before each further try at a batch of spans. Metrics are cumulative, so the next export makes up for one that failed.
const PAUSES: [Duration; 3] = [
    Duration::from_secs(1),
    Duration::from_secs(2),
    Duration::from_secs(4),
];

/// Whatever `Retry-After` asks.
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

const MOST_ANSWER_BYTES: u64 = 64 << 10;

pub struct Collector {
    pub agent: Agent,
    pub url: Uri,
    pub headers: HeaderMap,
    pub is_json: bool,
    pub is_gzipped: bool,
    /// Only a change is logged.
    pub is_failing: bool,
}

struct Failure {
    cause: anyhow::Error,
    /// If another try may do better: the least time to wait.
    retry_after: Option<Duration>,
}

impl Collector {
    /// Gives how many of the `count` spans were not taken.
    pub fn send_spans(&mut self, request: &ExportTraceServiceRequest, count: u64) -> u64 {
        let rejected = self
            .export(request, &PAUSES)
            .map(|answer: ExportTraceServiceResponse| {
                let partial = answer.partial_success.unwrap_or_default();
                (partial.rejected_spans, partial.error_message)
            });
        self.settle(rejected, count)
    }

    /// The same for points.
    pub fn send_metrics(&mut self, request: &ExportMetricsServiceRequest, count: u64) -> u64 {
        let rejected = self
            .export(request, &[])
            .map(|answer: ExportMetricsServiceResponse| {
                let partial = answer.partial_success.unwrap_or_default();
                (partial.rejected_data_points, partial.error_message)
            });
        self.settle(rejected, count)
    }

    fn settle(&mut self, rejected: Result<(i64, String)>, count: u64) -> u64 {
        let (lost, cause) = match rejected {
            Ok((rejected, message)) => (
                rejected.unsigned_abs().min(count),
                format!("it rejects some: {message:.200}"),
            ),
            Err(error) => (count, format!("{error:#}")),
        };
        match (std::mem::replace(&mut self.is_failing, lost > 0), lost > 0) {
            (false, true) => warn!("cannot export to {}: {}", self.url, printable(&cause)),
            (true, false) => info!("exporting to {} again", self.url),
            _ => {}
        }
        lost
    }

    fn export<A: Message + Default + DeserializeOwned>(
        &self,
        request: &(impl Message + Serialize),
        pauses: &[Duration],
    ) -> Result<A> {
        let (body, mut pauses) = (self.encode(request)?, pauses.iter());
        let answer = loop {
            match self.post(&body) {
                Ok(answer) => break answer,
                Err(Failure { cause, retry_after }) => {
                    let (least, &pause) = retry_after.zip(pauses.next()).ok_or(cause)?;
                    thread::sleep(least.clamp(pause, LONGEST_PAUSE));
                }
            }
        };
        // The status has said that it was taken, and some receivers answer nothing more.
        Ok(match self.is_json {
            true => serde_json::from_slice(&answer).unwrap_or_default(),
            false => A::decode(&answer[..]).unwrap_or_default(),
        })
    }

    fn encode(&self, request: &(impl Message + Serialize)) -> Result<Vec<u8>> {
        let body = match self.is_json {
            true => serde_json::to_vec(request)?,
            false => request.encode_to_vec(),
        };
        if !self.is_gzipped {
            return Ok(body);
        }
        let mut packer = GzEncoder::new(Vec::new(), Compression::fast());
        packer.write_all(&body)?;
        Ok(packer.finish()?)
    }

    fn post(&self, body: &[u8]) -> Result<Vec<u8>, Failure> {
        let content_type = if self.is_json {
            "application/json"
        } else {
            "application/x-protobuf"
        };
        let mut request = Request::post(&self.url).header(CONTENT_TYPE, content_type);
        if self.is_gzipped {
            request = request.header(CONTENT_ENCODING, "gzip");
        }
        for (name, value) in &self.headers {
            request = request.header(name, value);
        }
        let request = request.body(body).map_err(ureq::Error::from);
        let mut response = request
            .and_then(|request| self.agent.run(request))
            .map_err(|error| Failure {
                cause: error.into(),
                retry_after: Some(Duration::ZERO),
            })?;
        let status = response.status();
        if !status.is_success() {
            let asked = response.headers().get(RETRY_AFTER);
            let seconds = asked.and_then(|value| value.to_str().ok()?.parse().ok());
            return Err(Failure {
                cause: anyhow!("it answers {status}"),
                retry_after: RETRIED
                    .contains(&status.as_u16())
                    .then(|| Duration::from_secs(seconds.unwrap_or_default())),
            });
        }
        let answer = response.body_mut().with_config().limit(MOST_ANSWER_BYTES);
        Ok(answer.read_to_vec().unwrap_or_default())
    }
}
