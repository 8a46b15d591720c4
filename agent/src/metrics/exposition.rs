//! Prometheus's text format, version 0.0.4.

use std::fmt::Write;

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
