//! Checks that each record names a schema that is registered for its topic, where the topic asks for that.

use std::collections::BTreeMap;

use bytes::Bytes;
use kafka_protocol::messages::produce_response::BatchIndexAndErrorMessage;

use super::validation::INLINE_INFLATED_BYTES;
use crate::api::ConnectionContext;
use crate::api::shared::item_error::{ItemError, RejectedBatch};
use crate::config::SubjectNameStrategy;
use crate::protocol::record::{self, BatchError, Inflater};
use crate::protocol::types::ErrorCode;
use crate::registry::{RecordPart, SchemaId, SchemaUse};
use crate::runtime::metrics::Counter;
use crate::shard::Route;

/// Of one batch.
const MAX_SCHEMAS: usize = 1000;

type CheckedPart = (RecordPart, SubjectNameStrategy);
/// The index of the first record that names each schema. `None` stands for no schema at all.
type FirstUses = BTreeMap<(CheckedPart, Option<SchemaId>), i32>;

pub async fn check_schemas(
    ctx: &ConnectionContext,
    route: &Route,
    batch: &Bytes,
    max_record_errors: usize,
) -> Result<(), RejectedBatch> {
    let (shard, strategies, max_bytes) =
        (&ctx.shard, route.config.schema_validation, ctx.shard.config.max_inflated_bytes);
    let inline =
        first_uses(batch, strategies, &mut shard.inflater.borrow_mut(), max_bytes.min(INLINE_INFLATED_BYTES));
    let found = match inline {
        Err(BatchError::InflatedTooLarge { .. }) => {
            let batch = batch.clone();
            shard
                .io
                .compute(move || first_uses(&batch, strategies, &mut Inflater::default(), max_bytes))
                .await?
        }
        other => other?,
    };
    let topic = &route.topic.name;
    let fault = match found.iter().find(|((_, id), _)| id.is_none()) {
        Some((((part, _), _), index)) => {
            Some((*index, format!("its {} does not start with a schema's id", part.name())))
        }
        None if found.len() > MAX_SCHEMAS => {
            return Err(ItemError::new(
                ErrorCode::InvalidRecord,
                format!("a batch may name {MAX_SCHEMAS} schemas"),
            )
            .into());
        }
        None => {
            let uses = found.keys().filter_map(|&((part, strategy), id)| {
                Some(SchemaUse { topic: topic.clone(), part, strategy, id: id? })
            });
            let unregistered = ctx.services.registry.unregistered(uses.collect()).await.map_err(|cause| {
                ItemError::new(
                    ErrorCode::NotEnoughReplicas,
                    format!("the schema registry is not available: {cause}"),
                )
            })?;
            let faults = unregistered.into_iter().map(|SchemaUse { part, strategy, id, .. }| {
                (
                    found[&((part, strategy), Some(id))],
                    format!(
                        "its {} has schema {id}, which is not registered for the {}s of {topic}",
                        part.name(),
                        part.name()
                    ),
                )
            });
            faults.min()
        }
    };
    let Some((index, cause)) = fault else { return Ok(()) };
    shard.io.metrics().add(Counter::SchemaRejections, 1);
    let error =
        ItemError::new(ErrorCode::InvalidRecord, format!("record {index} of the batch is refused: {cause}"));
    let record_error = BatchIndexAndErrorMessage::default()
        .with_batch_index(index)
        .with_batch_index_error_message(Some(cause.into()));
    Err(RejectedBatch { error, record_errors: [record_error].into_iter().take(max_record_errors).collect() })
}

/// A null key or value has no schema, and passes.
fn first_uses(
    batch: &[u8],
    [of_keys, of_values]: [Option<SubjectNameStrategy>; 2],
    inflater: &mut Inflater,
    max_inflated_bytes: usize,
) -> Result<FirstUses, BatchError> {
    let (mut found, mut previous) = (FirstUses::new(), [None; 2]);
    for (index, record) in (0..).zip(record::records(batch, inflater, max_inflated_bytes)?) {
        let record = record?;
        let parts = [(RecordPart::Key, of_keys, record.key), (RecordPart::Value, of_values, record.value)];
        for ((part, strategy, bytes), previous) in parts.into_iter().zip(&mut previous) {
            let Some((strategy, bytes)) = strategy.zip(bytes) else { continue };
            let id =
                SchemaId::split(part.header_among(record.headers.clone()).unwrap_or(bytes)).map(|(id, _)| id);
            if previous.replace(id) != Some(id) && found.len() <= MAX_SCHEMAS {
                found.entry(((part, strategy), id)).or_insert(index);
            }
        }
    }
    Ok(found)
}
