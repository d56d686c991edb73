//! Numbers as spreadsheets write them: with a decimal comma, or with digits in groups.

/// The decimal mark that `text` can only have been written with.
pub(super) fn evident_mark(text: &str) -> Option<char> {
    let (point, comma) = (with_mark(text, '.'), with_mark(text, ','));
    (point.is_some() != comma.is_some()).then_some(if point.is_some() { '.' } else { ',' })
}

/// Reads `text`. Where it could be read in two ways, as `1,234`, a `whole` number is grouped, and
/// any other has the decimal `mark` of its file.
pub(super) fn parse(text: &str, whole: bool, mark: Option<char>) -> Result<f64, &'static str> {
    match (with_mark(text, '.'), with_mark(text, ',')) {
        (None, None) => Err("is not a number"),
        (Some(value), None) | (None, Some(value)) => Ok(value),
        (Some(point), Some(comma)) if point == comma => Ok(point),
        // Zeros after the mark are a format's decimals in `64.000`, and no size that people use.
        (Some(point), Some(_)) if whole && point.fract() == 0.0 && mark == Some('.') => Ok(point),
        (Some(point), Some(comma)) if whole => Ok(point.max(comma)),
        (_, Some(comma)) if mark == Some(',') => Ok(comma),
        (Some(point), _) if mark.is_some() || text.contains('.') => Ok(point),
        _ => Err("could have a decimal comma or a thousands separator; write it with a point"),
    }
}

fn with_mark(text: &str, mark: char) -> Option<f64> {
    let (whole, fraction) = text.split_once(mark).unwrap_or((text, ""));
    let separator = |c| matches!(c, '.' | ',' | '\'' | '\u{2019}') || char::is_whitespace(c);
    let value: f64 = if whole.contains(separator) {
        let groups: Vec<_> = whole.split(separator).collect();
        let (first, last) = (groups[0], groups[groups.len() - 1]);
        let even = groups[1..].iter().all(|group| matches!(group.len(), 2 | 3)) && last.len() == 3;
        let leads = (1..=3).contains(&first.len()) && !first.starts_with('0');
        (even && leads).then(|| format!("{}.{fraction}", groups.concat()).parse().ok())??
    } else if mark == ',' && whole.len() < text.len() {
        format!("{whole}.{fraction}").parse().ok()?
    } else {
        text.parse().ok()?
    };
    value.is_finite().then_some(value)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_locale_gives_the_same_number_or_a_refusal() {
        for text in ["1234.5", "1,234.5", "1.234,5", "1 234,5", "1'234.5", "1234,5", "1.2345E+03"] {
            assert_eq!(parse(text, false, None), Ok(1234.5), "{text}");
        }
        for text in ["1,024", "1.024", "1\u{a0}024", "1024.00"] {
            assert_eq!(parse(text, true, None), Ok(1024.0), "{text}");
        }
        assert_eq!(parse("1,234", false, Some(',')), Ok(1.234));
        assert_eq!(parse("1,234", false, Some('.')), Ok(1234.0));
        assert_eq!(parse("0,234", false, None), Ok(0.234));
        for text in ["1,234", "1,2,3", "nan", "inf", "1e999", "12 Gb/s", "", "3-Jan"] {
            assert!(parse(text, false, None).is_err(), "{text}");
        }
    }
}
