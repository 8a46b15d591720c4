//! A file's bytes: from a path or from standard input, and through any compression.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, Read, Seek},
    path::Path,
    sync::OnceLock,
};

use flate2::bufread::MultiGzDecoder;
use lzma_rust2::XzReader;
use narrows_telemetry::{capture, digest, file};

use crate::error::ReadError;

/// The path that stands for standard input.
pub const STDIN: &str = "-";

/// What a compressed file's name may end in. It is known by its first bytes all the same.
pub const COMPRESSED: [&str; 3] = [".gz", ".zst", ".xz"];

/// Text is decoded in memory. Larger tables are smaller and faster as Parquet.
const MAX_TEXT_GIB: u64 = 4;
const MAX_TEXT_BYTES: u64 = MAX_TEXT_GIB << 30;

/// What a file's first bytes show it to be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Signature {
    Gzip,
    Zstd,
    Xz,
    Parquet,
    Arrow,
    ArrowStream,
    Records,
    Digests,
    Capture,
}

impl Signature {
    pub fn of(head: &[u8]) -> Option<Self> {
        let starts: [(&[u8], Self); 8] = [
            (b"\x1f\x8b", Self::Gzip),
            (b"\x28\xb5\x2f\xfd", Self::Zstd),
            (b"\xfd7zXZ\0", Self::Xz),
            (b"PAR1", Self::Parquet),
            (b"ARROW1", Self::Arrow),
            (b"\xff\xff\xff\xff", Self::ArrowStream),
            (&file::SIGNATURE, Self::Records),
            (&digest::SIGNATURE, Self::Digests),
        ];
        let known = starts
            .into_iter()
            .find(|(start, _)| head.starts_with(start));
        known
            .map(|(_, signature)| signature)
            .or(capture::is_capture(head).then_some(Self::Capture))
    }

    pub fn is_compression(self) -> bool {
        matches!(self, Self::Gzip | Self::Zstd | Self::Xz)
    }
}

/// Standard input is copied to a file, once, since some commands read their input twice.
pub fn open(path: &Path) -> io::Result<File> {
    static COPY: OnceLock<io::Result<File>> = OnceLock::new();
    if path != Path::new(STDIN) {
        return File::open(path);
    }
    let copy = COPY.get_or_init(|| copied(io::stdin().lock())).as_ref();
    let mut file = copy
        .map_err(|error| io::Error::new(error.kind(), error.to_string()))?
        .try_clone()?;
    file.rewind()?;
    Ok(file)
}

/// In a temporary file that has no name. Text is copied only until it is past its limit.
pub fn copied(mut bytes: impl BufRead) -> io::Result<File> {
    let most = Signature::of(bytes.fill_buf()?).map_or(MAX_TEXT_BYTES + 1, |_| u64::MAX);
    let mut copy = tempfile::tempfile()?;
    io::copy(&mut bytes.take(most), &mut copy)?;
    copy.rewind()?;
    Ok(copy)
}

pub fn decompressed(file: File) -> io::Result<Box<dyn BufRead + Send>> {
    let mut file = BufReader::new(file);
    Ok(match Signature::of(file.fill_buf()?) {
        Some(Signature::Gzip) => Box::new(BufReader::new(MultiGzDecoder::new(file))),
        Some(Signature::Zstd) => Box::new(BufReader::new(zstd::Decoder::with_buffer(file)?)),
        Some(Signature::Xz) => Box::new(BufReader::new(XzReader::new(file, true))),
        _ => Box::new(file),
    })
}

pub fn stream(path: &Path) -> io::Result<Box<dyn BufRead + Send>> {
    decompressed(open(path)?)
}

/// At most `most` bytes from the start.
pub fn read(path: &Path, most: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    stream(path)?.take(most).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Whether the file is compressed. It is left at its start.
fn is_compressed(mut file: &File) -> io::Result<bool> {
    file.rewind()?;
    let signature = Signature::of(BufReader::new(file).fill_buf()?);
    file.rewind()?;
    Ok(signature.is_some_and(Signature::is_compression))
}

/// The file at its start if it holds the bytes that `reader` has yet to give, and otherwise a copy of them.
pub fn seekable(file: File, reader: impl BufRead) -> io::Result<File> {
    if !file.metadata()?.is_file() {
        return copied(reader);
    }
    match is_compressed(&file)? {
        true => copied(decompressed(file)?),
        false => Ok(file),
    }
}

/// A whole file as text. Its size is known before any of it is held.
pub fn text(mut file: File) -> Result<String, ReadError> {
    let size = match is_compressed(&file)? {
        true => io::copy(
            &mut decompressed(file.try_clone()?)?.take(MAX_TEXT_BYTES + 1),
            &mut io::sink(),
        )?,
        false => file.metadata()?.len(),
    };
    if size > MAX_TEXT_BYTES {
        return Err(ReadError::TooMuchText { gib: MAX_TEXT_GIB });
    }
    file.rewind()?;
    let mut bytes = Vec::with_capacity(size as usize);
    decompressed(file)?.take(size).read_to_end(&mut bytes)?;
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    match is_malformed || text.contains('\0') {
        true => Err(ReadError::NotText),
        false => Ok(text.into_owned()),
    }
}
