//! A page in Prometheus's text format, made from figures that are already summed.

use std::ops::RangeInclusive;

use bytes::Bytes;
use penstock_engine::Histogram;
use prometheus::TextEncoder;
use prometheus::proto::{self, LabelPair, Metric, MetricFamily, MetricType};

pub(super) const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

/// How a histogram is shown.
pub(super) struct Scale {
    /// The upper bounds that get a bucket, as they were recorded.
    bounds: RangeInclusive<u64>,
    /// How many recorded units make a shown one.
    divisor: f64,
}

/// Microseconds as seconds, from 32 µs to 34 s.
pub(super) const SECONDS: Scale = Scale {
    bounds: 1 << 5..=1 << 25,
    divisor: 1e6,
};

/// From 128 bytes to 256 MiB.
pub(super) const BYTES: Scale = Scale {
    bounds: 1 << 7..=1 << 28,
    divisor: 1.0,
};

#[derive(Default)]
pub(super) struct Page(Vec<Family>);

pub(super) struct Family {
    name: &'static str,
    help: &'static str,
    kind: MetricType,
    series: Vec<Metric>,
}

/// Names are given without their `penstock_`.
impl Page {
    pub fn gauge(&mut self, name: &'static str, help: &'static str) -> &mut Family {
        self.family(name, help, MetricType::GAUGE)
    }

    pub fn counter(&mut self, name: &'static str, help: &'static str) -> &mut Family {
        self.family(name, help, MetricType::COUNTER)
    }

    pub fn histogram(&mut self, name: &'static str, help: &'static str) -> &mut Family {
        self.family(name, help, MetricType::HISTOGRAM)
    }

    pub fn finish(mut self) -> Bytes {
        self.0.retain(|family| !family.series.is_empty());
        self.0.sort_by_key(|family| family.name);
        let families = Vec::from_iter(self.0.into_iter().map(|family| {
            let mut encodable = MetricFamily::default();
            encodable.set_name(format!("penstock_{}", family.name));
            encodable.set_help(family.help.to_owned());
            encodable.set_field_type(family.kind);
            encodable.set_metric(family.series);
            encodable
        }));
        let text = TextEncoder::new().encode_to_string(&families);
        text.expect("each family has a name and a series").into()
    }

    fn family(&mut self, name: &'static str, help: &'static str, kind: MetricType) -> &mut Family {
        let series = Vec::new();
        self.0.push_mut(Family {
            name,
            help,
            kind,
            series,
        })
    }
}

impl Family {
    /// Adds a series to a gauge or a counter.
    pub fn set(&mut self, labels: &[(&str, &str)], value: f64) {
        let mut metric = labelled(labels);
        if self.kind == MetricType::COUNTER {
            let mut counter = proto::Counter::default();
            counter.set_value(value);
            metric.set_counter(counter);
        } else {
            let mut gauge = proto::Gauge::default();
            gauge.set_value(value);
            metric.set_gauge(gauge);
        }
        self.series.push(metric);
    }

    /// Adds a series to a histogram.
    pub fn set_distribution(&mut self, labels: &[(&str, &str)], values: &Histogram, scale: &Scale) {
        let shown = (values.buckets()).filter(|(bound, _)| scale.bounds.contains(bound));
        let buckets = shown.map(|(bound, count)| {
            let mut bucket = proto::Bucket::default();
            bucket.set_upper_bound(bound as f64 / scale.divisor);
            bucket.set_cumulative_count(count);
            bucket
        });
        let mut histogram = proto::Histogram::default();
        histogram.set_bucket(buckets.collect());
        histogram.set_sample_count(values.count());
        histogram.set_sample_sum(values.sum() as f64 / scale.divisor);
        let mut metric = labelled(labels);
        metric.set_histogram(histogram);
        self.series.push(metric);
    }
}

fn labelled(labels: &[(&str, &str)]) -> Metric {
    let pairs = labels.iter().map(|&(name, value)| {
        let mut pair = LabelPair::default();
        pair.set_name(name.to_owned());
        pair.set_value(value.to_owned());
        pair
    });
    Metric::from_label(pairs.collect())
}
