//! The coordinator's log is compacted, and what is left of it loads to the same state.

use super::fixture::Fixture;
use crate::broker::{Broker, wait_until};
use crate::driver::Topic;

#[test]
fn offsets_survive_compaction_and_a_deleted_group_stays_deleted() {
    let settings = [
        "offsets.topic.num.partitions=1",
        "offsets.topic.segment.bytes=1024",
        "log.cleaner.backoff.ms=5",
        "log.cleaner.delete.retention.ms=0",
    ];
    let mut fixture = Fixture::on_penstock(2, &settings);
    assert_eq!(fixture.commit(0, 7), 0);
    assert_eq!(fixture.delete_group(), 0);
    let deleted = fixture.next_group();
    assert_eq!(fixture.commit(1, 5), 0);
    for round in 0..3 {
        for offset in 0..40 {
            assert_eq!(fixture.commit(0, round * 100 + offset), 0);
        }
        fixture.restart(&[], Broker::kill);
        assert_eq!(fixture.committed(), [(0, round * 100 + 39), (1, 5)]);
    }
    wait_until("old commits to go", || {
        let batches = fixture
            .driver
            .read_all(&Topic::named("__consumer_offsets"), 0);
        batches.iter().map(|batch| batch.count).sum::<i32>() < 30
    });
    fixture.restart(&[], Broker::kill);
    assert_eq!(fixture.committed(), [(0, 239), (1, 5)]);
    fixture.group = deleted;
    assert_eq!(fixture.committed(), []);
}
