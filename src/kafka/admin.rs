//! Questions and orders to the cluster. Each blocks for at most a few seconds.

use std::collections::{BTreeMap, BTreeSet};
use std::ptr;
use std::time::{Duration, Instant};

use rdkafka::bindings::{self as rd, rd_kafka_admin_op_t as Op};
use rdkafka::types::RDKafkaErrorCode;
use rdkafka::{Offset, TopicPartitionList};

use super::ffi::{Owned, array, c_string, check, check_error, millis, slice, string, take_error};
use super::{Client, Error};
use crate::runtime::{Committed, Edge, TaskId};

pub(super) const ASK_TIMEOUT: Duration = Duration::from_secs(4);
const LONGEST_TIMEOUT: Duration = Duration::from_secs(3_600);
pub(super) const ORDER_TIMEOUT: Duration = Duration::from_secs(30);

/// A topic that exists.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct TopicInfo {
    /// It changes when a topic is deleted and made again.
    pub id: String,
    pub partitions: i32,
}

/// A topic's settings.
pub(super) type TopicConfig = BTreeMap<String, String>;

type Options = *mut rd::rd_kafka_AdminOptions_t;
type Queue = *mut rd::rd_kafka_queue_t;
type Answer = Owned<rd::rd_kafka_event_t>;

fn list(partitions: impl Iterator<Item = (TaskId, Offset)>) -> Result<TopicPartitionList, Error> {
    let mut list = TopicPartitionList::new();
    for (id, offset) in partitions {
        list.add_partition_offset(&id.topic, id.partition, offset)?;
    }
    Ok(list)
}

/// The answers in the order of the question.
fn in_order<T>(partitions: &[TaskId], mut answers: BTreeMap<TaskId, T>) -> Result<Vec<T>, Error> {
    let missing = |id| Error::new(RDKafkaErrorCode::Partial, format!("no answer for {id}"));
    partitions.iter().map(|id| answers.remove(id).ok_or_else(|| missing(id))).collect()
}

/// # Safety
/// `answer` is a live entry of a result.
unsafe fn id_of(answer: &rd::rd_kafka_topic_partition_t) -> TaskId {
    // SAFETY: the caller's promise.
    TaskId { topic: unsafe { string(answer.topic) }.into(), partition: answer.partition }
}

/// Treats one error code as success.
fn allowing(code: RDKafkaErrorCode, result: Result<(), Error>) -> Result<(), Error> {
    result.or_else(|error| if error.code == code { Ok(()) } else { Err(error) })
}

/// # Safety
/// `results` are live.
unsafe fn check_topics(results: &[*const rd::rd_kafka_topic_result_t]) -> Result<(), Error> {
    // SAFETY: the caller's promise.
    results.iter().try_for_each(|&result| unsafe {
        check(rd::rd_kafka_topic_result_error(result), || string(rd::rd_kafka_topic_result_error_string(result)))
    })
}

