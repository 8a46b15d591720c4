//! The metrics in OTLP, named so that Prometheus turns each back into its name in `/metrics`.
//!
//! The SDK's instruments take one measurement at a time, and a row here may stand for thousands.

use narrows_otlp::proto::{
    collector::metrics::v1::ExportMetricsServiceRequest,
    common::v1::KeyValue as Attribute,
    metrics::v1::{
        self as proto, AggregationTemporality, Gauge, HistogramDataPoint, Metric, NumberDataPoint,
        ResourceMetrics, ScopeMetrics, Sum, metric::Data, number_data_point::Value,
    },
};
use opentelemetry::KeyValue;

use crate::metrics::page::{Histogram, Page, Series, Type};

/// The ending of a name in Prometheus, and the unit that it stands for.
const UNITS: [(&str, &str); 2] = [("_seconds", "s"), ("_bytes", "By")];

pub struct Points {
    started_us: i64,
    now_us: i64,
    metrics: Vec<Metric>,
    count: u64,
}

impl Points {
    pub fn new(started_us: i64, now_us: i64) -> Self {
        Self {
            started_us,
            now_us,
            metrics: Vec::new(),
            count: 0,
        }
    }

    pub fn count(&self) -> u64 {
        self.count
    }

    pub fn finish(mut self, resource: &[KeyValue]) -> ExportMetricsServiceRequest {
        self.drop_empty_family();
        let scope = ScopeMetrics {
            scope: Some(narrows_otlp::scope()),
            metrics: self.metrics,
            ..ScopeMetrics::default()
        };
        ExportMetricsServiceRequest {
            resource_metrics: vec![ResourceMetrics {
                resource: Some(narrows_otlp::resource(resource)),
                scope_metrics: vec![scope],
                ..ResourceMetrics::default()
            }],
        }
    }

    /// Prometheus takes a metric with no points for an error.
    fn drop_empty_family(&mut self) {
        self.metrics.pop_if(|metric| match &metric.data {
            Some(Data::Sum(Sum { data_points, .. }) | Data::Gauge(Gauge { data_points })) => {
                data_points.is_empty()
            }
            Some(Data::Histogram(histogram)) => histogram.data_points.is_empty(),
            _ => true,
        });
    }

    /// When a series began, and now.
    fn times(&self, series: Series<'_>) -> [u64; 2] {
        [series.since_us.unwrap_or(self.started_us), self.now_us]
            .map(|micros| micros.unsigned_abs() * 1_000)
    }

    fn add(&mut self) -> Option<&mut Data> {
        self.count += 1;
        self.metrics.last_mut()?.data.as_mut()
    }
}

fn attributes(series: Series<'_>) -> Vec<Attribute> {
    let attribute = |(key, text): (&str, &str)| Attribute {
        key: key.to_owned(),
        value: Some(opentelemetry::Value::from(text.to_owned()).into()),
        ..Attribute::default()
    };
    series.labels().map(attribute).collect()
}

impl Page for Points {
    fn family(&mut self, name: &str, kind: Type, help: &str) {
        self.drop_empty_family();
        let name = name.strip_suffix("_total").unwrap_or(name);
        let mut units = UNITS.into_iter();
        let (name, unit) = units
            .find_map(|(ending, unit)| Some((name.strip_suffix(ending)?, unit)))
            .unwrap_or((name, ""));
        let aggregation_temporality = AggregationTemporality::Cumulative.into();
        self.metrics.push(Metric {
            name: name
                .replacen("narrows_", "narrows.", 1)
                .replacen(".agent_", ".agent.", 1),
            description: help.to_owned(),
            unit: unit.to_owned(),
            data: Some(match kind {
                Type::Gauge => Data::Gauge(Gauge::default()),
                Type::Counter => Data::Sum(Sum {
                    aggregation_temporality,
                    is_monotonic: true,
                    data_points: Vec::new(),
                }),
                Type::Histogram => Data::Histogram(proto::Histogram {
                    aggregation_temporality,
                    data_points: Vec::new(),
                }),
            }),
            ..Metric::default()
        });
    }

    fn number(&mut self, series: Series<'_>, value: f64) {
        let [start_time_unix_nano, time_unix_nano] = self.times(series);
        if let Some(Data::Sum(Sum { data_points, .. }) | Data::Gauge(Gauge { data_points })) =
            self.add()
        {
            data_points.push(NumberDataPoint {
                attributes: attributes(series),
                start_time_unix_nano,
                time_unix_nano,
                value: Some(Value::AsDouble(value)),
                ..NumberDataPoint::default()
            });
        }
    }

    fn histogram(&mut self, series: Series<'_>, histogram: &Histogram<'_>) {
        let [start_time_unix_nano, time_unix_nano] = self.times(series);
        if let Some(Data::Histogram(family)) = self.add() {
            family.data_points.push(HistogramDataPoint {
                attributes: attributes(series),
                start_time_unix_nano,
                time_unix_nano,
                count: histogram.counts.iter().sum(),
                sum: Some(histogram.sum),
                bucket_counts: histogram.counts.into(),
                explicit_bounds: histogram.upper_bounds.into(),
                ..HistogramDataPoint::default()
            });
        }
    }
}
