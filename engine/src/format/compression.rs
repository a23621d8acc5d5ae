//! The four codecs, with a bound on what they may produce.
//!
//! Clients' decoders agree only on one gzip member, one LZ4 frame of independent blocks, one zstd
//! frame, and one snappy block or stream, each with nothing after it. Kafka takes some other
//! framings too, so those are told apart here, for validation to write them anew.

use std::io::{self, Read, Write};

use super::BatchError;
use super::header::COMPRESSION_MASK;

/// Java's snappy library writes this, two version numbers, and then length-prefixed blocks.
/// librdkafka writes one bare block.
const SNAPPY_JAVA_MAGIC: &[u8] = b"\x82SNAPPY\0";
const SNAPPY_JAVA_VERSIONS: &[u8; 8] = b"\0\0\0\x01\0\0\0\x01";
const GZIP_MAGIC: &[u8] = b"\x1f\x8b";
const LZ4_MAGIC: &[u8] = b"\x04\x22\x4d\x18";
/// In the byte after the magic.
const LZ4_INDEPENDENT_BLOCKS: u8 = 1 << 5;

/// A scratch buffer that grew past this size is freed before the next batch.
const KEPT_BYTES: usize = 4 << 20;

/// How a batch's records are compressed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[allow(missing_docs)]
#[non_exhaustive]
pub enum Compression {
    #[default]
    None = 0,
    Gzip = 1,
    Snappy = 2,
    Lz4 = 3,
    Zstd = 4,
}

impl Compression {
    pub(super) fn from_attributes(attributes: i16) -> Result<Compression, BatchError> {
        match attributes & COMPRESSION_MASK {
            0 => Ok(Compression::None),
            1 => Ok(Compression::Gzip),
            2 => Ok(Compression::Snappy),
            3 => Ok(Compression::Lz4),
            4 => Ok(Compression::Zstd),
            other => Err(BatchError::Compression(format!("codec {other} is unknown"))),
        }
    }

    pub(super) fn compress(self, plain: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
        self.compress_at(None, plain, out)
    }

    pub(super) fn compress_at(
        self,
        level: Option<i32>,
        plain: &[u8],
        out: &mut Vec<u8>,
    ) -> io::Result<()> {
        match self {
            Compression::None => out.extend_from_slice(plain),
            Compression::Gzip => {
                let level = match level.map(u32::try_from) {
                    None => flate2::Compression::fast(),
                    Some(Ok(level @ ..=9)) => flate2::Compression::new(level),
                    Some(_) => flate2::Compression::default(),
                };
                let mut encoder = flate2::write::GzEncoder::new(out, level);
                encoder.write_all(plain)?;
                encoder.finish()?;
            }
            Compression::Snappy => out.extend(snap::raw::Encoder::new().compress_vec(plain)?),
            Compression::Lz4 => {
                let mut encoder = lz4_flex::frame::FrameEncoder::new(out);
                encoder.write_all(plain)?;
                encoder.finish()?;
            }
            // In one call, so that the frame gives its size, by which clients size their buffers.
            Compression::Zstd => out.extend(zstd::bulk::compress(plain, level.unwrap_or(0))?),
        }
        Ok(())
    }
}

/// Which decoders can read a batch's compressed bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Framing {
    /// Every client's.
    Usual,
    /// Kafka's, but not every client's.
    Unusual,
}

pub(super) struct Decompressed<'a> {
    pub plain: &'a [u8],
    pub framing: Framing,
}

/// A reusable buffer for decompressing one batch at a time. Keep one per thread.
pub struct Scratch {
    plain: Vec<u8>,
    limit: usize,
    zstd: Option<zstd::zstd_safe::DCtx<'static>>,
}

impl Default for Scratch {
    /// A buffer for any batch that the format can describe. Use it only on trusted data.
    fn default() -> Scratch {
        Scratch::with_limit(i32::MAX as usize)
    }
}

impl Scratch {
    /// A buffer that refuses records which decompress to more than `limit` bytes.
    pub fn with_limit(limit: usize) -> Scratch {
        Scratch {
            plain: Vec::new(),
            limit,
            zstd: None,
        }
    }

    pub(super) fn decompress<'a>(
        &'a mut self,
        compression: Compression,
        stored: &'a [u8],
    ) -> Result<Decompressed<'a>, BatchError> {
        if self.plain.capacity() > KEPT_BYTES {
            *self = Scratch::with_limit(self.limit);
        }
        let Scratch { plain, limit, zstd } = self;
        plain.clear();
        let framing = match compression {
            Compression::None => {
                return Ok(Decompressed {
                    plain: stored,
                    framing: Framing::Usual,
                });
            }
            Compression::Gzip => gzip(stored, plain, *limit)?,
            Compression::Snappy => snappy(stored, plain, *limit)?,
            Compression::Lz4 => lz4(stored, plain, *limit)?,
            Compression::Zstd => {
                let context = zstd.get_or_insert_with(Default::default);
                let decoder = zstd::stream::Decoder::with_context(stored, context);
                // A failure leaves the context in the middle of a frame.
                drain(decoder, plain, *limit).inspect_err(|_| *zstd = None)?;
                let first_frame = zstd::zstd_safe::find_frame_compressed_size(stored);
                usual_if(first_frame == Ok(stored.len()))
            }
        };
        Ok(Decompressed { plain, framing })
    }
}