// Every unsafe block below rests on the same two facts. librdkafka copies a request's arguments during the
// call, and all that a result's accessors give is live until the result's event is dropped.
impl Client {
    fn ask(
        &self,
        op: Op,
        timeout: Duration,
        send: impl FnOnce(Options, Queue) -> Result<(), Error>,
    ) -> Result<Answer, Error> {
        // If a request to a group's coordinator times out in librdkafka and the coordinator then answers,
        // librdkafka frees the request twice. So those get its longest timeout, and only the wait for them is short.
        let of_group = [
            Op::RD_KAFKA_ADMIN_OP_LISTCONSUMERGROUPOFFSETS,
            Op::RD_KAFKA_ADMIN_OP_DESCRIBECONSUMERGROUPS,
            Op::RD_KAFKA_ADMIN_OP_DELETEGROUPS,
        ];
        let limit = if of_group.contains(&op) { LONGEST_TIMEOUT } else { timeout };
        // SAFETY: the options, the queue and the event are made here, and `self` keeps the client alive.
        unsafe {
            let options =
                Owned::new(rd::rd_kafka_AdminOptions_new(self.native(), op), rd::rd_kafka_AdminOptions_destroy)?;
            rd::rd_kafka_AdminOptions_set_request_timeout(options.get(), millis(limit), ptr::null_mut(), 0);
            let queue = Owned::new(rd::rd_kafka_queue_new(self.native()), rd::rd_kafka_queue_destroy)?;
            let asked = Instant::now();
            let send = || send(options.get(), queue.get());
            match op {
                Op::RD_KAFKA_ADMIN_OP_LISTOFFSETS | Op::RD_KAFKA_ADMIN_OP_DELETERECORDS => {
                    self.with_main_thread_paused(timeout, send)?
                }
                _ => send()?,
            }
            let event = rd::rd_kafka_queue_poll(queue.get(), millis(timeout + Duration::from_secs(1)));
            let silent = |_| self.explain(Error::new(RDKafkaErrorCode::OperationTimedOut, "no answer"));
            let event = Owned::new(event, rd::rd_kafka_event_destroy).map_err(silent)?;
            check(rd::rd_kafka_event_error(event.get()), || string(rd::rd_kafka_event_error_string(event.get())))
                .map_err(|error| self.explain(error))?;
            // The others may be answered from a cache.
            if op == Op::RD_KAFKA_ADMIN_OP_DESCRIBETOPICS {
                self.distance().answered_in(asked.elapsed());
            }
            Ok(event)
        }
    }

    /// Those of the topics that exist.
    pub fn topics(&self, names: &[String]) -> Result<BTreeMap<String, TopicInfo>, Error> {
        if names.is_empty() {
            return Ok(BTreeMap::new());
        }
        let c_names = names.iter().map(|name| c_string(name)).collect::<Result<Vec<_>, _>>()?;
        let mut pointers: Vec<_> = c_names.iter().map(|name| name.as_ptr()).collect();
        // SAFETY: see above.
        unsafe {
            let topics = rd::rd_kafka_TopicCollection_of_topic_names(pointers.as_mut_ptr(), pointers.len());
            let topics = Owned::new(topics, rd::rd_kafka_TopicCollection_destroy)?;
            let answer = self.ask(Op::RD_KAFKA_ADMIN_OP_DESCRIBETOPICS, ASK_TIMEOUT, |options, queue| {
                rd::rd_kafka_DescribeTopics(self.native(), topics.get(), options, queue);
                Ok(())
            })?;
            let mut found = BTreeMap::new();
            for &topic in array(|count| rd::rd_kafka_DescribeTopics_result_topics(answer.get(), count)) {
                let name = string(rd::rd_kafka_TopicDescription_name(topic));
                match check_error(rd::rd_kafka_TopicDescription_error(topic)) {
                    Err(error) if error.code == RDKafkaErrorCode::UnknownTopicOrPartition => continue,
                    result => result.map_err(|error| error.during(format_args!("topic {name}")))?,
                }
                let id = string(rd::rd_kafka_Uuid_base64str(rd::rd_kafka_TopicDescription_topic_id(topic)));
                let partitions = array(|count| rd::rd_kafka_TopicDescription_partitions(topic, count));
                if let Some(&first) = partitions.first() {
                    let replicas = array(|count| rd::rd_kafka_TopicPartitionInfo_replicas(first, count));
                    self.distance().saw_replicas(replicas.len());
                }
                found.insert(name, TopicInfo { id, partitions: partitions.len() as i32 });
            }
            Ok(found)
        }
    }

