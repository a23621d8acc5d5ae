//! DescribeClientQuotas and AlterClientQuotas.

use std::collections::HashSet;

use kafka_protocol::messages::describe_client_quotas_request::ComponentData;
use kafka_protocol::messages::{
    AlterClientQuotasRequest, AlterClientQuotasResponse, DescribeClientQuotasRequest,
    DescribeClientQuotasResponse, alter_client_quotas_request as asked,
    alter_client_quotas_response as altered, describe_client_quotas_response as described,
};
use penstock_metadata::acl::Operation;
use penstock_metadata::{AccessChange, Entity, EntityName, Traffic};

use super::changes::{Planned, check_name, commit, invalid};
use crate::api::caller::Caller;
use crate::api::codec::{error_fields, text};
use crate::api::duplicates::repeated;
use crate::env::Env;
use crate::failure::Failure;

const USER: &str = "user";
const CLIENT: &str = "client-id";
/// Kafka has quotas for these too. There are none to list here, and none can be set.
const ADDRESS: &str = "ip";
const KEYS: [(&str, Traffic); 2] = [
    ("producer_byte_rate", Traffic::Produce),
    ("consumer_byte_rate", Traffic::Fetch),
];

const EXACT: i8 = 0;
const DEFAULT: i8 = 1;
const ANY: i8 = 2;

pub(in crate::api) async fn describe<E: Env>(
    caller: &Caller<'_, E>,
    request: DescribeClientQuotasRequest,
) -> DescribeClientQuotasResponse {
    let ready = caller.catch_up_for(Operation::DescribeConfigs).await;
    let ready = ready.and_then(|image| check_filter(&request.components).map(|()| image));
    let (code, message) = error_fields(&ready);
    let entries = ready.ok().map(|image| {
        let quotas = image.access.quotas.iter();
        let quotas = Vec::from_iter(quotas.filter(|((entity, _), _)| matches(&request, entity)));
        Vec::from_iter(quotas.chunk_by(|a, b| a.0.0 == b.0.0).map(|own| {
            let values = own.iter().map(|((_, traffic), rate)| {
                let key = KEYS[*traffic as usize].0;
                described::ValueData::default()
                    .with_key(key.into())
                    .with_value(**rate as f64)
            });
            let entity = parts(&own[0].0.0).map(|(kind, entity_name)| {
                let part = described::EntityData::default().with_entity_type(kind.into());
                part.with_entity_name(name(entity_name).map(text))
            });
            described::EntryData::default()
                .with_entity(entity.collect())
                .with_values(values.collect())
        }))
    });
    DescribeClientQuotasResponse::default()
        .with_error_code(code)
        .with_error_message(message)
        .with_entries(entries)
}

pub(in crate::api) async fn alter<E: Env>(
    caller: &Caller<'_, E>,
    mut request: AlterClientQuotasRequest,
) -> AlterClientQuotasResponse {
    let ready = caller.catch_up_for(Operation::AlterConfigs).await;
    let twice = repeated(
        request
            .entries
            .iter()
            .filter_map(|it| entity(&it.entity).ok()),
    );
    let mut seen = HashSet::new();
    (request.entries).retain(|it| entity(&it.entity).map_or(true, |it| seen.insert(it)));
    let planned = request.entries.iter().map(|entry| {
        ready.as_ref().map_err(Failure::clone)?;
        match entity(&entry.entity)? {
            entity if twice.contains(&entity) => {
                Err(invalid("The entity is given more than once."))
            }
            entity => plan(&entity, &entry.ops),
        }
    });
    let outcomes = match request.validate_only {
        true => planned.collect(),
        false => commit(caller, planned.collect()).await,
    };
    let entries = request
        .entries
        .into_iter()
        .zip(outcomes)
        .map(|(entry, outcome)| {
            let entity = entry.entity.into_iter().map(|part| {
                (altered::EntityData::default().with_entity_type(part.entity_type))
                    .with_entity_name(part.entity_name)
            });
            let (code, message) = error_fields(&outcome);
            altered::EntryData::default()
                .with_error_code(code)
                .with_error_message(message)
                .with_entity(entity.collect())
        });
    AlterClientQuotasResponse::default().with_entries(entries.collect())
}

