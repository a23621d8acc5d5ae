//! OffsetDelete.

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::offset_delete_response::{
    OffsetDeleteResponsePartition, OffsetDeleteResponseTopic,
};
use kafka_protocol::messages::{OffsetDeleteRequest, OffsetDeleteResponse, TopicName};

use super::commit::find;
use crate::group::classic::state::State;
use crate::group::groups::{Groups, Membership};
use crate::group::message::{Response, text};
use crate::group::record::Key;
use crate::group::step::Step;

impl Groups {
    pub fn delete_offsets(
        &mut self,
        request: &OffsetDeleteRequest,
        step: &mut Step,
    ) -> Result<Response, Code> {
        let group = self.0.get_mut(step.group_id).ok_or(Code::GroupIdNotFound)?;
        if let Membership::Classic(classic) = &group.membership
            && classic.state != State::Empty
            && !classic.has_consumer_type()
        {
            return Err(Code::NonEmptyGroup);
        }
        let mut response = OffsetDeleteResponse::default();
        for topic in &request.topics {
            let name = topic.name.as_str();
            let mut answer = OffsetDeleteResponseTopic::default().with_name(TopicName(text(name)));
            for index in topic.partitions.iter().map(|one| one.partition_index) {
                let mut outcome = OffsetDeleteResponsePartition::default();
                if find(step.output.image, name, index).is_none() {
                    outcome.error_code = Code::UnknownTopicOrPartition.code();
                } else if group.membership.subscribes_to(name) {
                    outcome.error_code = Code::GroupSubscribedToTopic.code();
                } else if group.offsets.remove(name, index) {
                    step.write(Key::Offset(name, index), None);
                }
                answer.partitions.push(outcome.with_partition_index(index));
            }
            response.topics.push(answer);
        }
        Ok(Response::DeleteOffsets(response))
    }
}
