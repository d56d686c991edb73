//! Charts as SVG, with text as text: searchable, and never markup.

use crate::axis::number;
use crate::bars::Bars;
use crate::chart::Chart;
use crate::curves::Curves;
use crate::heat::{Heat, Map, SHADES};
use crate::table::Repeats;

/// Okabe and Ito's colours, which people with any colour vision tell apart.
const SERIES_COLOURS: [&str; 7] =
    ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000"];
const DASHES: [&str; 4] = ["none", "7 3", "2 3", "9 3 2 3"];
const SHADE_COLOURS: [&str; 6] = ["#e3eef5", "#fee391", "#fe9929", "#d7301f", "#7f0000", "#000000"];
const GRID_COLOUR: &str = "#dddddd";
/// The most that a character takes, a line's height, the space round the page, and a plot's width.
const LETTER: f64 = 7.8;
const LINE: f64 = 20.0;
const EDGE: f64 = 16.0;
const PLOT: f64 = 640.0;
const MAX_CELLS: usize = 128;
const MAX_MARKS: usize = 100;

/// It grows downwards, and to the right as far as its contents need.
struct Page {
    body: String,
    top: f64,
    right: f64,
}

pub(crate) fn draw(chart: &Chart, lines: usize) -> String {
    let mut page = Page { body: String::new(), top: EDGE, right: PLOT };
    match chart {
        Chart::Curves(curves) => page.curves(curves, lines as f64 * LINE),
        Chart::Bars(bars) => page.bars(bars),
        Chart::Heat(heat) => page.heat(heat),
    }
    let (width, height) = ((page.right + EDGE).ceil(), (page.top + EDGE).ceil());
    format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='{width}' height='{height}' \
         viewBox='0 0 {width} {height}' font-family='sans-serif' font-size='12'>\n\
         <rect width='100%' height='100%' fill='white'/>\n{}</svg>\n",
        page.body
    )
}

fn escaped(text: &str) -> String {
    let allowed = |c: &char| !c.is_control() && !matches!(c, '\u{fffe}' | '\u{ffff}');
    let text: String = text.chars().filter(allowed).collect();
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

fn span<'a>(texts: impl IntoIterator<Item = &'a str>) -> f64 {
    texts.into_iter().map(|text| text.chars().count()).max().unwrap_or(0) as f64 * LETTER
}

fn colour(series: usize) -> &'static str {
    SERIES_COLOURS[series % SERIES_COLOURS.len()]
}

impl Page {
    /// `y` is the middle of the line; `anchor` is `start`, `middle` or `end`.
    fn text(&mut self, (x, y): (f64, f64), anchor: &str, text: &str) {
        if anchor != "end" {
            self.right = self.right.max(x + span([text]));
        }
        let (y, text) = (y + 4.0, escaped(text));
        self.body += &format!("<text x='{x:.1}' y='{y:.1}' text-anchor='{anchor}'>{text}</text>\n");
    }

    fn paragraph(&mut self, text: &str) {
        self.text((EDGE, self.top + LINE / 2.0), "start", text);
        self.top += LINE;
    }

    fn title(&mut self, text: &str) {
        self.body += "<g font-weight='bold'>";
        self.paragraph(text);
        self.body += "</g>\n";
    }

    fn rectangle(&mut self, (x, y): (f64, f64), (width, height): (f64, f64), fill: &str) {
        self.right = self.right.max(x + width);
        self.body += &format!(
            "<rect x='{x:.1}' y='{y:.1}' width='{width:.1}' height='{height:.1}' fill='{fill}'/>\n"
        );
    }

    fn line(&mut self, points: &[(f64, f64)], series: usize) {
        let points: Vec<_> = points.iter().map(|(x, y)| format!("{x:.1},{y:.1}")).collect();
        self.body += &format!(
            "<polyline points='{}' fill='none' stroke='{}' stroke-width='2' \
             stroke-linejoin='round' stroke-dasharray='{}'/>\n",
            points.join(" "),
            colour(series),
            DASHES[series % DASHES.len()]
        );
    }

