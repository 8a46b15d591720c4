//! Units in a cell, as in `12 ms`, and in a column's name, as in `latency_ms`.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Dimension {
    Time,
    Size,
    Rate,
    Share,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Unit {
    pub name: &'static str,
    dimension: Dimension,
    /// In its dimension's smallest unit.
    size: f64,
}

/// The first spelling is the name. `m` is left out: it may be minutes, metres or millions.
#[rustfmt::skip]
const UNITS: [(&[&str], Dimension, f64); 18] = [
    (&["ns", "nsec", "nanos", "nanoseconds"], Dimension::Time, 1.0),
    (&["µs", "μs", "us", "usec", "micros", "microseconds"], Dimension::Time, 1e3),
    (&["ms", "msec", "millis", "milliseconds"], Dimension::Time, 1e6),
    (&["s", "sec", "secs", "seconds"], Dimension::Time, 1e9),
    (&["minutes", "mins"], Dimension::Time, 6e10),
    (&["hours", "hrs"], Dimension::Time, 3.6e12),
    (&["bytes", "byte", "B"], Dimension::Size, 1.0),
    (&["kB"], Dimension::Size, 1e3),
    (&["MB"], Dimension::Size, 1e6),
    (&["GB"], Dimension::Size, 1e9),
    (&["KiB"], Dimension::Size, 1_024.0),
    (&["MiB"], Dimension::Size, 1_048_576.0),
    (&["GiB"], Dimension::Size, 1_073_741_824.0),
    (&["bit/s", "bps"], Dimension::Rate, 1.0),
    (&["kbit/s", "kbps"], Dimension::Rate, 1e3),
    (&["Mbit/s", "Mbps"], Dimension::Rate, 1e6),
    (&["Gbit/s", "Gbps"], Dimension::Rate, 1e9),
    (&["%", "pct", "percent"], Dimension::Share, 1.0),
];

impl Unit {
    fn named(name: &str) -> Option<Self> {
        let is_spelled =
            |spellings: &[&str]| spellings.iter().any(|own| own.eq_ignore_ascii_case(name));
        let &(spellings, dimension, size) =
            UNITS.iter().find(|(spellings, ..)| is_spelled(spellings))?;
        Some(Self {
            name: spellings[0],
            dimension,
            size,
        })
    }

    /// From the last word of a column's name.
    pub fn of_column(name: &str) -> Option<Self> {
        let words = words(name);
        let words: Vec<&str> = words
            .iter()
            .map(String::as_str)
            .filter(|word| !word.is_empty())
            .collect();
        match words[..] {
            [.., "per", _] | ["s"] | [.., "b"] => None,
            [.., last] => Self::named(last),
            [] => None,
        }
    }

    /// A cell's number, and the unit after it.
    pub fn split(cell: &str) -> (&str, Option<Self>) {
        let number = cell
            .trim_end_matches(|letter: char| letter.is_alphabetic() || matches!(letter, '/' | '%'));
        let unit = match &cell[number.len()..] {
            // These may be bits or bytes.
            "" | "b" | "Kb" | "Mb" | "Gb" => None,
            name if name.ends_with("Bps") => None,
            "min" => Self::named("minutes"),
            name => Self::named(name),
        };
        unit.map_or((cell, None), |unit| (number.trim_end(), Some(unit)))
    }

    /// `None` if the two measure different things.
    pub fn convert(self, value: f64, to: Self) -> Option<f64> {
        (self.dimension == to.dimension).then_some(())?;
        // Thirteen digits leave 0.00557 s as 5.57 ms, and not as 5.569999999999999.
        format!("{:.12e}", value * self.size / to.size).parse().ok()
    }
}

/// The lower-case words of `min_rtt`, `MinRTT` or `RTTVar`.
pub fn words(name: &str) -> Vec<String> {
    let letters: Vec<char> = name.chars().collect();
    let mut spaced = String::new();
    for (index, &letter) in letters.iter().enumerate() {
        let is_lower = |at: Option<usize>| {
            at.and_then(|at| letters.get(at))
                .is_some_and(|near| near.is_lowercase())
        };
        if letter.is_uppercase() && (is_lower(index.checked_sub(1)) || is_lower(Some(index + 1))) {
            spaced.push(' ');
        }
        spaced.extend(letter.to_lowercase());
    }
    spaced
        .split(|letter: char| !letter.is_alphabetic())
        .map(str::to_owned)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cell_is_converted_to_its_columns_unit() {
        let read = |cell: &str, column: &str| {
            let (number, unit) = Unit::split(cell);
            unit?.convert(number.parse().ok()?, Unit::of_column(column)?)
        };
        assert_eq!(read("0.00557s", "latency_ms"), Some(5.57));
        assert_eq!(read("850 µs", "Latency (ms)"), Some(0.85));
        assert_eq!(read("2 KiB", "bytes"), Some(2_048.0));
        assert_eq!(read("1.5 Gbit/s", "RateMbps"), Some(1_500.0));
        assert_eq!(read("3 kB", "latency_ms"), None);
        assert_eq!(read("3 Mb", "bytes"), None);
        assert_eq!(read("3 s", "bytes_per_s"), None);
    }
}