    /// Each topic's configuration, defaults included.
    pub fn configs(&self, topics: &[String]) -> Result<BTreeMap<String, TopicConfig>, Error> {
        let names = topics.iter().collect::<BTreeSet<_>>().into_iter().map(|topic| c_string(topic));
        let names = names.collect::<Result<Vec<_>, _>>()?;
        // SAFETY: see above.
        unsafe {
            let resources = names.iter().map(|name| {
                let kind = rd::rd_kafka_ResourceType_t::RD_KAFKA_RESOURCE_TOPIC;
                Owned::new(rd::rd_kafka_ConfigResource_new(kind, name.as_ptr()), rd::rd_kafka_ConfigResource_destroy)
            });
            let resources = resources.collect::<Result<Vec<_>, _>>()?;
            let mut pointers: Vec<_> = resources.iter().map(Owned::get).collect();
            let answer = self.ask(Op::RD_KAFKA_ADMIN_OP_DESCRIBECONFIGS, ASK_TIMEOUT, |options, queue| {
                rd::rd_kafka_DescribeConfigs(self.native(), pointers.as_mut_ptr(), pointers.len(), options, queue);
                Ok(())
            })?;
            let mut configs = BTreeMap::new();
            for &found in array(|count| rd::rd_kafka_DescribeConfigs_result_resources(answer.get(), count)) {
                let topic = string(rd::rd_kafka_ConfigResource_name(found));
                check(rd::rd_kafka_ConfigResource_error(found), || {
                    string(rd::rd_kafka_ConfigResource_error_string(found))
                })
                .map_err(|error| error.during(format_args!("the configuration of topic {topic}")))?;
                let entries = array(|count| rd::rd_kafka_ConfigResource_configs(found, count)).iter().map(|&entry| {
                    (string(rd::rd_kafka_ConfigEntry_name(entry)), string(rd::rd_kafka_ConfigEntry_value(entry)))
                });
                configs.insert(topic, entries.collect());
            }
            match topics.iter().find(|topic| !configs.contains_key(*topic)) {
                Some(topic) => Err(Error::new(RDKafkaErrorCode::Partial, format!("no configuration of topic {topic}"))),
                None => Ok(configs),
            }
        }
    }

    /// Creates a topic, unless it exists. A `dry_run` only asks whether the cluster would.
    pub(super) fn create_topic(
        &self,
        topic: &str,
        partitions: i32,
        replication: i32,
        config: &TopicConfig,
        dry_run: bool,
    ) -> Result<(), Error> {
        let name = c_string(topic)?;
        // SAFETY: see above.
        let created = unsafe {
            let new = rd::rd_kafka_NewTopic_new(name.as_ptr(), partitions, replication, ptr::null_mut(), 0);
            let new = Owned::new(new, rd::rd_kafka_NewTopic_destroy)?;
            for (key, value) in config {
                check(
                    rd::rd_kafka_NewTopic_set_config(new.get(), c_string(key)?.as_ptr(), c_string(value)?.as_ptr()),
                    String::new,
                )?;
            }
            let answer = self.ask(Op::RD_KAFKA_ADMIN_OP_CREATETOPICS, ORDER_TIMEOUT, |options, queue| {
                let dry = rd::rd_kafka_AdminOptions_set_validate_only(options, dry_run.into(), ptr::null_mut(), 0);
                check(dry, String::new)?;
                rd::rd_kafka_CreateTopics(self.native(), &mut new.get(), 1, options, queue);
                Ok(())
            })?;
            check_topics(array(|count| rd::rd_kafka_CreateTopics_result_topics(answer.get(), count)))
        };
        allowing(RDKafkaErrorCode::TopicAlreadyExists, created)
    }

    /// Deletes a topic, if it exists.
    pub fn delete_topic(&self, topic: &str) -> Result<(), Error> {
        let name = c_string(topic)?;
        // SAFETY: see above.
        let deleted = unsafe {
            let old = Owned::new(rd::rd_kafka_DeleteTopic_new(name.as_ptr()), rd::rd_kafka_DeleteTopic_destroy)?;
            let answer = self.ask(Op::RD_KAFKA_ADMIN_OP_DELETETOPICS, ORDER_TIMEOUT, |options, queue| {
                rd::rd_kafka_DeleteTopics(self.native(), &mut old.get(), 1, options, queue);
                Ok(())
            })?;
            check_topics(array(|count| rd::rd_kafka_DeleteTopics_result_topics(answer.get(), count)))
        };
        allowing(RDKafkaErrorCode::UnknownTopicOrPartition, deleted)
            .map_err(|error| error.during(format_args!("deleting topic {topic}")))
    }

