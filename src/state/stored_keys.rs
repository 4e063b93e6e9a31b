//! Which keys the store may have, of those that are not cached. A key that it certainly lacks needs no read.
//!
//! It is a Bloom filter of the store's index of keys and of every key that has left the cache since that was first read.

use fastbloom::BloomFilter;

use super::Range;

/// With so many bits for each key, about one in fifty of the new keys is read all the same.
const BITS_A_KEY: usize = 8;
const HASHES: u32 = 4;

#[derive(Debug)]
pub(super) struct StoredKeys {
    filter: BloomFilter<foldhash::fast::FixedState>,
    /// How many more keys it takes.
    room: usize,
    /// The part of the index that is still to be read.
    unread: Option<Range>,
}

impl StoredKeys {
    /// `None` if it would be too small to be of use.
    pub fn new(bytes: usize) -> Option<Self> {
        let filter = || BloomFilter::with_num_bits(bytes * 8).hasher(<_>::default()).hashes(HASHES);
        (bytes >= 8).then(|| Self { filter: filter(), room: bytes * 8 / BITS_A_KEY, unread: Some(Range::all()) })
    }

    pub fn lacks(&self, key: &str) -> bool {
        self.unread.is_none() && !self.filter.contains(key)
    }

    pub fn unread(&self) -> Option<&Range> {
        self.unread.as_ref()
    }

    /// Takes in the first keys of what is unread, of which `limit` were asked for. `None` if the store has too many.
    pub fn read(mut self, keys: &[String], limit: usize) -> Option<Self> {
        keys.iter().for_each(|key| self.add(key));
        self.unread = self.unread.zip(keys.last().filter(|_| keys.len() >= limit)).map(|(rest, last)| rest.after(last));
        (self.room > self.filter.num_bits() / BITS_A_KEY / 4).then_some(self)
    }

    /// Notes a key that has left the cache. Once the filter is full it begins again, to be rid of those that are gone.
    pub fn evicted(&mut self, key: &str) {
        self.add(key);
        if self.room == 0 {
            self.filter.clear();
            (self.room, self.unread) = (self.filter.num_bits() / BITS_A_KEY, Some(Range::all()));
        }
    }

    fn add(&mut self, key: &str) {
        let is_known = self.filter.insert(key);
        self.room = self.room.saturating_sub(usize::from(!is_known));
    }
}
