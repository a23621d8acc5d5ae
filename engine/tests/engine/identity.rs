//! Whose a folder is when its checkpoint is gone.

use penstock_engine::{Contents, Error, FlushPolicy, Offset};
use uuid::Uuid;

use crate::fixture::*;

const IDENTITY: &str = "/events-0/identity";

fn written() -> Fixture {
    let fixture = Fixture::new(1);
    let log = fixture.open(&roomy(FlushPolicy::ALWAYS));
    fixture.fill(&log, 3, 200);
    fixture.close(log);
    fixture.cut_power()
}

fn contents(fixture: &Fixture) -> Contents {
    fixture.wait(fixture.store.inspect(NAME)).unwrap()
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
        let fixture = written();
        fixture.edit(lost, |bytes| bytes[10] ^= 1);
        fixture.drive.delete(CHECKPOINT_COPY);
        assert_eq!(contents(&fixture), ours(may_lack_records));
        let config = roomy(FlushPolicy::ALWAYS);
        let opened = fixture.wait(fixture.store.open(NAME, Uuid::max(), EPOCH, config.clone()));
        assert!(matches!(
            opened,
            Err(Error::OtherTopic {
                topic_id: TOPIC,
                ..
            })
        ));

        // Opening the log writes the lost file again.
        let log = fixture.open(&config);
        assert_eq!(log.ends().log_end_offset, Offset(3));
        fixture.close(log);
        if lost == IDENTITY {
            fixture.lose_checkpoint();
        } else {
            fixture.drive.delete(IDENTITY);
        }
        assert_eq!(contents(&fixture), ours(!may_lack_records));
    }
}

#[test]
fn segments_alone_are_unidentified_and_an_identity_alone_is_no_log() {
    let fixture = written();
    fixture.lose_checkpoint();
    fixture.drive.delete(IDENTITY);
    assert_eq!(
        contents(&fixture),
        Contents::Unidentified { is_empty: false }
    );

    let fixture = written();
    fixture.lose_checkpoint();
    fixture.drive.delete(segment(0));
    assert_eq!(contents(&fixture), Contents::Nothing);
}

#[test]
fn an_identity_has_the_bytes_of_version_1() {
    let fixture = written();
    let ids = &fixture.drive.contents(CHECKPOINT).unwrap()[8..42];
    let mut expected = [b"PSID\0\0\0\x01", ids, b"\0"].concat();
    expected.extend(crc32c::crc32c(&expected).to_be_bytes());
    assert_eq!(fixture.drive.contents(IDENTITY).unwrap(), expected);
}