    /// Deletes each partition's records below an offset.
    pub fn purge(&self, below: &[(TaskId, i64)]) -> Result<(), Error> {
        let list = list(below.iter().map(|(id, offset)| (id.clone(), Offset::Offset(*offset))))?;
        // SAFETY: see above.
        unsafe {
            let request = Owned::new(rd::rd_kafka_DeleteRecords_new(list.ptr()), rd::rd_kafka_DeleteRecords_destroy)?;
            let answer = self.ask(Op::RD_KAFKA_ADMIN_OP_DELETERECORDS, ASK_TIMEOUT, |options, queue| {
                rd::rd_kafka_DeleteRecords(self.native(), &mut request.get(), 1, options, queue);
                Ok(())
            })?;
            entries(rd::rd_kafka_DeleteRecords_result_offsets(answer.get()))
                .iter()
                .try_for_each(|entry| check(entry.err, String::new))
        }
    }

    /// One offset of each partition.
    pub fn offsets(&self, partitions: &[TaskId], edge: Edge) -> Result<Vec<i64>, Error> {
        if partitions.is_empty() {
            return Ok(Vec::new());
        }
        // The end comes first, so that no record which arrives between the two questions is passed.
        let (offset, ends) = match edge {
            Edge::Start => (Offset::Beginning, Vec::new()),
            Edge::End | Edge::Stable => (Offset::End, Vec::new()),
            Edge::At(time) => (Offset::Offset(time.millis().max(0)), self.offsets(partitions, Edge::Stable)?),
        };
        let list = list(partitions.iter().map(|id| (id.clone(), offset)))?;
        let isolation = match edge {
            Edge::Stable | Edge::At(_) => rd::rd_kafka_IsolationLevel_t::RD_KAFKA_ISOLATION_LEVEL_READ_COMMITTED,
            Edge::Start | Edge::End => rd::rd_kafka_IsolationLevel_t::RD_KAFKA_ISOLATION_LEVEL_READ_UNCOMMITTED,
        };
        let mut offsets = BTreeMap::from_iter(partitions.iter().cloned().zip(ends));
        // SAFETY: see above.
        unsafe {
            let answer = self.ask(Op::RD_KAFKA_ADMIN_OP_LISTOFFSETS, ASK_TIMEOUT, |options, queue| {
                take_error(rd::rd_kafka_AdminOptions_set_isolation_level(options, isolation))?;
                rd::rd_kafka_ListOffsets(self.native(), list.ptr(), options, queue);
                Ok(())
            })?;
            for &info in array(|count| rd::rd_kafka_ListOffsets_result_infos(answer.get(), count)) {
                let entry = &*rd::rd_kafka_ListOffsetsResultInfo_topic_partition(info);
                let id = id_of(entry);
                check(entry.err, String::new)
                    .map_err(|error| self.explain(error).during(format_args!("the offsets of {id}")))?;
                if entry.offset >= 0 {
                    offsets.insert(id, entry.offset);
                }
            }
        }
        in_order(partitions, offsets)
    }

