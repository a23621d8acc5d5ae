//! Consumers aren't sent the empty batches that compaction stores.

use super::{EAGER, OFTEN, consume, contents, keyed};
use crate::broker::{Broker, wait_until};
use crate::driver::{Driver, FETCH, batches};

#[test]
fn every_reply_has_the_next_records_and_no_empty_batch() {
    let broker = Broker::start(&OFTEN);
    let mut driver = Driver::connect(&broker.address());
    let topic = driver.create(1, &[&EAGER[..], &[("segment.bytes", "600000")]].concat());
    let (value, mut expected) = ("v".repeat(90_000), Vec::new());
    for number in 0..10 {
        let kept = format!("{number}={value}");
        let offset = driver.produce(&topic, 0, &keyed(&[&kept])).unwrap();
        expected.push(format!("{offset}:{kept}"));
        // A live producer's batches are each left as an empty one.
        let producer = driver.new_producer_id();
        for sequence in 0..3 {
            let batch = keyed(&["hot=old"]).sequenced(producer, 0, sequence);
            driver.produce(&topic, 0, &batch).unwrap();
        }
    }
    assert_eq!(driver.produce(&topic, 0, &keyed(&["hot=new"])), Ok(40));
    expected.push("40:hot=new".into());
    wait_until("compaction", || {
        contents(&driver.read_all(&topic, 0)) == expected
    });

    for offset in 0..=40 {
        let reply = batches(&driver.fetch_one(FETCH, &topic.fetch(&[(0, offset)])));
        assert!(reply.iter().all(|it| it.count > 0), "offset {offset}");
        let (given, due) = (contents(&reply), &expected[(offset as usize).div_ceil(4)..]);
        assert!(
            !given.is_empty() && due.starts_with(&given),
            "offset {offset}"
        );
    }
    assert!(consume(&driver.address, &topic) == expected);
}
