//! Prometheus's text format, version 0.0.4.

use std::fmt::Write;

use narrows_telemetry::text::is_unprintable;

use super::page::{Histogram, Page, Series, Type};

#[derive(Default)]
pub struct Exposition {
    text: String,
    family: String,
}

impl Page for Exposition {
    fn family(&mut self, name: &str, kind: Type, help: &str) {
        let kind = ["counter", "gauge", "histogram"][kind as usize];
        writeln!(self.text, "# HELP {name} {help}\n# TYPE {name} {kind}").ok();
        name.clone_into(&mut self.family);
    }

    fn number(&mut self, series: Series<'_>, value: f64) {
        self.sample("", series.labels(), value);
    }

    fn histogram(&mut self, series: Series<'_>, histogram: &Histogram<'_>) {
        let bounds = histogram.upper_bounds.iter().map(f64::to_string);
        let mut so_far = 0;
        for (bound, count) in bounds.chain(["+Inf".to_owned()]).zip(histogram.counts) {
            so_far += count;
            let mut labels = Vec::from_iter(series.labels());
            labels.push(("le", &bound));
            self.sample("_bucket", labels, so_far as f64);
        }
        self.sample("_sum", series.labels(), histogram.sum);
        self.sample("_count", series.labels(), so_far as f64);
    }
}

impl Exposition {
    fn sample<'a>(
        &mut self,
        suffix: &str,
        labels: impl IntoIterator<Item = (&'a str, &'a str)>,
        value: f64,
    ) {
        self.text.extend([&self.family, suffix]);
        let mut separator = '{';
        for (name, text) in labels {
            write!(self.text, "{separator}{name}=\"").ok();
            for letter in text.chars() {
                match letter {
                    '\\' | '"' => self.text.extend(['\\', letter]),
                    '\n' => self.text.push_str("\\n"),
                    // The format has no escape for these, and the page is often read in a terminal.
                    _ if is_unprintable(letter) => {
                        self.text += &format!("\\{}", letter.escape_default())
                    }
                    _ => self.text.push(letter),
                }
            }
            self.text.push('"');
            separator = ',';
        }
        let closing = if separator == ',' { "}" } else { "" };
        writeln!(self.text, "{closing} {value}").ok();
    }
}

impl From<Exposition> for String {
    fn from(page: Exposition) -> Self {
        page.text
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_escape_sequence_in_a_name_is_spelled_out() {
        let mut page = Exposition::default();
        page.sample("up", [("service", "a\x1b[2J\r\n")], 1.0);
        assert_eq!(
            String::from(page),
            r#"up{service="a\\u{1b}[2J\\r\n"} 1"#.to_owned() + "\n"
        );
    }
}
