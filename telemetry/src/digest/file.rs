//! The `.digests` file. `docs/format.md` specifies it.

use std::io::{self, Write};

use serde::{Deserialize, Serialize};

use super::{Digest, Layout, TDigest};
use crate::{
    budget::RULES_VERSION,
    file::{
        Appender, Fault, Opening, Origin, ReadError,
        container::{Format, Frames},
        frame::{self, FrameEncoder},
    },
};

pub const EXTENSION: &str = "digests";
pub const SIGNATURE: [u8; 8] = *b"\x89NDIG\r\n\x1a";

const FORMAT: Format = Format {
    extension: EXTENSION,
    signature: SIGNATURE,
    version: 1,
    header_kind: frame::DIGESTS_HEADER,
};

/// A frame is the unit of damage, and this many full digests make 5 MB.
const DIGESTS_PER_FRAME: usize = 64;

#[derive(Serialize, Deserialize)]
struct Header {
    origin: Origin,
    rules_version: u32,
    layout: Layout,
}

/// Makes the frames of a `.digests` file, for an [`Appender`].
pub struct Encoder(FrameEncoder);

impl Encoder {
    pub fn new() -> io::Result<Self> {
        FrameEncoder::new().map(Self)
    }

    pub fn opening(origin: Origin, layout: Layout) -> io::Result<Opening> {
        Self::opening_under(RULES_VERSION, origin, layout)
    }

    /// The same for digests of rows that this version of the rules charged.
    pub fn opening_under(
        rules_version: u32,
        origin: Origin,
        layout: Layout,
    ) -> io::Result<Opening> {
        let header = Header {
            origin,
            rules_version,
            layout,
        };
        Opening::new(FORMAT, &header)
    }

    /// Takes digests as a [`Digester`](super::Digester) gives them: compressed.
    pub fn digests(&mut self, digests: &[Digest]) -> io::Result<Vec<u8>> {
        let mut frames = Vec::new();
        for digests in digests.chunks(DIGESTS_PER_FRAME) {
            frames.extend(self.0.encode(frame::DIGESTS, &digests)?);
        }
        Ok(frames)
    }
}

/// An [`Encoder`] and an [`Appender`] together.
pub struct Writer<W> {
    encoder: Encoder,
    appender: Appender<W>,
}

impl<W: Write> Writer<W> {
    pub fn new(output: W, origin: Origin, layout: Layout) -> io::Result<Self> {
        Self::starting(output, &Encoder::opening(origin, layout)?)
    }

    pub fn starting(output: W, opening: &Opening) -> io::Result<Self> {
        Ok(Self {
            encoder: Encoder::new()?,
            appender: Appender::new(output, opening)?,
        })
    }

    pub fn write(&mut self, digests: &[Digest]) -> io::Result<()> {
        self.appender.append(&self.encoder.digests(digests)?)
    }

    pub fn into_inner(self) -> W {
        self.appender.into_inner()
    }
}

/// An iterator over a file's digests, a block at a time.
pub struct Reader<'a> {
    frames: Frames<'a>,
    header: Header,
}

impl<'a> Reader<'a> {
    pub fn new(bytes: &'a [u8]) -> Result<Self, ReadError> {
        let (frames, header) = Frames::open(FORMAT, bytes)?;
        Ok(Self { frames, header })
    }

    /// Who wrote the file. Each digest has its own host and labels among its categories.
    pub fn origin(&self) -> &Origin {
        &self.header.origin
    }

    pub fn rules_version(&self) -> u32 {
        self.header.rules_version
    }

    pub fn layout(&self) -> &Layout {
        &self.header.layout
    }
}

impl Iterator for Reader<'_> {
    type Item = Result<Vec<Digest>, Fault>;

    fn next(&mut self) -> Option<Self::Item> {
        let layout = &self.header.layout;
        let is_sound = |digest: &Digest| {
            digest.categories.len() == layout.categories.len()
                && digest.metrics.len() == layout.metrics.len()
                && digest.metrics.iter().all(TDigest::is_sound)
        };
        self.frames.read(&[frame::DIGESTS], |frame| {
            let digests: Vec<Digest> = frame.decode()?;
            digests.iter().all(is_sound).then_some(digests)
        })
    }
}
