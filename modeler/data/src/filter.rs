//! Keeps some of a table's rows: by the values of columns, and by time.

use std::{cmp::Ordering, fmt, str::FromStr};

use foldhash::HashMap;
use polars_core::frame::DataFrame;

use crate::{
    columns,
    error::{Error, Result},
    table::{self, Cells, Type, Value},
    time::{self, TimeRange},
    units::Unit,
};

/// Such as `host=web1,web2`, `outcome!=complete` or `latency_us>10ms`.
#[derive(Clone, Debug)]
pub struct Condition {
    column: String,
    operator: Operator,
    value: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Operator {
    OneOf,
    NoneOf,
    AtMost,
    AtLeast,
    Below,
    Above,
}

/// Each comes before any that it ends with.
const OPERATORS: [(&str, Operator); 6] = [
    ("!=", Operator::NoneOf),
    ("<=", Operator::AtMost),
    (">=", Operator::AtLeast),
    ("=", Operator::OneOf),
    ("<", Operator::Below),
    (">", Operator::Above),
];

#[derive(Debug, thiserror::Error)]
#[error("expected COLUMN=VALUE, or one of != < <= > >= in place of =")]
pub struct ParseError;

impl FromStr for Condition {
    type Err = ParseError;

    /// The first `=` ends the operator, so a name may hold `<` or `>`, and a value anything.
    fn from_str(text: &str) -> Result<Self, ParseError> {
        let last = text.find('=').or(text.find(['<', '>'])).ok_or(ParseError)?;
        let (head, value) = text.split_at(last + 1);
        let read = |(sign, operator): (&str, Operator)| {
            Some(Self {
                column: head.strip_suffix(sign)?.to_owned(),
                operator,
                value: value.to_owned(),
            })
        };
        OPERATORS.into_iter().find_map(read).ok_or(ParseError)
    }
}

impl fmt::Display for Condition {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sign = OPERATORS
            .iter()
            .find(|(_, operator)| *operator == self.operator);
        write!(
            formatter,
            "{}{}{}",
            self.column,
            sign.map_or("", |(sign, _)| sign),
            self.value
        )
    }
}

/// A value in a condition, as each type of column would hold it.
struct Operand<'a> {
    text: &'a str,
    int: Option<i64>,
    number: Option<f64>,
    time: Option<i64>,
}

impl<'a> Operand<'a> {
    fn new(text: &'a str, column: &str) -> Self {
        let number = || match Unit::split(text.trim()) {
            (number, Some(unit)) => unit.convert(number.parse().ok()?, Unit::of_column(column)?),
            (number, None) => number.parse().ok(),
        };
        Self {
            text,
            int: text.trim().parse().ok(),
            number: number(),
            time: time::parse_one(text.trim()),
        }
    }

    fn equals(&self, cell: Value<'_>) -> bool {
        match cell {
            Value::Null => self.text.is_empty(),
            Value::Text(text) => text == self.text,
            _ => self.order_of(cell) == Some(Ordering::Equal),
        }
    }

    /// Text that reads as a number, such as a rack's, is ordered as one.
    fn order_of(&self, cell: Value<'_>) -> Option<Ordering> {
        match (cell, self.int, self.number) {
            (Value::Null, ..) => None,
            (Value::Int(own), Some(int), _) => Some(own.cmp(&int)),
            (Value::Int(own), ..) => (own as f64).partial_cmp(&self.number?),
            (Value::Float(own), ..) => own.partial_cmp(&self.number?),
            (Value::Time(own), ..) => Some(own.cmp(&self.time?)),
            (Value::Text(own), _, Some(number)) => own.parse::<f64>().ok()?.partial_cmp(&number),
            (Value::Text(own), ..) => Some(own.cmp(self.text.trim())),
        }
    }
}

/// A condition, ready for many rows.
struct Test<'a> {
    operator: Operator,
    /// The whole value, which may itself hold a comma, and then the items of a list.
    operands: Vec<Operand<'a>>,
}

