//! What rows, traces and digests share: a signature, a version, a header that
//! is repeated, and frames that each stand alone.

use std::io::{self, Write};

use serde::{Serialize, de::DeserializeOwned};

use super::{
    ReadError,
    frame::{Frame, FrameEncoder},
};

/// The header is repeated after the first frame and then this often, so that
/// damage to the start of a file does not cost the rest.
const FRAMES_PER_HEADER: u64 = 64;

/// One kind of file.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Format {
    pub extension: &'static str,
    pub signature: [u8; 8],
    pub version: u32,
    /// Each format and version has its own, so a header says what a lost signature said.
    pub header_kind: u8,
}

/// How every file of one writer starts.
#[derive(Clone, Debug)]
pub struct Opening {
    format: Format,
    header: Vec<u8>,
}

impl Opening {
    pub(crate) fn new(format: Format, header: &impl Serialize) -> io::Result<Self> {
        Ok(Self {
            format,
            header: FrameEncoder::new()?.encode(format.header_kind, header)?,
        })
    }
}

/// Puts encoded frames in a file. It is apart from the encoders so that a
/// program can wait for its disk on another thread.
///
/// Each frame goes to `output` whole and at once, so a reader is never more than
/// one frame behind.
pub struct Appender<W> {
    output: W,
    header: Vec<u8>,
    appends: u64,
    bytes: u64,
}

impl<W: Write> Appender<W> {
    pub fn new(mut output: W, opening: &Opening) -> io::Result<Self> {
        let Opening { format, header } = opening;
        let start = [&format.signature[..], &format.version.to_le_bytes(), header].concat();
        output.write_all(&start)?;
        Ok(Self {
            output,
            header: header.clone(),
            appends: 0,
            bytes: start.len() as u64,
        })
    }

    pub fn append(&mut self, frames: &[u8]) -> io::Result<()> {
        if frames.is_empty() {
            return Ok(());
        }
        self.output.write_all(frames)?;
        let mut len = frames.len();
        if self.appends.is_multiple_of(FRAMES_PER_HEADER) {
            self.output.write_all(&self.header)?;
            len += self.header.len();
        }
        self.appends += 1;
        self.bytes += len as u64;
        Ok(())
    }

    /// Up to the end of the last append that succeeded.
    pub fn bytes_written(&self) -> u64 {
        self.bytes
    }

    pub fn get_ref(&self) -> &W {
        &self.output
    }

    pub fn into_inner(self) -> W {
        self.output
    }
}

/// Bytes that a reader had to step over. It prints as a warning.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Fault {
    #[error("skipped {len} damaged bytes at offset {offset}")]
    Damaged { offset: usize, len: usize },
    #[error("skipped its last {len} bytes, a block that is damaged or still being written")]
    TornTail { len: usize },
}

/// Walks a file's frames, stepping over damage.
pub(crate) struct Frames<'a> {
    bytes: &'a [u8],
    offset: usize,
}

impl<'a> Frames<'a> {
    /// Gives the first header that is intact, too.
    pub fn open<H: DeserializeOwned>(
        format: Format,
        bytes: &'a [u8],
    ) -> Result<(Self, H), ReadError> {
        let (offset, missing) = match bytes.strip_prefix(&format.signature) {
            Some(rest) => {
                let (version, frames) = rest.split_first_chunk().ok_or(ReadError::NoHeader)?;
                let version = u32::from_le_bytes(*version);
                if version > format.version {
                    return Err(ReadError::Newer(version));
                }
                (bytes.len() - frames.len(), ReadError::NoHeader)
            }
            None => (0, ReadError::Foreign(format.extension)),
        };
        let is_header = |frame: &Frame<'_>| frame.kind == format.header_kind;
        let mut search = Self { bytes, offset };
        let header = std::iter::from_fn(|| search.next_frame())
            .flatten()
            .find(is_header)
            .and_then(|frame| frame.decode());
        Ok((Self { bytes, offset }, header.ok_or(missing)?))
    }

    /// What `read` makes of the next frame of one of `kinds`. Other frames are
    /// repeated headers, or were added by a later release.
    pub fn read<T>(
        &mut self,
        kinds: &[u8],
        read: impl FnOnce(&Frame<'a>) -> Option<T>,
    ) -> Option<Result<T, Fault>> {
        loop {
            let offset = self.offset;
            match self.next_frame()? {
                Ok(frame) if kinds.contains(&frame.kind) => {
                    let len = frame.len();
                    return Some(read(&frame).ok_or(Fault::Damaged { offset, len }));
                }
                Ok(_) => {}
                Err(fault) => return Some(Err(fault)),
            }
        }
    }

    fn next_frame(&mut self) -> Option<Result<Frame<'a>, Fault>> {
        let offset = self.offset;
        let rest = self.bytes.get(offset..).filter(|rest| !rest.is_empty())?;
        if let Some(frame) = Frame::at(rest) {
            self.offset += frame.len();
            return Some(Ok(frame));
        }
        let next_frame = Frame::find(rest);
        self.offset += next_frame.unwrap_or(rest.len());
        Some(Err(match next_frame {
            Some(len) => Fault::Damaged { offset, len },
            None => Fault::TornTail { len: rest.len() },
        }))
    }
}
