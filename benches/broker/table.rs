//! The results, as a Markdown table.

use std::fmt;

use crate::load::Sample;

#[derive(Clone, Copy)]
pub enum Target {
    AtLeast(f64),
    AtMost(f64),
    Under(f64),
}

impl Target {
    fn verdict(self, value: f64) -> String {
        let (words, bound, met) = match self {
            Self::AtLeast(bound) => ("at least", bound, value >= bound),
            Self::AtMost(bound) => ("at most", bound, value <= bound),
            Self::Under(bound) => ("under", bound, value < bound),
        };
        format!("{words} {bound}: {}", if met { "met" } else { "MISSED" })
    }
}

#[derive(Default)]
pub struct Table {
    rows: Vec<[String; 4]>,
}

impl Table {
    pub fn add(&mut self, name: &str, rounds: &[f64], target: Option<Target>) {
        let value = median(rounds);
        let each: Vec<_> = rounds.iter().copied().map(figure).collect();
        let each = if rounds.len() > 1 { each.join(", ") } else { String::new() };
        let verdict = target.map(|target| target.verdict(value)).unwrap_or_default();
        eprintln!("  {name}: {} {verdict}", figure(value));
        self.rows.push([name.to_owned(), figure(value), verdict, each]);
    }

    pub fn add_samples(&mut self, name: &str, samples: &[Sample]) {
        self.add(&format!("{name}, MB/s"), &each(samples, |it| it.mb_per_s), None);
        self.add(&format!("{name}, CPU-s/GiB"), &each(samples, |it| it.cpu_s_per_gib), None);
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.rows.is_empty() {
            return Ok(());
        }
        let width = self.rows.iter().map(|[name, ..]| name.len()).max().unwrap_or_default();
        writeln!(f, "| {:width$} | {:>6} | {:19} | Rounds |", "Measure", "Median", "Target")?;
        writeln!(f, "|{0:-<width$}--|{0:-<7}:|{0:-<21}|{0:-<8}|", "")?;
        for [name, value, verdict, rounds] in &self.rows {
            writeln!(f, "| {name:width$} | {value:>6} | {verdict:19} | {rounds} |")?;
        }
        Ok(())
    }
}

pub fn each<T>(samples: &[T], figure: fn(&T) -> f64) -> Vec<f64> {
    samples.iter().map(figure).collect()
}

/// Round by round, since the machine's speed drifts.
pub fn ratios(above: &[f64], below: &[f64]) -> Vec<f64> {
    above.iter().zip(below).map(|(above, below)| above / below).collect()
}

/// Of an odd number of values.
pub fn median(values: &[f64]) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[sorted.len() / 2]
}

pub fn figure(value: f64) -> String {
    let decimals = match value {
        100.0.. => 0,
        10.0.. => 1,
        _ => 2,
    };
    format!("{value:.decimals$}")
}
