//! Sizes, times, numbers and lists as people type them. Each error says what would be valid.

use std::time::Duration;

/// The largest message that verbs allows.
pub(crate) const MAX_MESSAGE: u32 = 1 << 31;
pub(crate) const MAX_SIZES: usize = 4096;
const MAX_TIME: Duration = Duration::from_secs(366 * 24 * 3600);
const MAX_CPU: usize = 1 << 16;

/// A decimal number and the unit after it, as the whole number that their product is.
fn scaled(text: &str, unit: impl Fn(&str) -> Option<u64>) -> Option<u64> {
    let text = text.trim();
    let digits = text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len());
    let (number, suffix) = text.split_at(digits);
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let unit = unit(&suffix.trim_start().to_ascii_lowercase())?;
    let product = format!("{whole}{fraction}").parse::<u128>().ok()?.checked_mul(unit.into())?;
    let divisor = 10u128.checked_pow(fraction.len().try_into().ok()?)?;
    (product % divisor == 0).then(|| (product / divisor).try_into().ok())?
}

/// Bytes, with an optional binary K, M, G or T: `4k`, `4KiB` and `4KB` are all 4096.
pub fn bytes(text: &str) -> Result<u64, String> {
    let unit = |suffix: &str| {
        let prefix = suffix.strip_suffix("ib").filter(|prefix| !prefix.is_empty());
        let prefix = prefix.or(suffix.strip_suffix('b')).unwrap_or(suffix);
        ["", "k", "m", "g", "t"]
            .iter()
            .position(|&known| known == prefix)
            .map(|power| 1 << (10 * power))
    };
    scaled(text, unit)
        .ok_or_else(|| "expected a whole number of bytes, such as 64, 4K or 1M".into())
}

/// The size of one message, which may be 0.
pub fn size(text: &str) -> Result<u32, String> {
    let size = bytes(text)?.try_into().ok().filter(|&size| size <= MAX_MESSAGE);
    size.ok_or_else(|| "a message is at most 2G".into())
}

/// Sizes and doubling ranges (`64..1M`), with commas or white space between.
pub(crate) fn sizes(text: &str) -> Result<Vec<u32>, String> {
    let mut sizes = Vec::new();
    let items = text.split(|c: char| c == ',' || c.is_whitespace()).filter(|item| !item.is_empty());
    for item in items {
        if item.len() > 1 && item.starts_with('0') && item.as_bytes()[1].is_ascii_digit() {
            return Err(format!(
                "'{item}' has a leading zero; write sizes without thousands separators"
            ));
        }
        let (from, to) = item.split_once("..").unwrap_or((item, item));
        let (from, to) = (size(from)?, size(to)?);
        if from == 0 || from > to {
            return Err("a size is at least 1, and a range goes upwards, as in 64..1M".into());
        }
        let doubled = std::iter::successors(Some(from), |size| size.checked_mul(2));
        sizes.extend(doubled.take_while(|&size| size <= to));
        if sizes.len() > MAX_SIZES {
            return Err(format!("at most {MAX_SIZES} sizes fit in one run"));
        }
    }
    if sizes.is_empty() {
        Err("expected sizes, such as 64, 64,4K or 64..1M".into())
    } else {
        Ok(sizes)
    }
}

/// Seconds, or a number with a unit: `0.5`, `500ms`, `2m`.
pub fn time(text: &str) -> Result<Duration, String> {
    let unit = |suffix: &str| match suffix {
        "us" | "µs" => Some(1000),
        "ms" => Some(1_000_000),
        "" | "s" | "sec" => Some(1_000_000_000),
        "m" | "min" => Some(60_000_000_000),
        "h" => Some(3_600_000_000_000),
        "d" => Some(86_400_000_000_000),
        _ => None,
    };
    let time = scaled(text, unit).map(Duration::from_nanos).filter(|time| *time <= MAX_TIME);
    time.ok_or_else(|| {
        "expected seconds or a time with a unit, such as 0.5, 500ms or 2m, up to a year".into()
    })
}

pub fn positive_time(text: &str) -> Result<Duration, String> {
    Some(time(text)?)
        .filter(|time| !time.is_zero())
        .ok_or_else(|| "expected a time above zero".into())
}

