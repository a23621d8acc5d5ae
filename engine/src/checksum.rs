//! CRC-32C, which guards batches and the engine's own files.

use crc_fast::{CrcAlgorithm, Digest};

pub(crate) fn crc32c(bytes: &[u8]) -> u32 {
    crc32c_append(0, bytes)
}

/// Extends a checksum: the result covers the bytes that had `checksum`, followed by `bytes`.
pub(crate) fn crc32c_append(checksum: u32, bytes: &[u8]) -> u32 {
    // The running state is the checksum before its final inversion.
    let mut digest = Digest::new_with_init_state(CrcAlgorithm::Crc32Iscsi, (!checksum).into());
    digest.update(bytes);
    digest.finalize() as u32
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn checksums_agree_with_the_reference_at_every_length_and_split() {
        let mut rng = fastrand::Rng::with_seed(1);
        let bytes = Vec::from_iter((0..70_000).map(|_| rng.u8(..)));
        for length in (0..1100).chain([4096, 16_383, 65_537]) {
            let start = rng.usize(..64);
            let bytes = &bytes[start..start + length];
            let (head, tail) = bytes.split_at(rng.usize(..=length));
            let expected = ::crc32c::crc32c(bytes);
            assert_eq!(crc32c(bytes), expected, "{length} bytes");
            assert_eq!(
                crc32c_append(crc32c(head), tail),
                expected,
                "{length} bytes"
            );
        }
    }
}
