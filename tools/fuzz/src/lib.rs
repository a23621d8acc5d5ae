//! What the fuzz targets share. Each file of `bin/` is a target, and opens with what it checks.

pub mod checksums;
#[path = "../../../engine/tests/engine/fixture.rs"]
pub mod fixture;
pub mod folder;
pub mod reader;
pub mod workload;

/// Writes a target's first inputs into the folder that `PENSTOCK_FUZZ_SEEDS` names, if it is set.
/// libFuzzer reads its corpus after a target's `init`, so they count for the same run.
pub fn sow(seeds: impl IntoIterator<Item = Vec<u8>>) {
    let Some(folder) = std::env::var_os("PENSTOCK_FUZZ_SEEDS") else {
        return;
    };
    for (number, seed) in seeds.into_iter().enumerate() {
        let path = std::path::Path::new(&folder).join(format!("seed-{number}"));
        std::fs::write(&path, seed).unwrap_or_else(|cause| panic!("{}: {cause}", path.display()));
    }
}

/// Takes `N` bytes off an input.
pub fn take<const N: usize>(input: &mut &[u8]) -> Option<[u8; N]> {
    let (taken, rest) = input.split_first_chunk()?;
    *input = rest;
    Some(*taken)
}

/// The bytes with each `mark` replaced.
pub fn fill_in(bytes: &[u8], mark: u8, with: &[u8]) -> Vec<u8> {
    let parts: Vec<&[u8]> = bytes.split(|byte| *byte == mark).collect();
    parts.join(with)
}
