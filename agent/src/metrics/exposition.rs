//! Prometheus's text format, version 0.0.4.

use std::fmt::Write;

use narrows_telemetry::text::is_unprintable;

#[derive(Clone, Copy)]
pub enum Type {
    Counter,
    Gauge,
    Histogram,
}

#[derive(Default)]
pub struct Exposition {
    text: String,
    family: String,
}

impl Exposition {
    /// Starts a family, to which the samples that follow belong.
    pub fn family(&mut self, name: &str, kind: Type, help: &str) {
        let kind = ["counter", "gauge", "histogram"][kind as usize];
        writeln!(self.text, "# HELP {name} {help}\n# TYPE {name} {kind}").ok();
        name.clone_into(&mut self.family);
    }

    /// A label with no value is the same to Prometheus as none, and is left out.
    pub fn sample(&mut self, suffix: &str, labels: &[(&str, &str)], value: f64) {
        self.text.extend([&self.family, suffix]);
        let mut separator = '{';
        for (name, text) in labels.iter().filter(|(_, text)| !text.is_empty()) {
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
        page.sample("up", &[("service", "a\x1b[2J\r\n")], 1.0);
        assert_eq!(
            String::from(page),
            r#"up{service="a\\u{1b}[2J\\r\n"} 1"#.to_owned() + "\n"
        );
    }
}
