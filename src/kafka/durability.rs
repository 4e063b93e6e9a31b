//! Warns of topics that can lose what Kafka has acknowledged.

use std::collections::{BTreeMap, BTreeSet};

use super::admin::{ASK_TIMEOUT, TopicConfig};
use super::creation::REPLICAS;
use super::{Client, Error, Settings};

/// The brokers' own logs, on which every transaction rests.
const COORDINATOR_LOGS: [&str; 2] = ["__consumer_offsets", "__transaction_state"];

/// Logs what is wrong with these topics and with the brokers' own logs. It blocks.
pub(super) fn warn(settings: &Settings, configs: BTreeMap<String, TopicConfig>) {
    match inspect(settings, configs) {
        Ok(warnings) => warnings.iter().for_each(|warning| tracing::warn!("{warning}")),
        Err(why) => tracing::warn!("cannot check that the topics have enough replicas: {why}"),
    }
}

fn inspect(settings: &Settings, mut configs: BTreeMap<String, TopicConfig>) -> Result<Vec<String>, Error> {
    // Naming a log that this user may not describe would raise a denial in the brokers' audit log, and listing all
    // topics does not. A client keeps that list, so this one is thrown away.
    let client = Client::new(settings)?;
    let cluster = client.metadata(ASK_TIMEOUT)?;
    // A broker that is down is still named as a replica.
    let partitions = cluster.topics().iter().flat_map(|topic| topic.partitions());
    let holders = partitions.flat_map(|partition| partition.replicas()).copied();
    let brokers = cluster.brokers().iter().map(|broker| broker.id()).chain(holders).collect::<BTreeSet<_>>().len();
    let mut topics = Vec::new();
    for topic in cluster.topics() {
        let name = topic.name().to_owned();
        if brokers > 1 && COORDINATOR_LOGS.contains(&topic.name()) {
            let config = client.configs(std::slice::from_ref(&name)).ok().and_then(|mut found| found.remove(&name));
            configs.insert(name.clone(), config.unwrap_or_default());
        }
        let replicas = topic.partitions().iter().map(|partition| partition.replicas().len()).min();
        topics.extend(configs.remove(&name).zip(replicas).map(|(config, replicas)| (name, replicas, config)));
    }
    topics.sort();
    Ok(warnings(brokers, &topics))
}

/// One line for each kind of fault, with the topics that have it. A topic is its name, replicas and settings.
fn warnings(brokers: usize, topics: &[(String, usize, TopicConfig)]) -> Vec<String> {
    if brokers <= 1 {
        return vec!["Kafka has one broker, so the guarantees last only as long as its disk; use three".into()];
    }
    let wanted = brokers.min(REPLICAS as usize);
    let mut faults: BTreeMap<String, Vec<&str>> = BTreeMap::new();
    for (name, replicas, config) in topics {
        let has = |key: &str, value: &str| config.get(key).is_some_and(|found| found.eq_ignore_ascii_case(value));
        let mut note = |fault: String| faults.entry(fault).or_default().push(name);
        if *replicas < wanted {
            note(format!("replication factor {replicas}; raise it to {wanted} with kafka-reassign-partitions.sh"));
        }
        if has("min.insync.replicas", "1") {
            note("min.insync.replicas=1; set it to 2, with three replicas".into());
        }
        if has("unclean.leader.election.enable", "true") {
            note("unclean.leader.election.enable=true; set it to false".into());
        }
    }
    let line = |(fault, names): (String, Vec<&str>)| {
        format!("a broker's failure can lose or repeat records, because of {fault}. Topics: {}", names.join(", "))
    };
    faults.into_iter().map(line).collect()
}
