//! Whose a folder is when its checkpoint is gone.

use penstock_engine::{Contents, Error, FlushPolicy, Offset};
use uuid::Uuid;

use crate::rig::*;

const IDENTITY: &str = "/events-0/identity";

fn written() -> Rig {
    let rig = Rig::new(1);
    let log = rig.open(&roomy(FlushPolicy::ALWAYS));
    rig.fill(&log, 3, 200);
    rig.close(log);
    rig.cut_power()
}

fn contents(rig: &Rig) -> Contents {
    rig.wait(rig.store.inspect(NAME)).unwrap()
}

fn ours(may_lack_records: bool) -> Contents {
    Contents::Log {
        topic_id: TOPIC,
        may_lack_records,
    }
}

#[test]
fn either_side_file_names_the_topic() {
    for (lost, may_lack_records) in [(CHECKPOINT, true), (IDENTITY, false)] {
        let rig = written();
        rig.edit(lost, |bytes| bytes[10] ^= 1);
        rig.drive.delete(CHECKPOINT_COPY);
        assert_eq!(contents(&rig), ours(may_lack_records));
        let config = roomy(FlushPolicy::ALWAYS);
        let opened = rig.wait(rig.store.open(NAME, Uuid::max(), EPOCH, config.clone()));
        assert!(matches!(
            opened,
            Err(Error::OtherTopic {
                topic_id: TOPIC,
                ..
            })
        ));

        // Opening the log writes the lost file again.
        let log = rig.open(&config);
        assert_eq!(log.ends().log_end_offset, Offset(3));
        rig.close(log);
        if lost == IDENTITY {
            rig.lose_checkpoint();
        } else {
            rig.drive.delete(IDENTITY);
        }
        assert_eq!(contents(&rig), ours(!may_lack_records));
    }
}

#[test]
fn segments_alone_are_unidentified_and_an_identity_alone_is_no_log() {
    let rig = written();
    rig.lose_checkpoint();
    rig.drive.delete(IDENTITY);
    assert_eq!(contents(&rig), Contents::Unidentified { is_empty: false });

    let rig = written();
    rig.lose_checkpoint();
    rig.drive.delete(segment(0));
    assert_eq!(contents(&rig), Contents::Nothing);
}

#[test]
fn an_identity_has_the_bytes_of_version_1() {
    let rig = written();
    let ids = &rig.drive.contents(CHECKPOINT).unwrap()[8..42];
    let mut expected = [b"PSID\0\0\0\x01", ids, b"\0"].concat();
    expected.extend(crc32c::crc32c(&expected).to_be_bytes());
    assert_eq!(rig.drive.contents(IDENTITY).unwrap(), expected);
}
