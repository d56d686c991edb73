//! Lists of hosts as Slurm writes them, such as `gpu[01-08,12],head`, in both directions.

use std::cmp::Ordering;

use super::order::sorted;

pub const MAX_HOSTS: usize = 4096;
const MAX_NAME: usize = 255;

pub fn too_many() -> String {
    format!("a mesh has at most {MAX_HOSTS} hosts")
}

/// Commas and white space part words, except inside brackets.
pub fn words(line: &str) -> Vec<&str> {
    let mut inside = false;
    let parts = |c: char| {
        inside = c == '[' || inside && c != ']';
        !inside && (c == ',' || c.is_whitespace())
    };
    line.split(parts).filter(|word| !word.is_empty()).collect()
}

/// Slurm's ranges: `r[1-2]n[01-03,07]`.
pub fn expand(word: &str) -> Result<Vec<String>, String> {
    if word.len() > 64 << 10 {
        return Err("a list of ranges is at most 64 KiB".into());
    }
    let mut names = vec![String::new()];
    let mut rest = word;
    while !rest.is_empty() {
        let (stem, numbers, tail) = match rest.split_once('[') {
            None => (rest, vec![String::new()], ""),
            Some((stem, after)) => {
                let (ranges, tail) =
                    after.split_once(']').ok_or_else(|| format!("'{word}' has no closing ]"))?;
                (stem, numbers(ranges)?, tail)
            }
        };
        if names.len() * numbers.len() > MAX_HOSTS {
            return Err(too_many());
        }
        let longer = |name: &String| -> Vec<_> {
            numbers.iter().map(|number| format!("{name}{stem}{number}")).collect()
        };
        (names, rest) = (names.iter().flat_map(longer).collect(), tail);
        if names[0].len() > MAX_NAME {
            return Err(format!("a host's name is at most {MAX_NAME} characters"));
        }
    }
    Ok(names)
}

fn numbers(ranges: &str) -> Result<Vec<String>, String> {
    let mut numbers = Vec::new();
    for range in ranges.split(',') {
        let (from, to) = range.split_once(['-', ':']).unwrap_or((range, range));
        let (from, to) = (from.trim(), to.trim());
        let number = |text: &str| text.parse::<u32>().ok().filter(|_| !text.starts_with('+'));
        let ends = number(from).zip(number(to)).filter(|(first, last)| first <= last);
        let (first, last) =
            ends.ok_or_else(|| format!("[{ranges}] is not a rising range, such as [01-08,12]"))?;
        if numbers.len() + (last - first) as usize >= MAX_HOSTS || from.len() > MAX_NAME {
            return Err(too_many());
        }
        numbers.extend((first..=last).map(|number| format!("{number:00$}", from.len())));
    }
    Ok(numbers)
}

/// Puts `gpu9` before `gpu10`.
pub fn natural_order(a: &str, b: &str) -> Ordering {
    let same_kind = |a: &u8, b: &u8| a.is_ascii_digit() == b.is_ascii_digit();
    let [ours, theirs] = [a, b].map(|name| name.as_bytes().chunk_by(same_kind));
    for (one, other) in ours.zip(theirs) {
        let are_numbers = one[0].is_ascii_digit() && other[0].is_ascii_digit();
        let by_length = if are_numbers { one.len().cmp(&other.len()) } else { Ordering::Equal };
        let order = by_length.then(one.cmp(other));
        if order.is_ne() {
            return order;
        }
    }
    a.len().cmp(&b.len())
}

/// A name around its last number. The digits are empty if it cannot be part of a range.
fn split(name: &str) -> [&str; 3] {
    let end = name.trim_end_matches(|c: char| !c.is_ascii_digit()).len();
    let start = name[..end].trim_end_matches(|c: char| c.is_ascii_digit()).len();
    if end - start > 9 || name.contains([':', '[']) {
        return [name, "", ""];
    }
    [&name[..start], &name[start..end], &name[end..]]
}

/// The names in order, with ranges. [`expand`] gives them back.
pub fn compress(names: &[&str]) -> String {
    let order = sorted(names.len(), &|a, b| natural_order(names[a], names[b]));
    let parts: Vec<_> = order.into_iter().map(|at| split(names[at])).collect();
    let are_alike = |a: &[&str; 3], b: &[&str; 3]| {
        a[0] == b[0] && a[2] == b[2] && !a[1].is_empty() && !b[1].is_empty()
    };
    let are_neighbours = |a: &[&str; 3], b: &[&str; 3]| {
        a[1].parse::<u32>().is_ok_and(|number| format!("{:01$}", number + 1, a[1].len()) == b[1])
    };
    let mut words = Vec::new();
    for alike in parts.chunk_by(are_alike) {
        if let [only] = alike {
            words.push(only.concat());
            continue;
        }
        let mut ranges = Vec::new();
        for run in alike.chunk_by(are_neighbours) {
            let (first, last) = (run[0][1], run[run.len() - 1][1]);
            ranges.push(if run.len() == 1 { first.into() } else { format!("{first}-{last}") });
        }
        words.push(format!("{}[{}]{}", alike[0][0], ranges.join(","), alike[0][2]));
    }
    words.join(",")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_is_short_and_gives_its_names_back() {
        assert_eq!(compress(&["n10", "head", "n09", "n01", "n08"]), "head,n[01,08-10]");
        let all = expand("r[1-2]n[8-11,007-010].ib").unwrap();
        for seed in 0..500 {
            let mut random = fastrand::Rng::with_seed(seed);
            let names = all.iter().map(String::as_str).chain(["a", "7", "8", "fe80::1", "fe80::2"]);
            let mut names: Vec<_> = names.filter(|_| random.bool()).collect();
            let list = compress(&names);
            let mut back: Vec<_> = words(&list).iter().flat_map(|it| expand(it).unwrap()).collect();
            names.sort_unstable();
            back.sort_unstable();
            assert_eq!(back, names, "{list}");
        }
    }
}
