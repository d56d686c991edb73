//! One value as a field of each format. Whatever its text, it stays one field and stays text.

use super::delimited::csv_field;
use super::value::Value;
use crate::text::printable;

/// Only `detail`, which comes last, may hold spaces.
pub(super) fn table(column: &str, value: &Value) -> String {
    let text = printable(&value.to_string());
    match text.trim() {
        "" => "-".into(),
        text if column == "detail" => text.into(),
        text => text.replace(' ', "_"),
    }
}

/// A spreadsheet runs text that starts like a formula, unless an apostrophe comes first.
pub(super) fn tsv(value: &Value) -> String {
    let text = printable(&value.to_string());
    let formula =
        matches!(value, Value::Text(_)) && text.trim_start().starts_with(['=', '+', '-', '@', '"']);
    if formula { format!("'{text}") } else { text }
}

pub(super) fn csv(value: &Value) -> String {
    csv_field(&tsv(value))
}

pub(crate) fn json(value: &Value) -> String {
    match value {
        Value::Unknown => "null".into(),
        Value::Text(text) => serde_json::Value::from(printable(text)).to_string(),
        // A number keeps the digits that it has in the other formats.
        number => number.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hostile_text_stays_one_field_of_text() {
        let value = Value::text("=a b,\"c\"\n\x1b[2J\\");
        assert_eq!(table("host", &value), "=a_b,\"c\"_[2J\\");
        assert_eq!(tsv(&value), "'=a b,\"c\" [2J\\");
        assert_eq!(csv(&value), "\"'=a b,\"\"c\"\" [2J\\\"");
        assert_eq!(json(&value), r#""=a b,\"c\" [2J\\""#);
    }
}
