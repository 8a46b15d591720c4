//! What a format of metrics must be able to take down.

#[derive(Clone, Copy)]
pub enum Type {
    Counter,
    Gauge,
    Histogram,
}

#[derive(Clone, Copy, Default)]
pub struct Series<'a> {
    /// A label with no value is the same as none.
    pub labels: &'a [(&'a str, &'a str)],
    /// When it began to count, in microseconds since 1970, if that was after the agent's start.
    pub since_us: Option<i64>,
}

impl<'a> Series<'a> {
    pub fn of(labels: &'a [(&'a str, &'a str)]) -> Self {
        Self {
            labels,
            since_us: None,
        }
    }

    pub fn labels(self) -> impl Iterator<Item = (&'a str, &'a str)> {
        self.labels
            .iter()
            .copied()
            .filter(|(_, text)| !text.is_empty())
    }
}

pub struct Histogram<'a> {
    pub upper_bounds: &'a [f64],
    /// Of each bucket alone. The last has no bound.
    pub counts: &'a [u64],
    pub sum: f64,
}

pub trait Page {
    /// Starts a family, to which the series that follow belong. `name` is as Prometheus has it.
    fn family(&mut self, name: &str, kind: Type, help: &str);

    fn number(&mut self, series: Series<'_>, value: f64);

    fn histogram(&mut self, series: Series<'_>, histogram: &Histogram<'_>);
}
