//! A report as an SVG picture: throughput over time beside latency by percentile.

use plotters::coord::Shift;
use plotters::prelude::*;

use super::BenchError;
use super::report::{BenchReport, Measurements};

const SIZE: (u32, u32) = (1100, 440);
const FONT: &str = "sans-serif";
/// Blue and orange, which colour-blind readers can tell apart.
const COLOURS: [RGBColor; 2] = [RGBColor(0, 114, 178), RGBColor(230, 130, 0)];
/// The percentile axis counts nines: 2 is p99, and it ends at p99.99.
const NINES: f64 = 4.0;

type Drawn = Result<(), DrawingAreaErrorKind<std::io::Error>>;

struct Panel {
    x_title: &'static str,
    y_title: &'static str,
    x_labels: usize,
    x_label: fn(&f64) -> String,
    points: fn(&Measurements) -> Vec<(f64, f64)>,
}

const THROUGHPUT: Panel = Panel {
    x_title: "seconds",
    y_title: "throughput, MB/s",
    x_labels: 8,
    x_label: number,
    points: throughput,
};
const LATENCY: Panel = Panel {
    x_title: "percentile",
    y_title: "latency, ms",
    x_labels: NINES as usize + 1,
    x_label: |nines| number(&(100.0 * quantile(*nines))),
    points: latency,
};

pub fn plot(report: &BenchReport) -> Result<String, BenchError> {
    let mut svg = String::new();
    draw(report, &mut svg).map_err(|error| BenchError::Plot(error.to_string()))?;
    Ok(svg)
}

fn draw(report: &BenchReport, svg: &mut String) -> Drawn {
    let page = SVGBackend::with_string(svg, SIZE).into_drawing_area();
    page.fill(&WHITE)?;
    let body = page.titled(&format!("ringlane bench {}: {}", report.mode, report.topic), (FONT, 24))?;
    // With `acks=0` nothing has a latency.
    if report.rows().all(|(_, measurements)| measurements.meter.latencies.is_empty()) {
        THROUGHPUT.draw(report, &body)?;
    } else {
        let (left, right) = body.split_horizontally(SIZE.0 / 2);
        THROUGHPUT.draw(report, &left)?;
        LATENCY.draw(report, &right)?;
    }
    page.present()
}

impl Panel {
    fn draw(&self, report: &BenchReport, area: &DrawingArea<SVGBackend<'_>, Shift>) -> Drawn {
        let lines: Vec<_> =
            report.rows().map(|(name, measurements)| (name, (self.points)(measurements))).collect();
        let points = lines.iter().flat_map(|(_, points)| points);
        let (x_max, y_max) = points.fold((1e-6, 1e-6), |max, point| (point.0.max(max.0), point.1.max(max.1)));
        let mut chart = ChartBuilder::on(area)
            .margin(20)
            .x_label_area_size(45)
            .y_label_area_size(65)
            .build_cartesian_2d(0.0..x_max, 0.0..y_max * 1.25)?;
        chart
            .configure_mesh()
            .max_light_lines(0)
            .bold_line_style(RGBColor(225, 225, 225))
            .label_style((FONT, 15))
            .x_labels(self.x_labels)
            .x_label_formatter(&self.x_label)
            .y_label_formatter(&number)
            .x_desc(self.x_title)
            .y_desc(self.y_title)
            .draw()?;
        for ((name, points), colour) in
            lines.into_iter().zip(COLOURS).filter(|((_, points), _)| !points.is_empty())
        {
            let style = colour.stroke_width(2);
            let series = chart.draw_series(LineSeries::new(points, style))?;
            series.label(name).legend(move |(x, y)| PathElement::new([(x, y), (x + 18, y)], style));
        }
        chart.configure_series_labels().position(SeriesLabelPosition::UpperLeft).label_font((FONT, 15)).draw()
    }
}

fn throughput(measurements: &Measurements) -> Vec<(f64, f64)> {
    match measurements.meter.timeline() {
        points if points.len() >= 2 => points,
        _ => vec![(0.0, measurements.mb_per_s), (measurements.seconds, measurements.mb_per_s)],
    }
}

fn latency(measurements: &Measurements) -> Vec<(f64, f64)> {
    const STEPS: u32 = 160;
    let latencies = &measurements.meter.latencies;
    if latencies.is_empty() {
        return Vec::new();
    }
    let nines = (0..=STEPS).map(|step| NINES * f64::from(step) / f64::from(STEPS));
    nines.map(|nines| (nines, latencies.value_at_quantile(quantile(nines)) as f64 / 1e6)).collect()
}

fn quantile(nines: f64) -> f64 {
    1.0 - 10_f64.powf(-nines)
}

fn number(value: &f64) -> String {
    format!("{value:.4}").trim_end_matches('0').trim_end_matches('.').to_owned()
}