    /// A group's offset for each partition. Only a client made by `of_group` may ask.
    pub(super) fn committed(&self, group: &str, partitions: &[TaskId], stable: bool) -> Result<Vec<Committed>, Error> {
        if partitions.is_empty() {
            return Ok(Vec::new());
        }
        let (name, list) = (c_string(group)?, list(partitions.iter().map(|id| (id.clone(), Offset::Invalid)))?);
        let mut offsets = BTreeMap::new();
        // SAFETY: see above.
        unsafe {
            let request = rd::rd_kafka_ListConsumerGroupOffsets_new(name.as_ptr(), list.ptr());
            let request = Owned::new(request, rd::rd_kafka_ListConsumerGroupOffsets_destroy)?;
            let answer = self.ask(Op::RD_KAFKA_ADMIN_OP_LISTCONSUMERGROUPOFFSETS, ASK_TIMEOUT, |options, queue| {
                take_error(rd::rd_kafka_AdminOptions_set_require_stable_offsets(options, stable.into()))?;
                rd::rd_kafka_ListConsumerGroupOffsets(self.native(), &mut request.get(), 1, options, queue);
                Ok(())
            });
            let answer = match answer {
                Err(error) if error.code == RDKafkaErrorCode::UnstableOffsetCommit => {
                    return Ok(vec![Committed::Pending; partitions.len()]);
                }
                answer => answer?,
            };
            for &result in array(|count| rd::rd_kafka_ListConsumerGroupOffsets_result_groups(answer.get(), count)) {
                check_error(rd::rd_kafka_group_result_error(result))?;
                for entry in entries(rd::rd_kafka_group_result_partitions(result)) {
                    let committed = match check(entry.err, String::new) {
                        Err(error) if error.code == RDKafkaErrorCode::UnstableOffsetCommit => Committed::Pending,
                        Err(error) => return Err(error.during(format_args!("the offset of group {group}"))),
                        Ok(()) if entry.offset < 0 => Committed::Never,
                        Ok(()) => {
                            let metadata = slice(entry.metadata.cast::<u8>(), entry.metadata_size).unwrap_or_default();
                            Committed::At {
                                offset: entry.offset,
                                metadata: String::from_utf8_lossy(metadata).into_owned(),
                            }
                        }
                    };
                    offsets.insert(id_of(entry), committed);
                }
            }
        }
        in_order(partitions, offsets)
    }

    /// How many members a group has.
    pub(super) fn members(&self, group: &str) -> Result<usize, Error> {
        let name = c_string(group)?;
        // SAFETY: see above.
        unsafe {
            let answer = self.ask(Op::RD_KAFKA_ADMIN_OP_DESCRIBECONSUMERGROUPS, ASK_TIMEOUT, |options, queue| {
                rd::rd_kafka_DescribeConsumerGroups(self.native(), &mut name.as_ptr(), 1, options, queue);
                Ok(())
            })?;
            let mut members = 0;
            for &found in array(|count| rd::rd_kafka_DescribeConsumerGroups_result_groups(answer.get(), count)) {
                allowing(
                    RDKafkaErrorCode::GroupIdNotFound,
                    check_error(rd::rd_kafka_ConsumerGroupDescription_error(found)),
                )?;
                members += rd::rd_kafka_ConsumerGroupDescription_member_count(found);
            }
            Ok(members)
        }
    }

    /// Deletes a group and its offsets, if it exists. The broker refuses while it has members.
    pub(super) fn delete_group(&self, group: &str) -> Result<(), Error> {
        let name = c_string(group)?;
        // SAFETY: see above.
        let deleted = unsafe {
            let old = Owned::new(rd::rd_kafka_DeleteGroup_new(name.as_ptr()), rd::rd_kafka_DeleteGroup_destroy)?;
            let answer = self.ask(Op::RD_KAFKA_ADMIN_OP_DELETEGROUPS, ASK_TIMEOUT, |options, queue| {
                rd::rd_kafka_DeleteGroups(self.native(), &mut old.get(), 1, options, queue);
                Ok(())
            })?;
            let results = array(|count| rd::rd_kafka_DeleteGroups_result_groups(answer.get(), count));
            results.iter().try_for_each(|&result| check_error(rd::rd_kafka_group_result_error(result)))
        };
        allowing(RDKafkaErrorCode::GroupIdNotFound, deleted)
    }
}

/// # Safety
/// `list` is null, or outlives `'a`.
unsafe fn entries<'a>(list: *const rd::rd_kafka_topic_partition_list_t) -> &'a [rd::rd_kafka_topic_partition_t] {
    // SAFETY: the caller's promise.
    unsafe { list.as_ref().and_then(|list| slice(list.elems, list.cnt as usize)) }.unwrap_or_default()
}
