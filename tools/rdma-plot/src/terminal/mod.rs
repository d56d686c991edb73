//! Charts as text. Colour and Unicode are extras: every chart reads without them.

mod canvas;
mod screen;

pub(crate) use screen::Screen;
use screen::widest;

use crate::bars::Bars;
use crate::chart::Chart;
use crate::heat::{Grid, Heat, Map, SHADES};

const SHADE_COLOURS: [u8; 6] = [32, 33, 33, 31, 31, 91];

pub(crate) fn draw(chart: &Chart, screen: &Screen) -> String {
    let lines = match chart {
        Chart::Curves(curves) => canvas::draw(curves, screen),
        Chart::Bars(bars) => screen.bars(bars),
        Chart::Heat(heat) => screen.heat(heat),
    };
    lines.iter().map(|line| line.trim_end().to_owned() + "\n").collect()
}

impl Screen {
    fn bars(&self, chart: &Bars) -> Vec<String> {
        let labels =
            widest(chart.bars.iter().map(|bar| bar.label.as_str())).min(self.width * 2 / 5);
        let notes = widest(chart.bars.iter().map(|bar| bar.note.as_str())).min(self.width * 2 / 5);
        let room = self.width - labels - notes - 3;
        let fill = |series| match series {
            0..3 => self.glyph("█░▓", "@=%", series),
            _ => self.mark(series),
        };
        let mut lines = vec![self.fit(&chart.title, self.width)];
        for (bar, share) in chart.shares() {
            let cells = ((share * room as f64).round() as usize).max(usize::from(share > 0.0));
            let body = self.paint_series(&fill(bar.series).to_string().repeat(cells), bar.series);
            let (label, note) = (self.fit(&bar.label, labels), self.fit(&bar.note, notes));
            lines.push(format!("{label:>labels$} {}{body} {note}", self.glyph("│", "|", 0)));
        }
        let key = |series| self.paint_series(&fill(series).to_string(), series);
        let entries = chart.legend.iter().enumerate();
        lines.extend(self.legend(entries.map(|(series, label)| (key(series), label.as_str()))));
        lines
    }

    fn shaded(&self, shade: usize, cells: usize) -> String {
        let glyph = self.glyph("·░▒▓█X", ".:o#@X", shade);
        // A sound cell is one dot, so that the eye falls on the others.
        let text = if shade == 0 {
            format!("{glyph:cells$}")
        } else {
            [glyph].repeat(cells).into_iter().collect()
        };
        self.paint(&text, SHADE_COLOURS[shade])
    }

    fn heat(&self, heat: &Heat) -> Vec<String> {
        let mut lines: Vec<_> = heat.maps.iter().flat_map(|map| self.map(map)).collect();
        lines.push(self.fit(&heat.scale, self.width));
        let entries = SHADES.into_iter().enumerate();
        lines.extend(self.legend(entries.map(|(shade, label)| (self.shaded(shade, 1), label))));
        lines
    }

    fn map(&self, map: &Map) -> Vec<String> {
        let margin = widest(map.hosts.iter().map(String::as_str)).min(self.width / 4);
        let room = self.width - margin - 3;
        let grid = map.at_most(room);
        let labels = grid.labels();
        let cells = (room / labels.len()).min(3);
        let mut lines =
            vec![self.fit(&map.title, self.width), self.fit(&grid.caption(), self.width)];
        let headings = self.headings(&labels, cells);
        lines.extend(headings.iter().map(|line| format!("{:margin$} {line}", "")));
        for (row, label) in labels.iter().enumerate() {
            let cell = |column| match grid.shade(row, column) {
                Some(shade) => self.shaded(shade, cells),
                None => " ".repeat(cells),
            };
            let body: String = (0..labels.len()).map(cell).collect();
            let pointer = if grid.remarks(row).next().is_some() { " <" } else { "" };
            lines.push(format!("{:>margin$} {body}{pointer}", self.fit(label, margin)));
        }
        lines.extend(self.remarks(&grid));
        lines.extend(map.footnotes.iter().map(|line| self.fit(&format!("< {line}"), self.width)));
        lines.push(String::new());
        lines
    }

    fn remarks(&self, grid: &Grid) -> Vec<String> {
        let remarks = (0..grid.labels().len()).flat_map(|row| grid.remarks(row));
        remarks.map(|remark| self.fit(&format!("< {remark}"), self.width)).collect()
    }

    /// The part of each name that differs, written downwards.
    fn headings(&self, labels: &[&str], cells: usize) -> Vec<String> {
        let mut names: Vec<Vec<char>> = labels.iter().map(|name| name.chars().collect()).collect();
        let shared = |names: &[Vec<char>], end: fn(&[char]) -> Option<&char>| {
            names.iter().all(|name| name.len() > 1 && end(name) == end(&names[0]))
        };
        while shared(&names, <[char]>::first) {
            names.iter_mut().for_each(|name| name.drain(..1).for_each(drop));
        }
        while shared(&names, <[char]>::last) {
            names.iter_mut().for_each(|name| name.truncate(name.len() - 1));
        }
        let depth = names.iter().map(Vec::len).max().unwrap_or(0).min(8);
        let padded = |name| format!("{:>depth$}", self.fit(&String::from_iter(name), depth));
        let names: Vec<_> = names.iter().map(padded).collect();
        let letter = |name: &String, at| format!("{:cells$}", name.chars().nth(at).unwrap_or(' '));
        (0..depth).map(|at| names.iter().map(|name| letter(name, at)).collect()).collect()
    }
}
