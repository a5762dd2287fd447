//! From a key to its Redis Cluster slot and its partition.

use crc::{CRC_16_XMODEM, Crc, Table};

use super::database::Database;
use super::id::PartitionId;

/// The number of Redis Cluster slots.
pub const SLOTS: u16 = 16_384;

/// The number of partitions in a real cluster. The simulator may use fewer.
pub const PARTITIONS: u16 = 1_024;

static CRC: Crc<u16, Table<16>> = Crc::<u16, Table<16>>::new(&CRC_16_XMODEM);

/// The Redis Cluster slot of `key`. Only a `{tag}` counts, when the key has one. It is the same
/// in every database.
pub fn slot_of(key: &[u8]) -> u16 {
    let (_, key) = Database::split(key);
    CRC.checksum(tag(key).unwrap_or(key)) % SLOTS
}

/// The partition that holds `key`, when there are `partitions` of them.
pub fn partition_of(key: &[u8], partitions: u16) -> PartitionId {
    let share = u32::from(slot_of(key)) * u32::from(partitions) / u32::from(SLOTS);
    PartitionId(share as u16)
}

fn tag(key: &[u8]) -> Option<&[u8]> {
    let rest = &key[memchr::memchr(b'{', key)? + 1..];
    let tag = &rest[..memchr::memchr(b'}', rest)?];
    (!tag.is_empty()).then_some(tag)
}

/// The part of `key` before its first colon, which names its cache.
pub fn cache_of(key: &[u8]) -> Option<&[u8]> {
    key.iter().position(|&byte| byte == b':').map(|colon| &key[..colon])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slots_are_those_of_redis_cluster() {
        assert_eq!(slot_of(b"123456789"), 0x31c3);
        assert_eq!(slot_of(b"foo"), 12182);
        assert_eq!(partition_of(b"foo", PARTITIONS), PartitionId(12182 / 16));
    }

    #[test]
    fn only_the_first_tag_counts_and_only_when_it_is_not_empty() {
        assert_eq!(slot_of(b"a:{foo}:{bar}"), slot_of(b"foo"));
        assert_eq!(slot_of(b"a{{foo}}"), slot_of(b"{foo"));
        assert_eq!(tag(b"a{}{foo}"), None);
    }
}