fn entity(given: &[asked::EntityData]) -> Result<Entity, Failure> {
    let mut entity = Entity::default();
    for part in given {
        let place = match part.entity_type.as_str() {
            USER => &mut entity.user,
            CLIENT => &mut entity.client,
            _ => {
                return Err(invalid(
                    "Quotas can be set only for a user and a client-id.",
                ));
            }
        };
        let name = part.entity_name.as_deref();
        name.map(check_name).transpose()?;
        if place
            .replace(name.map_or(EntityName::Default, |it| EntityName::Named(it.into())))
            .is_some()
        {
            return Err(invalid("The entity has a type twice."));
        }
    }
    if given.is_empty() {
        Err(invalid("The entity is empty."))
    } else {
        Ok(entity)
    }
}

fn plan(entity: &Entity, operations: &[asked::OpData]) -> Planned {
    if !repeated(operations.iter().map(|it| &it.key)).is_empty() {
        return Err(invalid("A key is given more than once."));
    }
    let change = |operation: &asked::OpData| {
        let known = KEYS.iter().find(|key| key.0 == operation.key.as_str());
        let unknown = || invalid("Only producer_byte_rate and consumer_byte_rate are supported.");
        let rate = match operation.value {
            _ if operation.remove => None,
            rate if (1.0..=i64::MAX as f64).contains(&rate) && rate.fract() == 0.0 => {
                Some(rate as u64)
            }
            _ => return Err(invalid("A byte rate must be a whole number from 1.")),
        };
        Ok(AccessChange::SetQuota(
            entity.clone(),
            known.ok_or_else(unknown)?.1,
            rate,
        ))
    };
    // Removing an unsupported quota does nothing, since it can't have been set.
    let matters = |it: &&asked::OpData| !it.remove || KEYS.iter().any(|key| key.0 == &*it.key);
    operations.iter().filter(matters).map(change).collect()
}

fn check_filter(components: &[ComponentData]) -> Result<(), Failure> {
    let mut kinds = HashSet::new();
    for component in components {
        let kind = component.entity_type.as_str();
        if kind.is_empty() || !kinds.insert(kind) {
            return Err(invalid("The filter has an empty or repeated entity type."));
        } else if ![USER, CLIENT, ADDRESS].contains(&kind) {
            return Err(Failure::Unsupported("The entity type is not known."));
        } else if !matches!(
            (component.match_type, &component._match),
            (EXACT, Some(_)) | (DEFAULT | ANY, None)
        ) {
            return Err(invalid(
                "An exact match needs a name, and no other has one.",
            ));
        }
    }
    match kinds.contains(ADDRESS) && kinds.len() > 1 {
        true => Err(invalid("An ip can't be combined with another entity type.")),
        false => Ok(()),
    }
}

fn matches(filter: &DescribeClientQuotasRequest, entity: &Entity) -> bool {
    let is_met = |asked: &ComponentData| {
        parts(entity).any(|(kind, entity_name)| {
            kind == asked.entity_type.as_str()
                && (asked.match_type == ANY || name(entity_name) == asked._match.as_deref())
        })
    };
    filter.components.iter().all(is_met)
        && (!filter.strict || parts(entity).count() == filter.components.len())
}

fn parts(entity: &Entity) -> impl Iterator<Item = (&'static str, &EntityName)> {
    let both = [(USER, &entity.user), (CLIENT, &entity.client)].into_iter();
    both.filter_map(|(kind, entity_name)| Some((kind, entity_name.as_ref()?)))
}

fn name(entity_name: &EntityName) -> Option<&str> {
    match entity_name {
        EntityName::Default => None,
        EntityName::Named(name) => Some(name),
    }
}
