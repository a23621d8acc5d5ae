//! Which member of a group owns which partitions, and whether the group has settled.

use std::time::Instant;

use crate::error::Error;

pub(super) struct Ownership {
    /// By the member's number.
    shares: Vec<Share>,
    /// By partition.
    is_owned: Vec<bool>,
    settled_at: Option<Instant>,
}

#[derive(Clone, Default)]
struct Share {
    partitions: Vec<i32>,
    epoch: i32,
}

impl Ownership {
    pub(super) fn new(members: usize, partitions: usize) -> Ownership {
        Ownership {
            shares: vec![Share::default(); members],
            is_owned: vec![false; partitions],
            settled_at: None,
        }
    }

    /// Notes what a member owns from now on. Fails if another member still owns any of it.
    pub(super) fn set(&mut self, member: usize, owned: &[i32], epoch: i32) -> Result<(), Error> {
        let share = &mut self.shares[member];
        share.epoch = epoch;
        if share.partitions == owned {
            return Ok(());
        }
        for index in share.partitions.drain(..) {
            self.is_owned[index as usize] = false;
        }
        for &index in owned {
            let fault = match self.is_owned.get_mut(index as usize) {
                None => "does not exist",
                Some(true) => "another member owns",
                Some(is_owned) => {
                    *is_owned = true;
                    share.partitions.push(index);
                    continue;
                }
            };
            let cause = format!("a member was assigned partition {index}, which {fault}");
            return Err(Error::Broker(cause));
        }
        let least = self.is_owned.len() / self.shares.len();
        let is_even = |share: &Share| (least..=least + 1).contains(&share.partitions.len());
        let is_settled = !self.is_owned.contains(&false) && self.shares.iter().all(is_even);
        self.settled_at = is_settled.then(Instant::now);
        Ok(())
    }

    /// Since when every partition has had an owner, and the shares have been even.
    pub(super) fn settled_at(&self) -> Option<Instant> {
        self.settled_at
    }

    /// Whether it has settled with every member at one epoch, so that no commit will be stale.
    pub(super) fn is_stable(&self) -> bool {
        let epoch = self.shares[0].epoch;
        self.settled_at.is_some() && self.shares.iter().all(|share| share.epoch == epoch)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_group_settles_when_its_shares_are_whole_and_even_and_is_stable_at_one_epoch() {
        let mut group = Ownership::new(2, 5);
        group.set(0, &[0, 1, 2, 3, 4], 1).unwrap();
        assert_eq!(group.settled_at(), None);
        group.set(0, &[0, 1], 1).unwrap();
        group.set(1, &[3, 4], 2).unwrap();
        assert_eq!(group.settled_at(), None);
        group.set(1, &[2, 3, 4], 2).unwrap();
        let settled_at = group.settled_at();
        assert!(settled_at.is_some() && !group.is_stable());
        group.set(0, &[0, 1], 2).unwrap();
        assert!(group.settled_at() == settled_at && group.is_stable());
        group.set(0, &[], 2).unwrap();
        assert!(!group.is_stable());
    }

    #[test]
    fn a_partition_that_is_owned_or_unknown_cannot_be_taken() {
        let mut group = Ownership::new(2, 2);
        group.set(0, &[0], 1).unwrap();
        for (index, fault) in [
            (0, "another member owns"),
            (2, "not exist"),
            (-1, "not exist"),
        ] {
            let error = group.set(1, &[index], 1).unwrap_err();
            assert!(error.to_string().ends_with(fault), "{error}");
        }
    }
}
