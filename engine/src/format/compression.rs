//! The four codecs, with a bound on what they may produce.

use std::io::{self, Read, Write};

use super::BatchError;
use super::header::COMPRESSION_MASK;

/// Java's snappy library writes this, two version numbers, and then length-prefixed blocks.
/// librdkafka writes one bare block.
const SNAPPY_JAVA_MAGIC: &[u8] = b"\x82SNAPPY\0";
const SNAPPY_JAVA_HEADER_BYTES: usize = 16;

/// A buffer that grew past this is given back before the next batch.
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
            Compression::Zstd => zstd::stream::copy_encode(plain, out, level.unwrap_or(0))?,
        }
        Ok(())
    }
}

/// Room to decompress one batch at a time. Keep one per thread.
pub struct Scratch {
    plain: Vec<u8>,
    limit: usize,
    zstd: Option<zstd::zstd_safe::DCtx<'static>>,
}

impl Default for Scratch {
    /// Room for any batch that the format can describe. Use it only on trusted data.
    fn default() -> Scratch {
        Scratch::with_limit(i32::MAX as usize)
    }
}

impl Scratch {
    /// Room that refuses records which decompress to more than `limit` bytes.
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
    ) -> Result<&'a [u8], BatchError> {
        if self.plain.capacity() > KEPT_BYTES {
            *self = Scratch::with_limit(self.limit);
        }
        let Scratch { plain, limit, zstd } = self;
        plain.clear();
        match compression {
            Compression::None => return Ok(stored),
            Compression::Gzip => drain(flate2::bufread::MultiGzDecoder::new(stored), plain, *limit),
            Compression::Snappy => snappy(stored, plain, *limit),
            Compression::Lz4 => lz4(stored, plain, *limit),
            Compression::Zstd => {
                let context = zstd.get_or_insert_with(Default::default);
                let decoder = zstd::stream::Decoder::with_context(stored, context);
                // A failure leaves the context in the middle of a frame.
                drain(decoder, plain, *limit).inspect_err(|_| *zstd = None)
            }
        }?;
        Ok(plain)
    }
}

fn undecodable(cause: impl ToString) -> BatchError {
    BatchError::Compression(cause.to_string())
}

fn drain(decoder: impl Read, plain: &mut Vec<u8>, limit: usize) -> Result<(), BatchError> {
    decoder
        .take((limit as u64).saturating_add(1))
        .read_to_end(plain)
        .map_err(undecodable)?;
    if plain.len() > limit {
        Err(BatchError::Inflated(limit))
    } else {
        Ok(())
    }
}

/// Takes exactly one whole frame. The decoder alone takes one that lacks its end mark and ignores
/// what follows one, and consumers can't read past either.
fn lz4(stored: &[u8], plain: &mut Vec<u8>, limit: usize) -> Result<(), BatchError> {
    struct CutShort;

    impl Read for CutShort {
        fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
            Err(io::Error::other("the lz4 frame is cut short"))
        }
    }

    let mut rest = stored;
    let decoder = lz4_flex::frame::FrameDecoder::new(Read::chain(&mut rest, CutShort));
    drain(decoder, plain, limit)?;
    if rest.is_empty() {
        Ok(())
    } else {
        Err(undecodable("bytes remain after the lz4 frame"))
    }
}

fn snappy(stored: &[u8], plain: &mut Vec<u8>, limit: usize) -> Result<(), BatchError> {
    if !stored.starts_with(SNAPPY_JAVA_MAGIC) {
        return snappy_block(stored, plain, limit);
    }
    let cut_short = || undecodable("a snappy block is cut short");
    let mut rest = stored
        .get(SNAPPY_JAVA_HEADER_BYTES..)
        .ok_or_else(cut_short)?;
    while !rest.is_empty() {
        let (length, after) = rest.split_first_chunk().ok_or_else(cut_short)?;
        let length = u32::from_be_bytes(*length) as usize;
        let (block, after) = after.split_at_checked(length).ok_or_else(cut_short)?;
        snappy_block(block, plain, limit)?;
        rest = after;
    }
    Ok(())
}

fn snappy_block(block: &[u8], plain: &mut Vec<u8>, limit: usize) -> Result<(), BatchError> {
    /// Snappy's best case is a three-byte instruction that copies 64 bytes.
    const MAX_RATIO: usize = 22;

    let (start, claimed) = (
        plain.len(),
        snap::raw::decompress_len(block).map_err(undecodable)?,
    );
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
