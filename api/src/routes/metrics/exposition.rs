//! The samples of one scrape, gathered by metric for `prometheus-client` to write.
//!
//! The figures are counted in Redis, so this is a collector of finished values. The crate's own
//! histogram can only be filled one observation at a time.

use std::fmt;

use evenhand_scheduler::internal::Histogram;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::EncodeMetric;
use prometheus_client::encoding::{DescriptorEncoder, MetricEncoder, NoLabelSet, prometheus_text};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;

/// Prometheus's text format, and not OpenMetrics: that writes `le="1"` as `le="1.0"`, which a query
/// takes for another series.
pub(super) const CONTENT_TYPE: &str = prometheus_text::CONTENT_TYPE;

type Label<'a> = (&'static str, &'a str);

#[derive(Debug, Default)]
pub(super) struct Exposition {
    /// In the order of their first samples.
    families: Vec<Family>,
    /// The label that the next samples get besides their own. Those of the home cell get none.
    pub cell: Option<String>,
}

/// All the samples of one metric.
#[derive(Debug)]
struct Family {
    /// Without the `_total` that the crate adds to a counter's name.
    name: &'static str,
    help: &'static str,
    kind: MetricType,
    samples: Vec<Sample>,
}

#[derive(Debug)]
struct Sample {
    labels: Vec<(&'static str, String)>,
    value: Value,
}

#[derive(Debug)]
enum Value {
    Counter(f64),
    Gauge(f64),
    /// Each bucket has its upper bound, and the count that is in no lower bucket.
    Histogram {
        sum: f64,
        buckets: Vec<(f64, u64)>,
    },
}

impl Exposition {
    /// A name that ends in `_total` is a counter's, and any other a gauge's.
    pub fn add(&mut self, name: &'static str, help: &'static str, labels: &[Label], value: f64) {
        match name.strip_suffix("_total") {
            Some(name) => self.push(name, help, labels, Value::Counter(value)),
            None => self.push(name, help, labels, Value::Gauge(value)),
        }
    }

    /// If the name ends in `_seconds`, the histogram is taken to be of milliseconds.
    pub fn histogram(
        &mut self,
        name: &'static str,
        help: &'static str,
        labels: &[Label],
        histogram: &Histogram,
    ) {
        let unit = if name.ends_with("_seconds") { 1000.0 } else { 1.0 };
        let bounds = histogram.bounds.iter().map(|bound| bound / unit).chain([f64::INFINITY]);
        let counts = histogram.counts.iter().map(|count| *count as u64).chain(std::iter::repeat(0));
        let value = Value::Histogram { sum: histogram.sum / unit, buckets: bounds.zip(counts).collect() };
        self.push(name, help, labels, value);
    }

    pub fn into_text(self) -> String {
        let (mut registry, mut text) = (Registry::with_prefix("evenhand"), String::new());
        registry.register_collector(Box::new(self));
        prometheus_text::encode(&mut text, &registry).expect("writing to a string cannot fail");
        text
    }

    fn push(&mut self, name: &'static str, help: &'static str, labels: &[Label], value: Value) {
        let kind = value.kind();
        let known = self.families.iter().position(|family| family.name == name && family.kind == kind);
        let at = known.unwrap_or_else(|| {
            self.families.push(Family { name, help, kind, samples: Vec::new() });
            self.families.len() - 1
        });
        let cell = self.cell.as_deref().map(|cell| ("cell", cell));
        let labels = cell.iter().chain(labels).map(|&(label, text)| (label, text.to_owned())).collect();
        self.families[at].samples.push(Sample { labels, value });
    }
}

impl Collector for Exposition {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        for family in &self.families {
            let mut metric = encoder.encode_descriptor(family.name, family.help, None, family.kind)?;
            for sample in &family.samples {
                sample.value.encode(metric.encode_family(&sample.labels)?)?;
            }
        }
        Ok(())
    }
}

impl Value {
    fn kind(&self) -> MetricType {
        match self {
            Self::Counter(_) => MetricType::Counter,
            Self::Gauge(_) => MetricType::Gauge,
            Self::Histogram { .. } => MetricType::Histogram,
        }
    }

    /// A whole counter or gauge is written as `3` and not `3.0`, for scripts that read the text.
    fn encode(&self, mut encoder: MetricEncoder) -> fmt::Result {
        let is_whole = |value: f64| value as u64 as f64 == value;
        match *self {
            Self::Counter(value) if is_whole(value) => ConstCounter::new(value as u64).encode(encoder),
            Self::Counter(value) => ConstCounter::new(value).encode(encoder),
            Self::Gauge(value) if is_whole(value) => ConstGauge::new(value as u64).encode(encoder),
            Self::Gauge(value) => ConstGauge::new(value).encode(encoder),
            Self::Histogram { sum, ref buckets } => {
                let count = buckets.iter().map(|(_, count)| count).sum();
                encoder.encode_histogram::<NoLabelSet>(sum, count, buckets, None)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quotes_backslashes_and_line_ends_stay_text() {
        let mut out = Exposition::default();
        out.add("starts_total", "One\\two\nthree.", &[("tenant", "é\"} 7\nup \\")], 3.0);
        let lines = [
            r"# HELP evenhand_starts_total One\\two\nthree.",
            "# TYPE evenhand_starts_total counter",
            r#"evenhand_starts_total{tenant="é\"} 7\nup \\"} 3"#,
        ];
        assert_eq!(out.into_text().lines().collect::<Vec<_>>(), lines);
    }
}
