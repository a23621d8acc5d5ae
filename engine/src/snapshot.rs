//! What a log that begins in the middle of its leader's needs to know of the batches before it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::Offset;
use crate::producers::Producers;
use crate::side_file::SideFile;

/// The producers' state at some offset. It is sent from one replica to another, and never stored.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct ProducerSnapshot {
    pub producers: Producers,
    /// The first offset of each undecided transaction, by producer. Without these the new log would
    /// have a later last stable offset than its peers.
    pub open_transactions: BTreeMap<i64, Offset>,
}

impl SideFile for ProducerSnapshot {
    const KIND: [u8; 4] = *b"PSPR";
    const VERSION: u32 = 2;

    fn is_sound(&self) -> bool {
        self.producers.is_sound()
    }
}
