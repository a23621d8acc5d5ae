//! A callback may call the partition that runs it.

use std::cell::RefCell;
use std::rc::Rc;

use futures_channel::oneshot;
use penstock_node::partition::Acknowledge;

use super::ONE;
use super::stages::{ALL, batch, play};

#[test]
fn a_callback_may_append_and_the_outcome_follows_those_already_decided() {
    play(
        |_| {},
        async |cluster| {
            let partition = cluster.replica(0, ONE).unwrap();
            let calls = Rc::new(RefCell::new(Vec::new()));
            let note = |name: &'static str| -> Acknowledge {
                let calls = calls.clone();
                Box::new(move |result| calls.borrow_mut().push((name, result.is_ok())))
            };
            let note_original = note("original");
            let note_refused = note("out of order");
            let out_of_order = batch(cluster, 9);
            let same_partition = partition.clone();
            let (done, finished) = oneshot::channel();
            let reenter: Acknowledge = Box::new(move |result| {
                let end = result.as_ref().unwrap().place.next_offset;
                assert!(same_partition.high_watermark() >= end);
                same_partition.append(out_of_order, ALL, note_refused);
                note_original(result);
                done.send(()).unwrap();
            });

            // A retry waits beside its original, so one step decides both.
            partition.append(batch(cluster, 1), ALL, reenter);
            partition.append(batch(cluster, 1), ALL, note("retry"));
            finished.await.unwrap();
            assert_eq!(
                calls.take(),
                [("original", true), ("retry", true), ("out of order", false)]
            );
        },
    );
}
