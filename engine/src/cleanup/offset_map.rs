//! The last offset of each key, in a fixed amount of memory.
//!
//! A key is known by a 128-bit hash. The hash is seeded afresh for each pass, so that a producer
//! can't choose keys that would pass for one another.

use std::hash::{BuildHasher, RandomState};

use crate::Offset;

/// Four words of the key's hash, then one more than the offset's distance from the base. A slot
/// whose last word is 0 is free.
type Slot = [u32; 5];

pub(crate) struct OffsetMap {
    base: Offset,
    slots: Vec<Slot>,
    /// How many more keys may be added. Some slots always stay free, so every search ends.
    room: usize,
    seed: RandomState,
}

impl OffsetMap {
    /// A map for the offsets from `base` to `end`. It takes at most `bytes`, but always has room
    /// for one key.
    pub fn new(base: Offset, end: Offset, bytes: usize) -> OffsetMap {
        let needed = usize::try_from(end - base).unwrap_or(0).saturating_mul(2);
        let slots = needed.min(bytes / size_of::<Slot>()).max(2);
        OffsetMap {
            base,
            slots: vec![[0; 5]; slots],
            room: slots - slots.div_ceil(5),
            seed: RandomState::new(),
        }
    }

    /// Notes a key's offset, which must be later than any before. Returns false if it doesn't fit.
    pub fn insert(&mut self, key: &[u8], offset: Offset) -> bool {
        let Ok(distance) = u32::try_from(offset + 1 - self.base) else {
            return false;
        };
        let (at, [a, b, c, d]) = self.search(key);
        if self.slots[at][4] == 0 {
            let Some(room) = self.room.checked_sub(1) else {
                return false;
            };
            self.room = room;
        }
        self.slots[at] = [a, b, c, d, distance];
        true
    }

    /// Whether the key has a record after `offset`.
    pub fn supersedes(&self, key: &[u8], offset: Offset) -> bool {
        let distance = self.slots[self.search(key).0][4];
        distance > 0 && self.base + i64::from(distance - 1) > offset
    }

    /// The index of the key's slot, or of the free one where it belongs, and the key's hash.
    fn search(&self, key: &[u8]) -> (usize, [u32; 4]) {
        let [first, second] = [0u8, 1].map(|half| self.seed.hash_one((half, key)));
        let hash = [first, first >> 32, second, second >> 32].map(|part| part as u32);
        let mut at = (first % self.slots.len() as u64) as usize;
        while self.slots[at][4] != 0 && self.slots[at][..4] != hash {
            at = (at + 1) % self.slots.len();
        }
        (at, hash)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_table_refuses_new_keys_and_still_takes_known_ones() {
        let mut keys = OffsetMap::new(Offset(50), Offset(i64::MAX), 2000);
        assert_eq!(size_of_val(&keys.slots[..]), 2000);
        let fits = |at: &i64| keys.insert(&at.to_be_bytes(), Offset(*at));
        assert_eq!((50..).take_while(fits).count(), 80);

        let known = 50i64.to_be_bytes();
        assert!(!keys.supersedes(&known, Offset(50)));
        assert!(keys.insert(&known, Offset(900)));
        assert!(keys.supersedes(&known, Offset(899)));
        assert!(!keys.supersedes(b"unknown", Offset(0)));
        assert!(!keys.insert(&known, Offset(50 + i64::from(u32::MAX))));
    }
}
