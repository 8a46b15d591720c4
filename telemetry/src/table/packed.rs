//! Columns as compressed bytes, for a program that has more rows than memory.
//!
//! The bytes are for the process that made them: they have no version and no checksum.

use std::io;

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::{Column, Ints, Texts, column::Storage};

/// Planes of zeros make up most of a column, and compress at any level.
const ZSTD_LEVEL: i32 = -1;

/// For fewer rows than this, starting the compressor costs more than it saves.
const FEWEST_COMPRESSED: usize = 128;

/// Values as byte planes, the lowest first. A plane that is one byte throughout is just that byte.
#[derive(Serialize, Deserialize)]
struct Planes(Vec<ByteBuf>);

#[derive(Serialize, Deserialize)]
enum Packed {
    Int(Planes),
    Time(Planes),
    Float(Planes),
    Text(Vec<String>, Planes),
}

fn damaged() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "a packed column is damaged")
}

/// Defines splitting into planes and joining again, for one width of word.
macro_rules! planes {
    ($split:ident, $join:ident, $word:ty) => {
        fn $split(words: impl Iterator<Item = $word> + Clone) -> io::Result<Self> {
            let first = words.clone().next().unwrap_or_default();
            let varying = words.clone().fold(0, |bits, word| bits | (word ^ first));
            let plane = |shift: u32| match (varying >> shift) as u8 {
                0 => Ok(ByteBuf::from([(first >> shift) as u8])),
                _ => {
                    let bytes: Vec<u8> = words.clone().map(|word| (word >> shift) as u8).collect();
                    match bytes.len() < FEWEST_COMPRESSED {
                        true => Ok(ByteBuf::from(bytes)),
                        false => zstd::bulk::compress(&bytes, ZSTD_LEVEL).map(ByteBuf::from),
                    }
                }
            };
            let planes = (0..<$word>::BITS).step_by(8).map(plane);
            planes.collect::<io::Result<_>>().map(Self)
        }

        fn $join(&self, rows: usize) -> io::Result<Vec<$word>> {
            let planes = || self.0.iter().zip((0..<$word>::BITS).step_by(8));
            let fixed = planes().filter(|(plane, _)| plane.len() == 1);
            let fixed = fixed.fold(0, |bits, (plane, shift)| {
                bits | <$word>::from(plane[0]) << shift
            });
            let mut words = vec![fixed; rows];
            for (plane, shift) in planes().filter(|(plane, _)| plane.len() != 1) {
                let bytes = match rows < FEWEST_COMPRESSED {
                    true => plane.to_vec(),
                    false => zstd::bulk::decompress(plane, rows)?,
                };
                for (word, byte) in words.iter_mut().zip(bytes) {
                    *word |= <$word>::from(byte) << shift;
                }
            }
            Ok(words)
        }
    };
}

impl Planes {
    planes!(split_narrow, join_narrow, i32);
    planes!(split_wide, join_wide, i64);

    fn of(values: &Ints) -> io::Result<Self> {
        match &values.0 {
            Storage::Narrow(values) => Self::split_narrow(values.iter().copied()),
            Storage::Wide(values) => Self::split_wide(values.iter().copied()),
        }
    }

    fn ints(&self, rows: usize) -> io::Result<Ints> {
        Ok(Ints(match self.0.len() == size_of::<i32>() {
            true => Storage::Narrow(self.join_narrow(rows)?),
            false => Storage::Wide(self.join_wide(rows)?),
        }))
    }
}

impl Column {
    pub fn pack(&self) -> io::Result<Vec<u8>> {
        let packed = match self {
            Self::Int(values) => Packed::Int(Planes::of(values)?),
            Self::Time(values) => Packed::Time(Planes::of(values)?),
            Self::Float(values) => Packed::Float(Planes::split_wide(
                values.iter().map(|value| value.to_bits() as i64),
            )?),
            Self::Text(texts) => {
                let codes = texts.codes.iter().map(|&code| code as i32);
                Packed::Text(texts.values().to_vec(), Planes::split_narrow(codes)?)
            }
        };
        bincode::serde::encode_to_vec(packed, bincode::config::standard()).map_err(io::Error::other)
    }

    /// Undoes [`Self::pack`], for a column of this many rows.
    pub fn unpack(bytes: &[u8], rows: usize) -> io::Result<Self> {
        let decoded = bincode::serde::decode_from_slice(bytes, bincode::config::standard());
        Ok(match decoded.map_err(io::Error::other)?.0 {
            Packed::Int(planes) => Self::Int(planes.ints(rows)?),
            Packed::Time(planes) => Self::Time(planes.ints(rows)?),
            Packed::Float(planes) => {
                let bits = planes.join_wide(rows)?.into_iter();
                Self::Float(bits.map(|bits| f64::from_bits(bits as u64)).collect())
            }
            Packed::Text(values, planes) => {
                let codes = planes.join_narrow(rows)?.into_iter();
                let codes = codes.map(|code| usize::try_from(code).ok());
                Self::Text(Texts::from_codes(&values, codes).ok_or_else(damaged)?)
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, option, prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_column_of_any_type_unpacks_as_it_was(
            values in vec(option::of(any::<i64>()), 0..2 * FEWEST_COMPRESSED),
            shift in 1..64_u32,
        ) {
            let values = || values.iter().map(|value| value.map(|value| value >> shift));
            let columns = [
                Column::Int(values().collect()),
                Column::Time(values().collect()),
                Column::Text(Texts::from_keys(values())),
                Column::Float(values().map(|value| value.unwrap_or(1) as f64 / 3.0).collect()),
            ];
            for column in columns {
                prop_assert_eq!(&Column::unpack(&column.pack()?, column.len())?, &column);
            }
        }
    }
}
