//! Medians as an SVG picture: two columns of small bar charts, each on its own scale.

use std::path::Path;

use plotters::prelude::*;

use super::stage::{Rounds, Way};
use crate::Result;
use crate::load::Sample;
use crate::table::{figure, median};

const FONT: &str = "sans-serif";
const COLUMN: i32 = 500;
const LABEL: i32 = 190;
const LONGEST_BAR: f64 = 230.0;
const LINE: i32 = 22;
const TITLE: i32 = 40;

#[derive(Default)]
pub struct Page(Vec<(String, Vec<(Way, f64)>)>);

impl Page {
    pub fn add(&mut self, title: String, rounds: &Rounds, value: fn(&Sample) -> f64) {
        self.0
            .push((title, rounds.0.iter().map(|(way, _)| (*way, median(&rounds.of(*way, value)))).collect()));
    }

    pub fn draw(&self, path: &Path) -> Result<()> {
        let height_of = |row: &[(String, Vec<_>)]| TITLE + LINE * row[0].1.len() as i32;
        let height: i32 = self.0.chunks(2).map(height_of).sum();
        let page = SVGBackend::new(path, (2 * COLUMN as u32, (height + LINE) as u32)).into_drawing_area();
        page.fill(&WHITE)?;
        let mut top = 0;
        for row in self.0.chunks(2) {
            for ((title, bars), left) in row.iter().zip([12, COLUMN]) {
                page.draw(&Text::new(title.as_str(), (left, top + 18), (FONT, 17, FontStyle::Bold)))?;
                let most = bars.iter().map(|(_, value)| *value).fold(f64::MIN_POSITIVE, f64::max);
                for (&(way, value), y) in bars.iter().zip((top + TITLE..).step_by(LINE as usize)) {
                    let end = left + LABEL + (LONGEST_BAR * value / most).ceil() as i32;
                    page.draw(&Text::new(way.name(), (left, y + 3), (FONT, 16)))?;
                    page.draw(&Rectangle::new(
                        [(left + LABEL, y), (end, y + LINE - 5)],
                        colour(way).filled(),
                    ))?;
                    page.draw(&Text::new(figure(value), (end + 6, y + 3), (FONT, 16)))?;
                }
            }
            top += height_of(row);
        }
        Ok(page.present()?)
    }
}

/// Blues and oranges, which colour-blind readers can tell apart. The darker are durable.
fn colour(way: Way) -> RGBColor {
    match way {
        Way::Durable => RGBColor(0, 114, 178),
        Way::Unsynced => RGBColor(140, 195, 230),
        Way::Kafka => RGBColor(245, 190, 110),
        Way::KafkaFlushing => RGBColor(215, 110, 0),
    }
}
