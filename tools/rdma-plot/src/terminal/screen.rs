//! What the terminal can show, and fitting text to it.

const SERIES_COLOURS: [u8; 6] = [36, 33, 35, 32, 34, 31];

pub(crate) struct Screen {
    pub(crate) width: usize,
    pub(crate) height: usize,
    pub(crate) unicode: bool,
    pub(crate) colour: bool,
}

pub(super) fn length(text: &str) -> usize {
    text.chars().count()
}

pub(super) fn widest<'a>(texts: impl IntoIterator<Item = &'a str>) -> usize {
    texts.into_iter().map(length).max().unwrap_or(0)
}

impl Screen {
    /// One of a set of glyphs, by its place.
    pub(super) fn glyph(&self, unicode: &str, ascii: &str, index: usize) -> char {
        let set = if self.unicode { unicode } else { ascii };
        set.chars().nth(index).unwrap_or('?')
    }

    /// A series' mark: a shape for the first few, and then a letter.
    pub(super) fn mark(&self, series: usize) -> char {
        let letters = "abcdefghijklmnpqrstuvw";
        self.glyph(&format!("●□▲◇{letters}"), &format!("*o#x{letters}"), series)
    }

    pub(super) fn paint(&self, text: &str, colour: u8) -> String {
        if self.colour { format!("\x1b[{colour}m{text}\x1b[0m") } else { text.into() }
    }

    pub(super) fn paint_series(&self, text: &str, series: usize) -> String {
        self.paint(text, SERIES_COLOURS[series % SERIES_COLOURS.len()])
    }

    /// `text` in at most `room` characters. The middle goes, since names differ at either end.
    pub(super) fn fit(&self, text: &str, room: usize) -> String {
        let shown = |c: char| if self.unicode || c.is_ascii() { c } else { '?' };
        let text: Vec<_> = text.chars().map(shown).collect();
        if text.len() <= room {
            return text.into_iter().collect();
        }
        let (head, tail) = (&text[..(room - 1) / 2], &text[text.len() - room / 2..]);
        head.iter().chain(&['~']).chain(tail).collect()
    }

    /// Painted keys of one character, with their labels, on as few lines as hold them.
    pub(super) fn legend<'a>(
        &self,
        entries: impl Iterator<Item = (String, &'a str)>,
    ) -> Vec<String> {
        let mut lines: Vec<String> = Vec::new();
        let mut used = self.width;
        for (key, label) in entries {
            let label = self.fit(label, self.width - 2);
            if used + 2 + length(&label) > self.width {
                lines.push(String::new());
                used = 0;
            }
            used += 4 + length(&label);
            let last = lines.len() - 1;
            lines[last] += &format!("{key} {label}  ");
        }
        lines
    }
}
