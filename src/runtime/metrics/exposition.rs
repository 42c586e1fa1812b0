//! Prometheus's text format.

use std::fmt::{Display, Write};

use super::{BOUNDS_SECONDS, Histogram};

#[derive(Clone, Copy)]
pub enum MetricKind {
    Counter,
    Gauge,
    Histogram,
}

type Labels<'a> = &'a [(&'a str, &'a str)];

#[derive(Default)]
pub struct Exposition {
    text: String,
    family: &'static str,
}

impl Exposition {
    /// Starts a metric family. The samples that follow belong to it.
    pub fn family(&mut self, name: &'static str, kind: MetricKind, help: &str) -> &mut Self {
        let kind = match kind {
            MetricKind::Counter => "counter",
            MetricKind::Gauge => "gauge",
            MetricKind::Histogram => "histogram",
        };
        let _ = writeln!(self.text, "# HELP ringlane_{name} {help}\n# TYPE ringlane_{name} {kind}");
        self.family = name;
        self
    }

    pub fn gauge(&mut self, name: &'static str, help: &str, value: impl Display) {
        self.family(name, MetricKind::Gauge, help).sample(&[], value);
    }

    pub fn sample(&mut self, labels: Labels, value: impl Display) {
        self.line("", labels, value);
    }

    pub fn histogram(&mut self, labels: Labels, histogram: &Histogram) {
        let (bounds, mut so_far) = (BOUNDS_SECONDS.iter().map(f64::to_string).chain(["+Inf".to_owned()]), 0);
        for (bound, count) in bounds.zip(histogram.counts) {
            so_far += count;
            self.line("_bucket", &[labels, &[("le", &bound)]].concat(), so_far);
        }
        self.line("_sum", labels, histogram.total.as_secs_f64());
        self.line("_count", labels, so_far);
    }

    pub fn finish(self) -> String {
        self.text
    }

    fn line(&mut self, suffix: &str, labels: Labels, value: impl Display) {
        let _ = write!(self.text, "ringlane_{}{suffix}", self.family);
        for (index, (name, text)) in labels.iter().enumerate() {
            let text = text.replace('\\', r"\\").replace('"', r#"\""#).replace('\n', r"\n");
            let _ = write!(self.text, "{}{name}=\"{text}\"", if index == 0 { '{' } else { ',' });
        }
        let _ = writeln!(self.text, "{} {value}", if labels.is_empty() { "" } else { "}" });
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_label_cannot_leave_its_quotes() {
        let mut out = Exposition::default();
        out.family("lag", MetricKind::Gauge, "Help.").sample(&[("group", "a\"} 1\n\\"), ("topic", "t")], 2);
        assert_eq!(
            out.finish().lines().last(),
            Some("ringlane_lag{group=\"a\\\"} 1\\n\\\\\",topic=\"t\"} 2")
        );
    }

    #[test]
    fn buckets_add_up_and_hold_their_upper_end() {
        let (mut times, mut out) = (Histogram::default(), Exposition::default());
        [1, 2, 60_000].into_iter().for_each(|ms| times.observe(Duration::from_millis(ms)));
        out.family("t", MetricKind::Histogram, "Help.").histogram(&[], &times);
        let text = out.finish();
        for line in [
            r#"{le="0.0005"} 0"#,
            r#"{le="0.001"} 1"#,
            r#"{le="30"} 2"#,
            r#"{le="+Inf"} 3"#,
            "_sum 60.003",
            "_count 3",
        ] {
            assert!(text.contains(&format!("{line}\n")), "{line} in {text}");
        }
    }
}