impl Test<'_> {
    fn passes(&self, cell: Value<'_>) -> bool {
        let is_listed = || self.operands.iter().any(|operand| operand.equals(cell));
        let order = || self.operands[0].order_of(cell);
        match self.operator {
            Operator::OneOf => is_listed(),
            Operator::NoneOf => !is_listed(),
            Operator::AtMost => order().is_some_and(Ordering::is_le),
            Operator::AtLeast => order().is_some_and(Ordering::is_ge),
            Operator::Below => order().is_some_and(Ordering::is_lt),
            Operator::Above => order().is_some_and(Ordering::is_gt),
        }
    }
}

impl Condition {
    pub fn is_on(&self, column: &str) -> bool {
        self.column.trim().eq_ignore_ascii_case(column)
    }

    fn test(&self, column: &str) -> Test<'_> {
        let items = self.value.split(',').map(str::trim);
        let values = [self.value.as_str()].into_iter().chain(items);
        Test {
            operator: self.operator,
            operands: values.map(|value| Operand::new(value, column)).collect(),
        }
    }

    /// A comparison that no row could pass is a mistake.
    fn check(&self, table: &DataFrame) -> Result<()> {
        let name = columns::resolve(table, &self.column)?;
        let (cells, operand) = (Cells::of(table, &name), Operand::new(&self.value, &name));
        let holds = match cells.holds() {
            _ if matches!(self.operator, Operator::OneOf | Operator::NoneOf) => return Ok(()),
            Some(Type::Int | Type::Float) if operand.number.is_none() => "numbers",
            Some(Type::Time) if operand.time.is_none() => "times",
            _ => return Ok(()),
        };
        Err(Error::Condition {
            condition: self.to_string(),
            holds,
        })
    }
}

/// A row stays if it began in the time and meets every condition. Those with `=` on one column are alternatives.
#[derive(Clone, Copy)]
pub struct Filter<'a> {
    conditions: &'a [Condition],
    pub time: TimeRange,
}

impl<'a> Filter<'a> {
    pub fn new(conditions: &'a [Condition], time: TimeRange) -> Self {
        Self { conditions, time }
    }

    /// Refuses to filter by a column that the input lacks.
    pub fn check(&self, columns: &DataFrame) -> Result<()> {
        self.conditions
            .iter()
            .try_for_each(|condition| condition.check(columns))?;
        match self.time.is_open() || table::time_column(columns).is_some() {
            true => Ok(()),
            false => Err(Error::NoTimes),
        }
    }

    /// A column that the table lacks is null, since other batches may have it.
    pub fn apply(&self, table: &mut DataFrame) {
        if self.has_conditions() || !self.time.is_open() {
            table::keep(table, &self.rows(table));
        }
    }

    pub fn rows(&self, table: &DataFrame) -> Vec<usize> {
        let times = table::time_column(table);
        let is_in_time = |&row: &usize| {
            let time = times.and_then(|times| times.int(row));
            self.time.is_open() || time.is_some_and(|time| self.time.meets(time, time))
        };
        let mut rows: Vec<usize> = (0..table.height()).filter(is_in_time).collect();
        for (name, tests) in self.by_column(table) {
            let cells = Cells::of(table, &name);
            rows.retain(|&row| tests.iter().all(|test| test.passes(cells.get(row))));
        }
        rows
    }

    /// Whether rows can match that have the values in this table's one row, whatever else they have.
    pub fn may_match(&self, known: &DataFrame) -> bool {
        self.by_column(known).into_iter().all(|(name, tests)| {
            let cells = Cells::of(known, &name);
            !cells.is_present() || tests.iter().all(|test| test.passes(cells.get(0)))
        })
    }

    pub fn has_conditions(&self) -> bool {
        !self.conditions.is_empty()
    }

    fn by_column(&self, table: &DataFrame) -> HashMap<String, Vec<Test<'a>>> {
        let mut by_column = HashMap::<String, Vec<Test<'a>>>::default();
        for condition in self.conditions {
            let name = columns::resolve(table, &condition.column)
                .unwrap_or(condition.column.to_lowercase());
            let test = condition.test(&name);
            let tests = by_column.entry(name).or_default();
            let is_alternative =
                |other: &&mut Test<'_>| [other.operator, test.operator] == [Operator::OneOf; 2];
            match tests.iter_mut().find(is_alternative) {
                Some(other) => other.operands.extend(test.operands),
                None => tests.push(test),
            }
        }
        by_column
    }
}
