//! Curves as text: a mark at each point, dots between, and a stroke over the range of repeats.

use super::screen::{Screen, length, widest};
use crate::axis::Axis;
use crate::curves::Curves;

/// A Braille character is 2 dots by 4. This is the bit of each.
const DOTS: [[u32; 2]; 4] = [[0x01, 0x08], [0x02, 0x10], [0x04, 0x20], [0x40, 0x80]];
const BRAILLE: u32 = 0x2800;

#[derive(Clone, Copy, Default)]
struct Cell {
    dots: u32,
    marked: bool,
    in_range: bool,
    series: usize,
}

struct Canvas {
    width: usize,
    height: usize,
    cells: Vec<Cell>,
}

impl Canvas {
    /// The cell at a place from 0 to 1 on each axis, and the dot within it.
    fn at(&mut self, (x, y): (f64, f64)) -> (&mut Cell, u32) {
        let across = (x * (self.width - 1) as f64 * 2.0 + 1.0) as usize;
        let down = ((1.0 - y) * (self.height - 1) as f64 * 4.0 + 2.0) as usize;
        (&mut self.cells[down / 4 * self.width + across / 2], DOTS[down % 4][across % 2])
    }

    fn line(&mut self, from: (f64, f64), to: (f64, f64), series: usize) {
        let (dx, dy) = (to.0 - from.0, to.1 - from.1);
        let steps = (dx.abs() * self.width as f64 * 2.0).max(dy.abs() * self.height as f64 * 4.0);
        for step in 0..=steps as usize {
            let share = step as f64 / steps.max(1.0);
            let (cell, dot) = self.at((from.0 + dx * share, from.1 + dy * share));
            cell.dots |= dot;
            if !cell.marked {
                cell.series = series;
            }
        }
    }

    fn range(&mut self, x: f64, (low, high): (f64, f64), series: usize) {
        for step in 0..=self.height {
            let (cell, _) = self.at((x, low + (high - low) * step as f64 / self.height as f64));
            cell.in_range = true;
            if !cell.marked {
                cell.series = series;
            }
        }
    }

    /// Where records crowd, only some are marked, so that the line shows between them.
    fn curve(&mut self, places: &[(f64, f64)], series: usize) {
        places.windows(2).for_each(|pair| self.line(pair[0], pair[1], series));
        let stride = if places.len() > self.width / 2 { places.len() * 6 / self.width } else { 1 };
        for (index, &place) in places.iter().skip(series % stride).step_by(stride).enumerate() {
            let (cell, _) = self.at(place);
            // Curves that coincide take turns, so that none is hidden.
            if !cell.marked || index % (series + 1) == 0 {
                (cell.marked, cell.series) = (true, series);
            }
        }
    }

    fn row(&self, row: usize, screen: &Screen) -> String {
        let glyph = |cell: &Cell| match cell.dots {
            _ if cell.marked => screen.mark(cell.series),
            _ if cell.in_range => screen.glyph("│", "|", 0),
            0 => ' ',
            dots => char::from_u32(BRAILLE + dots).filter(|_| screen.unicode).unwrap_or('.'),
        };
        let painted = |cell: &Cell| match glyph(cell) {
            ' ' => " ".into(),
            glyph => screen.paint_series(&glyph.to_string(), cell.series),
        };
        self.cells[row * self.width..][..self.width].iter().map(painted).collect()
    }
}

pub(super) fn draw(curves: &Curves, screen: &Screen) -> Vec<String> {
    let (x, y) = curves.axes((screen.height / 3).min(10));
    // A whole number of lines a tick keeps each label level with its value.
    let steps = y.ticks.len() - 1;
    let height = ((screen.height - 1) / steps).max(1) * steps + 1;
    let margin = widest(y.ticks.iter().map(|(_, label)| label.as_str())).min(screen.width / 2);
    let width = screen.width - margin - 2;
    let mut canvas = Canvas { width, height, cells: vec![Cell::default(); width * height] };
    for (index, series) in curves.series.iter().enumerate() {
        for (at, repeats) in &series.points {
            if let Some((low, high)) = repeats.range {
                canvas.range(x.place(*at), (y.place(low), y.place(high)), index);
            }
        }
        let places = series.points.iter().map(|(at, it)| (x.place(*at), y.place(it.median)));
        canvas.curve(&places.collect::<Vec<_>>(), index);
    }
    let mut lines = vec![screen.fit(&curves.title, screen.width)];
    let every = (height - 1) / steps;
    for row in 0..height {
        let tick = (row % every == 0).then(|| y.ticks[steps - row / every].1.as_str());
        let edge = screen.glyph("│┤", "|+", usize::from(tick.is_some()));
        let label = screen.fit(tick.unwrap_or(""), margin);
        lines.push(format!("{label:>margin$} {edge}{}", canvas.row(row, screen)));
    }
    lines.extend(foot(&x, margin + 2, screen));
    lines.push(format!("{:>1$}", screen.fit(&curves.x_name, screen.width), screen.width));
    if curves.series.len() > 1 {
        let key = |index| screen.paint_series(&screen.mark(index).to_string(), index);
        let entries = curves.series.iter().enumerate();
        lines.extend(screen.legend(entries.map(|(index, series)| (key(index), &*series.label))));
    }
    lines
}

/// The x axis, which starts after `left` characters, and its labels.
fn foot(x: &Axis, left: usize, screen: &Screen) -> [String; 2] {
    let width = screen.width - left;
    let mut rule = vec![screen.glyph("─", "-", 0); width];
    let mut labels = String::new();
    for (place, label) in x.labels(width) {
        let column = (place * (width - 1) as f64).round() as usize;
        let last_start = screen.width.saturating_sub(label.len());
        let start = (left + column).saturating_sub(label.len() / 2).min(last_start);
        if start > length(&labels) {
            rule[column] = screen.glyph("┬", "+", 0);
            labels = format!("{labels:start$}{label}");
        }
    }
    [format!("{:>left$}{}", screen.glyph("└", "+", 0), String::from_iter(rule)), labels]
}
