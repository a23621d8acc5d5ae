//! What is wrong with a data folder's disk, for which Kafka's protocol has no field.

use std::fmt;

/// Why a disk can't serve.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DiskFault {
    /// It has no free space beyond what the broker keeps in reserve.
    Full = 1,
    /// It answers a write or a read with an error.
    Failed = 2,
    /// It doesn't answer.
    Hung = 3,
}

impl DiskFault {
    /// If a DescribeLogDirs request has this tagged field, each folder of the reply that has a
    /// fault has it too, with one byte. Other clients never see it.
    pub const TAG: i32 = 0x5053;

    /// The byte that stands for the fault in the tagged field. It is never 0.
    pub fn to_byte(self) -> u8 {
        self as u8
    }

    /// `None` for a byte that stands for no fault.
    pub fn from_byte(byte: u8) -> Option<DiskFault> {
        let all = [DiskFault::Full, DiskFault::Failed, DiskFault::Hung];
        all.into_iter().find(|fault| fault.to_byte() == byte)
    }
}

/// Completes a sentence about the disk.
impl fmt::Display for DiskFault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            DiskFault::Full => "is full",
            DiskFault::Failed => "has failed",
            DiskFault::Hung => "is hung",
        })
    }
}
