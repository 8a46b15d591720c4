//! How a block of rows is stored: by column, in the order that the header lists.

use serde::{Deserialize, Serialize};

use crate::table::{Column, Ints, Texts};

/// The most rows in one block.
pub(super) const MAX_ROWS: usize = 16_384;

#[derive(Serialize, Deserialize)]
pub(super) struct StoredRows {
    pub rows: u32,
    pub columns: Vec<StoredColumn>,
}

#[derive(Serialize, Deserialize)]
pub(super) enum StoredColumn {
    Int(StoredInts),
    Float(Vec<f64>),
    Time(StoredInts),
    Text {
        values: Vec<String>,
        codes: StoredInts,
    },
}

/// Values are stored as their rise above `base`, plus one; zero is null. The
/// bytes come in planes, all the lowest first, which compresses far better than
/// one value after another and needs no branch per value.
#[derive(Serialize, Deserialize)]
pub(super) enum StoredInts {
    Same(Option<i64>),
    Planes {
        base: i64,
        #[serde(with = "serde_bytes")]
        planes: Vec<u8>,
    },
}

impl StoredInts {
    fn new(values: &Ints) -> Self {
        if let Some(value) = values.constant() {
            return Self::Same(value);
        }
        let base = values.iter().flatten().min().unwrap_or_default();
        let rise = |value: Option<i64>| value.map_or(0, |value| value.abs_diff(base) + 1);
        let rises: Vec<u64> = values.iter().map(rise).collect();
        let widest = rises.iter().fold(0, |bits, rise| bits | rise);
        let mut planes = Vec::new();
        for shift in (0..u64::BITS - widest.leading_zeros()).step_by(8) {
            planes.extend(rises.iter().map(|rise| (rise >> shift) as u8));
        }
        Self::Planes { base, planes }
    }

    fn unpack(self, rows: usize) -> Option<Ints> {
        let (base, planes) = match self {
            Self::Same(value) => return Some(Ints::repeat(value, rows)),
            Self::Planes { base, planes } => (base, planes),
        };
        if rows == 0 || planes.len() % rows != 0 || planes.len() / rows > size_of::<u64>() {
            return None;
        }
        let mut rises = vec![0_u64; rows];
        for (index, plane) in planes.chunks(rows).enumerate() {
            for (rise, &byte) in rises.iter_mut().zip(plane) {
                *rise |= u64::from(byte) << (8 * index);
            }
        }
        let value = |rise: u64| base.checked_add_unsigned(rise.checked_sub(1)?);
        Some(rises.into_iter().map(value).collect())
    }
}

impl StoredColumn {
    pub fn new(column: Column) -> Self {
        match column {
            Column::Int(values) => Self::Int(StoredInts::new(&values)),
            Column::Time(values) => Self::Time(StoredInts::new(&values)),
            Column::Float(values) => Self::Float(values),
            Column::Text(texts) => {
                let codes = (0..texts.len()).map(|row| texts.code(row).map(|code| code as i64));
                Self::Text {
                    values: texts.values().to_vec(),
                    codes: StoredInts::new(&codes.collect()),
                }
            }
        }
    }

    /// Fails unless the column has exactly `rows` sound values.
    pub fn unpack(self, rows: usize) -> Option<Column> {
        Some(match self {
            Self::Int(values) => Column::Int(values.unpack(rows)?),
            Self::Time(values) => Column::Time(values.unpack(rows)?),
            Self::Float(values) => (values.len() == rows).then_some(Column::Float(values))?,
            Self::Text { values, codes } => {
                let codes = codes.unpack(rows)?;
                let codes = codes.iter().map(|code| code.map(|code| code as usize));
                Column::Text(Texts::from_codes(&values, codes)?)
            }
        })
    }
}