/// A whole number from `MIN` to `MAX`, in decimal or with `0x`.
pub fn number<T: TryFrom<u64>, const MIN: u64, const MAX: u64>(text: &str) -> Result<T, String> {
    let expected = || format!("expected a whole number from {MIN} to {MAX}");
    whole(text)
        .filter(|value| (MIN..=MAX).contains(value))
        .and_then(|v| v.try_into().ok())
        .ok_or_else(expected)
}

fn whole(text: &str) -> Option<u64> {
    let text = text.trim().replace('_', "");
    text.strip_prefix("0x").map_or_else(|| text.parse(), |hex| u64::from_str_radix(hex, 16)).ok()
}

/// Names with commas between, such as devices.
pub fn list(text: &str) -> Result<Vec<String>, String> {
    let names = text.split(|c: char| c == ',' || c.is_whitespace()).filter(|name| !name.is_empty());
    let names: Vec<_> = names.map(str::to_owned).collect();
    if names.is_empty() { Err("expected names with commas between".into()) } else { Ok(names) }
}

/// CPUs as the kernel lists them: `0-3,8`.
pub(crate) fn cpus(text: &str) -> Result<Vec<usize>, String> {
    let mut cpus = Vec::new();
    for item in text.split(',') {
        let (from, to) = item.split_once('-').unwrap_or((item, item));
        match (from.trim().parse::<usize>(), to.trim().parse()) {
            (Ok(from), Ok(to)) if from <= to && to < MAX_CPU && cpus.len() < MAX_CPU => {
                cpus.extend(from..=to)
            }
            _ => return Err("expected CPU numbers, such as 2 or 0-3,8".into()),
        }
    }
    Ok(cpus)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_a_size_is_its_value_or_too_large() {
        let units = [("", 0), ("B", 0), ("k", 10), ("KiB", 10), ("KB", 10), ("m", 20), ("Gb", 30)];
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..10_000 {
            let (count, (unit, shift)) =
                (random.u64(..) >> random.u32(..64), units[random.usize(..7)]);
            let expected = count.checked_mul(1 << shift);
            assert_eq!(bytes(&format!("{count}{unit}")).ok(), expected, "{count}{unit}");
        }
        assert_eq!(bytes("1.5k"), Ok(1536));
        for wrong in ["", "k", "1.5", "-1", "4ib", "4x", "1e3", "1.2.3", "."] {
            assert!(bytes(wrong).is_err(), "{wrong}");
        }
    }

    #[test]
    fn every_spelling_of_a_time_is_the_same_time() {
        let mut random = fastrand::Rng::with_seed(2);
        for _ in 0..10_000 {
            let ms = random.u64(..100_000_000);
            let seconds = format!("{}.{:03}", ms / 1000, ms % 1000);
            for text in [format!("{ms}ms"), format!("{ms}000 us"), format!("{seconds}s"), seconds] {
                assert_eq!(time(&text), Ok(Duration::from_millis(ms)), "{text}");
            }
        }
        assert_eq!(time("2m"), Ok(Duration::from_secs(120)));
        for wrong in ["", "-1", "nan", "inf", "1e9", "400d", "0,5"] {
            assert!(time(wrong).is_err(), "{wrong}");
        }
    }

    #[test]
    fn a_range_doubles_and_stays_inside_its_ends() {
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..10_000 {
            let from = random.u32(1..=MAX_MESSAGE) >> random.u32(..31) | 1;
            let to = random.u32(from..=MAX_MESSAGE);
            let range = sizes(&format!("{from}..{to}")).unwrap();
            assert!(range[0] == from && range.windows(2).all(|pair| pair[1] == 2 * pair[0]));
            let last = u64::from(range[range.len() - 1]);
            assert!(last <= to.into() && 2 * last > to.into(), "{from}..{to}");
        }
        assert_eq!(sizes("64, 4K\r\n1..2"), Ok(vec![64, 4096, 1, 2]));
        for wrong in ["", "0", "8..4", "3G", "1,024", "..4"] {
            assert!(sizes(wrong).is_err(), "{wrong}");
        }
    }
}
