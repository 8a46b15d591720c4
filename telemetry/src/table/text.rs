//! A column of text, which stores each distinct value once.

use std::{fmt::Display, hash::Hash};

use foldhash::HashMap;

const NULL: u32 = u32::MAX;

#[derive(Clone, Debug, Default)]
pub struct Texts {
    values: Vec<String>,
    index: HashMap<String, u32>,
    pub(super) codes: Vec<u32>,
}

impl Texts {
    pub fn repeat(value: Option<&str>, rows: usize) -> Self {
        let mut texts = Self::default();
        texts.codes = vec![texts.intern(value); rows];
        texts
    }

    /// Formats each distinct key once.
    pub fn from_keys<K: Copy + Eq + Hash + Display>(keys: impl Iterator<Item = Option<K>>) -> Self {
        let mut texts = Self::default();
        let mut codes = HashMap::<K, u32>::default();
        let mut last = (None, NULL);
        texts.codes.reserve(keys.size_hint().0);
        for key in keys {
            if key != last.0 {
                let intern = |key: K| {
                    *codes
                        .entry(key)
                        .or_insert_with(|| texts.intern(Some(&key.to_string())))
                };
                last = (key, key.map_or(NULL, intern));
            }
            texts.codes.push(last.1);
        }
        texts
    }

    /// From distinct values, and each row's index among them. Fails on an index out of range.
    pub fn from_codes(
        values: &[String],
        codes: impl Iterator<Item = Option<usize>>,
    ) -> Option<Self> {
        let mut texts = Self::default();
        let interned: Vec<u32> = values
            .iter()
            .map(|value| texts.intern(Some(value)))
            .collect();
        let recode =
            |code: Option<usize>| code.map_or(Some(NULL), |code| interned.get(code).copied());
        texts.codes.reserve(codes.size_hint().0);
        for code in codes {
            texts.codes.push(recode(code)?);
        }
        Some(texts)
    }

    pub fn len(&self) -> usize {
        self.codes.len()
    }

    pub fn is_empty(&self) -> bool {
        self.codes.is_empty()
    }

    pub fn get(&self, row: usize) -> Option<&str> {
        self.code(row).map(|code| self.values[code].as_str())
    }

    /// A row's index into [`Self::values`].
    pub fn code(&self, row: usize) -> Option<usize> {
        (self.codes[row] != NULL).then(|| self.codes[row] as usize)
    }

    /// Distinct values. Some may no longer be in any row.
    pub fn values(&self) -> &[String] {
        &self.values
    }

    pub fn push(&mut self, value: Option<&str>) {
        let code = self.intern(value);
        self.codes.push(code);
    }

    pub(super) fn set(&mut self, row: usize, value: Option<&str>) {
        self.codes[row] = self.intern(value);
    }

    pub(super) fn append(&mut self, other: &Self) {
        let interned: Vec<u32> = other
            .values
            .iter()
            .map(|value| self.intern(Some(value)))
            .collect();
        let codes = (0..other.len()).map(|row| other.code(row).map_or(NULL, |code| interned[code]));
        self.codes.extend(codes);
    }

    pub(super) fn take(&self, rows: &[usize]) -> Self {
        // A few rows should not carry a large dictionary.
        if rows.len() < self.values.len() {
            return rows.iter().map(|&row| self.get(row)).collect();
        }
        Self {
            values: self.values.clone(),
            index: self.index.clone(),
            codes: rows.iter().map(|&row| self.codes[row]).collect(),
        }
    }

    fn intern(&mut self, value: Option<&str>) -> u32 {
        let Some(value) = value else { return NULL };
        if let Some(&code) = self.index.get(value) {
            return code;
        }
        let code = self.values.len() as u32;
        self.values.push(value.to_owned());
        self.index.insert(value.to_owned(), code);
        code
    }
}

impl PartialEq for Texts {
    fn eq(&self, other: &Self) -> bool {
        self.len() == other.len() && (0..self.len()).all(|row| self.get(row) == other.get(row))
    }
}

impl<S: AsRef<str>> FromIterator<Option<S>> for Texts {
    fn from_iter<I: IntoIterator<Item = Option<S>>>(values: I) -> Self {
        let mut texts = Self::default();
        for value in values {
            texts.push(value.as_ref().map(AsRef::as_ref));
        }
        texts
    }
}