    fn legend<'a>(&mut self, entries: impl Iterator<Item = (&'static str, &'a str)>) {
        let mut x = EDGE;
        for (fill, label) in entries {
            if x > EDGE && x + LINE + span([label]) > PLOT {
                (x, self.top) = (EDGE, self.top + LINE);
            }
            self.rectangle((x, self.top + 4.0), (12.0, 12.0), fill);
            self.text((x + 16.0, self.top + LINE / 2.0), "start", label);
            x += 1.5 * LINE + span([label]);
        }
        self.top += LINE;
    }

    fn curves(&mut self, curves: &Curves, height: f64) {
        self.title(&curves.title);
        let (x, y) = curves.axes((height / LINE / 2.0).min(10.0) as usize);
        let left = EDGE + span(y.ticks.iter().map(|(_, label)| label.as_str())) + 6.0;
        let bottom = self.top + LINE / 2.0 + height;
        for (tick, label) in &y.ticks {
            let level = bottom - y.place(*tick) * height;
            self.rectangle((left, level - 0.5), (PLOT, 1.0), GRID_COLOUR);
            self.text((left - 6.0, level), "end", label);
        }
        for (place, label) in x.labels((PLOT / LETTER) as usize) {
            self.rectangle(
                (left + place * PLOT - 0.5, bottom - height),
                (1.0, height),
                GRID_COLOUR,
            );
            self.text((left + place * PLOT, bottom + 14.0), "middle", label);
        }
        self.text((left + PLOT / 2.0, bottom + 14.0 + LINE), "middle", &curves.x_name);
        self.top = bottom + 2.0 * LINE;
        let level = |value| bottom - y.place(value) * height;
        let place = |(at, it): &(f64, Repeats)| (left + x.place(*at) * PLOT, level(it.median));
        for (index, series) in curves.series.iter().enumerate() {
            self.line(&series.points.iter().map(place).collect::<Vec<_>>(), index);
            for point in &series.points {
                if let Some((low, high)) = point.1.range {
                    let corner = (place(point).0 - 0.75, level(high));
                    self.rectangle(corner, (1.5, level(low) - level(high)), colour(index));
                }
            }
            for point in series.points.iter().filter(|_| series.points.len() <= MAX_MARKS) {
                let ((x, y), fill) = (place(point), colour(index));
                let tip = format!("<title>{}: {}</title>", number(point.0), point.1.words());
                self.body += &format!(
                    "<circle cx='{x:.1}' cy='{y:.1}' r='3' fill='{fill}'>{tip}</circle>\n"
                );
            }
        }
        for (index, series) in curves.series.iter().enumerate().filter(|_| curves.series.len() > 1)
        {
            let middle = self.top + LINE / 2.0;
            self.line(&[(left, middle), (left + 30.0, middle)], index);
            self.text((left + 36.0, middle), "start", &series.label);
            self.top += LINE;
        }
    }

    fn bars(&mut self, chart: &Bars) {
        self.title(&chart.title);
        let left = EDGE + span(chart.bars.iter().map(|bar| bar.label.as_str())) + 6.0;
        for (bar, share) in chart.shares() {
            self.top += if bar.series == 0 { 5.0 } else { 0.0 };
            let length = (share * PLOT * 0.75).max(if share > 0.0 { 1.0 } else { 0.0 });
            self.text((left - 6.0, self.top + 7.0), "end", &bar.label);
            self.rectangle((left, self.top), (length, 14.0), colour(bar.series));
            self.text((left + length + 6.0, self.top + 7.0), "start", &bar.note);
            self.top += 15.0;
        }
        if !chart.legend.is_empty() {
            self.top += LINE / 2.0;
            let entries = chart.legend.iter().enumerate();
            self.legend(entries.map(|(series, label)| (colour(series), label.as_str())));
        }
    }

    fn heat(&mut self, heat: &Heat) {
        heat.maps.iter().for_each(|map| self.map(map));
        self.paragraph(&heat.scale);
        self.legend(SHADE_COLOURS.into_iter().zip(SHADES));
    }

    fn map(&mut self, map: &Map) {
        let grid = map.at_most(MAX_CELLS);
        self.title(&map.title);
        self.paragraph(&grid.caption());
        let labels = grid.labels();
        let cell = (PLOT / labels.len() as f64).clamp(13.0, 32.0).floor();
        let margin = span(labels.iter().copied()) + 6.0;
        let (left, top) = (EDGE + margin, self.top + margin);
        let side = cell * labels.len() as f64;
        for (row, label) in labels.iter().enumerate() {
            let offset = row as f64 * cell;
            self.text((left - 6.0, top + offset + cell / 2.0), "end", label);
            let (x, y) = (left + offset + cell / 2.0, top - 6.0);
            self.body += &format!("<g transform='rotate(-90 {x:.1} {y:.1})'>");
            self.text((x, y), "start", label);
            self.body += "</g>\n";
            for column in 0..labels.len() {
                let Some(shade) = grid.shade(row, column) else { continue };
                let corner = (left + column as f64 * cell, top + offset);
                self.rectangle(corner, (cell - 1.0, cell - 1.0), SHADE_COLOURS[shade]);
            }
            let remarks = grid.remarks(row).collect::<Vec<_>>().join("; ");
            if !remarks.is_empty() {
                self.text((left + side + 6.0, top + offset + cell / 2.0), "start", &remarks);
            }
        }
        self.top = top + side + LINE / 2.0;
        for line in &map.footnotes {
            self.paragraph(line);
        }
    }
}