/// Refuses LZ4 that decompresses here, but not in Kafka or its Java client. Stored batches aren't
/// put to this test, since compaction and look-ups by time must get past any that fail it.
pub(super) fn check_lz4_frame(stored: &[u8]) -> Result<(), BatchError> {
    match stored.strip_prefix(LZ4_MAGIC) {
        Some([flags, ..]) if flags & LZ4_INDEPENDENT_BLOCKS != 0 => Ok(()),
        Some([_, ..]) => Err(undecodable(
            "the lz4 frame has linked blocks, and Kafka needs independent ones",
        )),
        _ => Err(undecodable("the records don't begin with an lz4 frame")),
    }
}

fn usual_if(is_usual: bool) -> Framing {
    if is_usual {
        Framing::Usual
    } else {
        Framing::Unusual
    }
}

fn undecodable(cause: impl ToString) -> BatchError {
    BatchError::Compression(cause.to_string())
}

/// Adds to `plain`, which may not grow past `limit`.
fn drain(decoder: impl Read, plain: &mut Vec<u8>, limit: usize) -> Result<(), BatchError> {
    decoder
        .take(((limit - plain.len()) as u64).saturating_add(1))
        .read_to_end(plain)
        .map_err(undecodable)?;
    if plain.len() > limit {
        Err(BatchError::Inflated(limit))
    } else {
        Ok(())
    }
}

/// Takes members for as long as they follow one another, and ignores the rest, as Java does.
fn gzip(stored: &[u8], plain: &mut Vec<u8>, limit: usize) -> Result<Framing, BatchError> {
    let mut decoder = flate2::bufread::GzDecoder::new(stored);
    let mut framing = Framing::Usual;
    loop {
        drain(&mut decoder, plain, limit)?;
        let rest = *decoder.get_ref();
        if rest.is_empty() {
            return Ok(framing);
        } else if !rest.starts_with(GZIP_MAGIC) {
            return Ok(Framing::Unusual);
        }
        decoder.reset(rest);
        framing = Framing::Unusual;
    }
}

/// Takes one whole frame, and ignores the rest, as Kafka does. The decoder alone takes a frame that
/// lacks its end mark, which consumers can't read past.
fn lz4(stored: &[u8], plain: &mut Vec<u8>, limit: usize) -> Result<Framing, BatchError> {
    struct CutShort;

    impl Read for CutShort {
        fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
            Err(io::Error::other("the lz4 frame is cut short"))
        }
    }

    let mut rest = stored;
    let decoder = lz4_flex::frame::FrameDecoder::new(Read::chain(&mut rest, CutShort));
    drain(decoder, plain, limit)?;
    Ok(usual_if(rest.is_empty()))
}

/// Takes a bare block, or streams for as long as they follow one another. As Java does, it ignores
/// a rest that is too short to be a block's length.
fn snappy(stored: &[u8], plain: &mut Vec<u8>, limit: usize) -> Result<Framing, BatchError> {
    if !stored.starts_with(SNAPPY_JAVA_MAGIC) {
        return snappy_block(stored, plain, limit).map(|()| Framing::Usual);
    }
    let cut_short = || undecodable("a snappy block is cut short");
    let mut rest = stored;
    let mut is_usual = true;
    while let Some((length, after)) = rest.split_first_chunk() {
        if let Some(after) = rest.strip_prefix(SNAPPY_JAVA_MAGIC) {
            let (versions, after) = after.split_first_chunk().ok_or_else(cut_short)?;
            is_usual &= rest.len() == stored.len() && versions == SNAPPY_JAVA_VERSIONS;
            rest = after;
            continue;
        }
        let length = u32::from_be_bytes(*length) as usize;
        let (block, after) = after.split_at_checked(length).ok_or_else(cut_short)?;
        let before = plain.len();
        snappy_block(block, plain, limit)?;
        is_usual &= plain.len() > before;
        rest = after;
    }
    Ok(usual_if(is_usual && rest.is_empty()))
}

fn snappy_block(block: &[u8], plain: &mut Vec<u8>, limit: usize) -> Result<(), BatchError> {
    /// Snappy's best case is a three-byte instruction that copies 64 bytes.
    const MAX_RATIO: usize = 22;

    let start = plain.len();
    let claimed = snap::raw::decompress_len(block).map_err(undecodable)?;
    if start + claimed > limit {
        return Err(BatchError::Inflated(limit));
    }
    if claimed > block.len() * MAX_RATIO {
        return Err(undecodable(
            "a snappy block claims more bytes than it can hold",
        ));
    }
    plain.resize(start + claimed, 0);
    snap::raw::Decoder::new()
        .decompress(block, &mut plain[start..])
        .map_err(undecodable)?;
    Ok(())
}
