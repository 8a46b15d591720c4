//! The `OTEL_*` variables, as OpenTelemetry's specification defines them.

use std::{env, fs, sync::Arc, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use narrows_telemetry::file::Origin;
use opentelemetry::KeyValue;
use opentelemetry_sdk::resource::{EnvResourceDetector, ResourceDetector};
use opentelemetry_semantic_conventions::attribute as key;
use percent_encoding::percent_decode_str;
use ureq::{
    Agent,
    http::{HeaderMap, HeaderName, HeaderValue, Uri},
    tls::{self, Certificate, ClientCert, PemItem, PrivateKey, RootCerts, TlsConfig},
};

use super::collector::Collector;

const USUAL_URL: &str = "http://localhost:4318";

/// Bounds the queue's memory, at about 1 kB a span.
const LONGEST_QUEUE: u64 = 1 << 20;

pub struct Settings {
    pub traces: Option<Collector>,
    pub metrics: Option<Collector>,
    pub batching: Batching,
    pub metrics_every: Duration,
}

#[derive(Clone, Copy)]
pub struct Batching {
    pub queue_size: usize,
    pub batch_size: usize,
    pub delay: Duration,
}

impl Settings {
    /// `url` may be empty. `None` if the variables turn it all off.
    pub fn read(url: &str) -> Result<Option<Self>> {
        if variable("OTEL_SDK_DISABLED").is_some_and(|(_, text)| text.eq_ignore_ascii_case("true"))
        {
            log::warn!("OTEL_SDK_DISABLED is set, so --otlp sends nothing");
            return Ok(None);
        }
        let size = |name: &str, usual: u64| {
            Ok::<_, anyhow::Error>(number(variable(name), usual)?.clamp(1, LONGEST_QUEUE) as usize)
        };
        let time =
            |name: &str, usual: u64| number(variable(name), usual).map(Duration::from_millis);
        Ok(Some(Self {
            traces: Signal("TRACES").collector(url)?,
            metrics: Signal("METRICS").collector(url)?,
            batching: Batching {
                queue_size: size("OTEL_BSP_MAX_QUEUE_SIZE", 2_048)?,
                batch_size: size("OTEL_BSP_MAX_EXPORT_BATCH_SIZE", 512)?,
                delay: time("OTEL_BSP_SCHEDULE_DELAY", 5_000)?,
            },
            // The figures change twice a second.
            metrics_every: time("OTEL_METRIC_EXPORT_INTERVAL", 60_000)?
                .max(Duration::from_millis(500)),
        }))
    }
}

/// The agent's own resource. Of two with one key, the first counts.
pub fn own_attributes(origin: &Origin) -> Vec<KeyValue> {
    let name =
        variable("OTEL_SERVICE_NAME").map(|(_, name)| KeyValue::new(key::SERVICE_NAME, name));
    let usual = [
        KeyValue::new(key::SERVICE_NAME, "narrows-agent"),
        KeyValue::new(key::SERVICE_VERSION, env!("CARGO_PKG_VERSION")),
        KeyValue::new(key::SERVICE_INSTANCE_ID, origin.host.clone()),
        KeyValue::new(key::HOST_NAME, origin.host.clone()),
    ];
    name.into_iter()
        .chain(given_attributes(origin))
        .chain(usual)
        .collect()
}

/// What holds for the watched programs too: all that does not describe the agent as a service.
pub fn shared_attributes(origin: &Origin) -> Vec<KeyValue> {
    let mut attributes = given_attributes(origin);
    attributes.retain(|attribute| !attribute.key.as_str().starts_with("service."));
    attributes
}

fn given_attributes(origin: &Origin) -> Vec<KeyValue> {
    let given = EnvResourceDetector::new().detect();
    let given = given
        .iter()
        .map(|(key, value)| KeyValue::new(key.clone(), value.clone()));
    let labels = origin.labels.iter().cloned();
    given
        .chain(labels.map(|(key, value)| KeyValue::new(key, value)))
        .collect()
}

/// A name and its value.
type Variable = (String, String);

/// One that is empty is not set.
fn variable(name: &str) -> Option<Variable> {
    let text = env::var(name).ok().filter(|text| !text.trim().is_empty())?;
    Some((name.to_owned(), text.trim().to_owned()))
}

fn number(variable: Option<Variable>, usual: u64) -> Result<u64> {
    let parse = |(name, text): Variable| {
        let number = text.parse::<u32>().map(u64::from);
        number.with_context(|| format!("{name} must be a whole number, and is {text:?}"))
    };
    variable.map_or(Ok(usual), parse)
}

/// The first of `words` if it is not set.
fn choice(variable: Option<Variable>, words: [&'static str; 2]) -> Result<&'static str> {
    let Some((name, text)) = variable else {
        return Ok(words[0]);
    };
    let word = words
        .into_iter()
        .find(|word| text.eq_ignore_ascii_case(word));
    word.with_context(|| {
        format!(
            "{name} is {text:?}, and the agent knows only {} and {}",
            words[0], words[1]
        )
    })
}

#[derive(Clone, Copy)]
struct Signal(&'static str);

impl Signal {
    fn own(self, setting: &str) -> Option<Variable> {
        variable(&format!("OTEL_EXPORTER_OTLP_{}_{setting}", self.0))
    }

    fn get(self, setting: &str) -> Option<Variable> {
        self.own(setting)
            .or_else(|| variable(&format!("OTEL_EXPORTER_OTLP_{setting}")))
    }

    fn collector(self, base: &str) -> Result<Option<Collector>> {
        if choice(
            variable(&format!("OTEL_{}_EXPORTER", self.0)),
            ["otlp", "none"],
        )? == "none"
        {
            return Ok(None);
        }
        let timeout = Duration::from_millis(number(self.get("TIMEOUT"), 10_000)?);
        let config = Agent::config_builder()
            .tls_config(self.tls()?)
            .user_agent(concat!("narrows-agent/", env!("CARGO_PKG_VERSION")))
            .http_status_as_error(false)
            .max_redirects(0)
            .timeout_global(Some(timeout).filter(|timeout| !timeout.is_zero()));
        Ok(Some(Collector {
            agent: config.build().into(),
            url: self.url(base)?,
            headers: self.headers()?,
            is_json: choice(self.get("PROTOCOL"), ["http/protobuf", "http/json"])? == "http/json",
            is_gzipped: choice(self.get("COMPRESSION"), ["none", "gzip"])? == "gzip",
            is_failing: false,
        }))
    }

    /// A signal's own endpoint is whole. Any other gets the signal's path.
    fn url(self, base: &str) -> Result<Uri> {
        let (name, text) = self.own("ENDPOINT").unwrap_or_else(|| {
            let given = (!base.is_empty()).then(|| ("--otlp".to_owned(), base.to_owned()));
            let (name, base) = given
                .or_else(|| self.get("ENDPOINT"))
                .unwrap_or((String::new(), USUAL_URL.to_owned()));
            (
                name,
                format!(
                    "{}/v1/{}",
                    base.trim_end_matches('/'),
                    self.0.to_lowercase()
                ),
            )
        });
        let is_web = |url: &Uri| matches!(url.scheme_str(), Some("http" | "https"));
        let Some(url) = text.parse().ok().filter(is_web) else {
            bail!("{name} must be a URL that begins with http:// or https://, such as {USUAL_URL}");
        };
        ensure!(
            url.authority()
                .is_none_or(|authority| !authority.as_str().contains('@')),
            "{name} holds a login, which the log would show: put it in OTEL_EXPORTER_OTLP_HEADERS"
        );
        Ok(url)
    }

    /// No error repeats a value, which may be a secret.
    fn headers(self) -> Result<HeaderMap> {
        let (name, text) = self.get("HEADERS").unwrap_or_default();
        let header = |pair: &str| {
            let (key, value) = pair.split_once('=')?;
            let value = Vec::from_iter(percent_decode_str(value.trim()));
            Some((
                key.trim().parse::<HeaderName>().ok()?,
                HeaderValue::from_bytes(&value).ok()?,
            ))
        };
        let pairs = text.split(',').filter(|pair| !pair.trim().is_empty());
        pairs
            .map(header)
            .collect::<Option<_>>()
            .with_context(|| format!("{name} must be a list of the form name=value,name=value"))
    }

    fn tls(self) -> Result<TlsConfig> {
        let roots = self.get("CERTIFICATE").map(certificates).transpose()?;
        let client = match (self.get("CLIENT_CERTIFICATE"), self.get("CLIENT_KEY")) {
            (None, None) => None,
            (Some(chain), Some(key)) => Some(ClientCert::new_with_certs(
                &certificates(chain)?,
                pem(key, |text| Ok(PrivateKey::from_pem(text)?))?,
            )),
            (Some((name, _)), None) | (None, Some((name, _))) => {
                bail!("{name} is set, and a client needs both a certificate and its key")
            }
        };
        #[allow(deprecated, reason = "ring lacks only post-quantum key exchange")]
        let config = TlsConfig::builder()
            .root_certs(roots.map_or(RootCerts::PlatformVerifier, |roots| {
                RootCerts::new_with_certs(&roots)
            }))
            .client_cert(client)
            .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()));
        Ok(config.build())
    }
}

fn pem<T>((name, path): Variable, parse: impl Fn(&[u8]) -> Result<T>) -> Result<T> {
    let read = || parse(&fs::read(&path)?);
    read().with_context(|| format!("cannot use {path}, which {name} names"))
}

fn certificates(variable: Variable) -> Result<Vec<Certificate<'static>>> {
    pem(variable, |text| {
        let mut found = Vec::new();
        for item in tls::parse_pem(text) {
            if let PemItem::Certificate(certificate) = item? {
                found.push(certificate);
            }
        }
        ensure!(!found.is_empty(), "it holds no PEM certificate");
        Ok(found)
    })
}
