//! What the replicas take up on each broker's disks, and which of them are on the move.

use std::collections::BTreeMap;

use kafka_protocol::messages::{
    BrokerId, DescribeLogDirsRequest, DescribeLogDirsResponse, ListPartitionReassignmentsRequest,
};
use penstock_client::{PartitionId, RequestError, Route, Router, check};
use penstock_protocol::{DiskFault, Unreadable};

type Result<T> = std::result::Result<T, RequestError>;

/// One broker's data folders, taken together.
#[derive(Default)]
pub struct Disk {
    pub sizes: BTreeMap<PartitionId, u64>,
    /// In the fullest folder.
    pub free_bytes: Option<u64>,
    pub faults: BTreeMap<String, DiskFault>,
    /// The replicas that have offsets which they can't read.
    pub unreadable: BTreeMap<PartitionId, Unreadable>,
}

impl Disk {
    fn read(response: DescribeLogDirsResponse) -> Result<Disk> {
        check(response.error_code, None)?;
        let mut disk = Disk::default();
        for folder in response.results {
            let named = folder.unknown_tagged_fields.get(&DiskFault::TAG);
            let named = named.and_then(|field| DiskFault::from_byte(*field.first()?));
            if let Some(fault) = named.or((folder.error_code != 0).then_some(DiskFault::Failed)) {
                disk.faults.insert(folder.log_dir.to_string(), fault);
            }
            if folder.error_code != 0 {
                continue;
            }
            let free = u64::try_from(folder.usable_bytes).ok();
            disk.free_bytes = disk.free_bytes.into_iter().chain(free).min();
            for topic in folder.topics {
                for found in topic.partitions.iter().filter(|found| !found.is_future_key) {
                    let id = PartitionId::new(&topic.name, found.partition_index);
                    let field = found.unknown_tagged_fields.get(&Unreadable::TAG);
                    if let Some(unreadable) = field.and_then(|it| Unreadable::from_field(it)) {
                        disk.unreadable.insert(id.clone(), unreadable);
                    }
                    disk.sizes.insert(id, found.partition_size.max(0) as u64);
                }
            }
        }
        Ok(disk)
    }
}

/// A reassignment that is under way.
pub struct Moving {
    /// The old replicas and the new.
    pub replicas: Vec<i32>,
    pub adding: Vec<i32>,
    pub removing: Vec<i32>,
}

impl Moving {
    pub fn source(&self) -> Vec<i32> {
        self.without(&self.adding)
    }

    pub fn target(&self) -> Vec<i32> {
        self.without(&self.removing)
    }

    fn without(&self, some: &[i32]) -> Vec<i32> {
        let rest = self.replicas.iter().filter(|id| !some.contains(id));
        rest.copied().collect()
    }
}

/// Asks every live broker, once.
pub fn disks(router: &mut Router) -> BTreeMap<i32, Result<Disk>> {
    let everything = DescribeLogDirsRequest::default()
        .with_topics(None)
        .with_unknown_tagged_field(DiskFault::TAG, Default::default());
    let answers = router.send_to_all(&everything).into_iter();
    (answers.map(|(id, answer)| (id, answer.and_then(Disk::read)))).collect()
}

/// Asks any broker, once.
pub fn moving(router: &mut Router) -> Result<BTreeMap<PartitionId, Moving>> {
    let request = ListPartitionReassignmentsRequest::default()
        .with_topics(None)
        .with_timeout_ms(router.broker_timeout().as_millis() as i32);
    let response = router.send(Route::Any, &request)?;
    check(response.error_code, response.error_message.as_ref())?;
    let ids = |brokers: &[BrokerId]| brokers.iter().map(|id| id.0).collect();
    let mut all = BTreeMap::new();
    for topic in response.topics {
        for found in topic.partitions {
            let moving = Moving {
                replicas: ids(&found.replicas),
                adding: ids(&found.adding_replicas),
                removing: ids(&found.removing_replicas),
            };
            all.insert(PartitionId::new(&topic.name, found.partition_index), moving);
        }
    }
    Ok(all)
}
