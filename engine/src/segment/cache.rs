//! Keeps descriptors and indexes bounded, however many segments a store has.

use std::rc::Rc;

use lru::LruCache;
use rustc_hash::FxBuildHasher;

use super::Index;
use crate::Offset;

/// Identifies a segment in the caches.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct CacheKey {
    /// A number that is new each time a log is opened.
    pub serial: u64,
    /// The segment's base offset.
    pub base: Offset,
}

/// The most recently used files and indexes of a store. Evicting one closes or frees it as soon
/// as its last user has finished.
pub(crate) struct Caches<F> {
    files: LruCache<CacheKey, F, FxBuildHasher>,
    max_files: usize,
    indexes: LruCache<CacheKey, Rc<Index>, FxBuildHasher>,
    index_bytes: usize,
    max_index_bytes: usize,
}

impl<F: Clone> Caches<F> {
    pub fn new(max_files: usize, max_index_bytes: usize) -> Caches<F> {
        Caches {
            files: LruCache::unbounded_with_hasher(FxBuildHasher),
            max_files,
            indexes: LruCache::unbounded_with_hasher(FxBuildHasher),
            index_bytes: 0,
            max_index_bytes,
        }
    }

    pub fn file(&mut self, key: CacheKey) -> Option<F> {
        self.files.get(&key).cloned()
    }

    /// Returns the file that this one displaces.
    #[must_use = "the file must be dropped after the caches' borrow has ended"]
    pub fn keep_file(&mut self, key: CacheKey, file: F) -> Option<F> {
        let replaced = self.files.put(key, file);
        if self.files.len() > self.max_files {
            return self.files.pop_lru().map(|(_, oldest)| oldest);
        }
        replaced
    }

    pub fn index(&mut self, key: CacheKey) -> Option<Rc<Index>> {
        self.indexes.get(&key).cloned()
    }

    pub fn keep_index(&mut self, key: CacheKey, index: Rc<Index>) {
        self.index_bytes += index.memory_bytes();
        self.index_bytes -= self
            .indexes
            .put(key, index)
            .map_or(0, |old| old.memory_bytes());
        while self.index_bytes > self.max_index_bytes
            && let Some((_, oldest)) = self.indexes.pop_lru()
        {
            self.index_bytes -= oldest.memory_bytes();
        }
    }

    /// Removes a segment's index and file, and returns the file.
    #[must_use = "the file must be dropped after the caches' borrow has ended"]
    pub fn forget(&mut self, key: CacheKey) -> Option<F> {
        self.index_bytes -= self
            .indexes
            .pop(&key)
            .map_or(0, |index| index.memory_bytes());
        self.files.pop(&key)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key(base: i64) -> CacheKey {
        CacheKey {
            serial: 0,
            base: Offset(base),
        }
    }

    #[test]
    fn indexes_beyond_the_budget_go_least_recently_used_first() {
        let index = Rc::new(Index::new(Offset(0), 1));
        let mut caches = Caches::<()>::new(1, 2 * index.memory_bytes());
        caches.keep_index(key(0), index.clone());
        caches.keep_index(key(1), index.clone());
        caches.index(key(0));
        caches.keep_index(key(2), index);
        let kept = [0, 1, 2].map(|base| caches.index(key(base)).is_some());
        assert_eq!(kept, [true, false, true]);
    }
}
