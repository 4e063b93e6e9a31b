//! Requests to a consumer group's coordinator, which may have moved, or not exist yet.

use std::time::{Duration, Instant};

use rdkafka::types::RDKafkaErrorCode::{
    CoordinatorLoadInProgress, CoordinatorNotAvailable, NotCoordinator, OperationTimedOut,
};

use super::admin::{ASK_TIMEOUT, ORDER_TIMEOUT};
use super::{Client, Cluster, Error};
use crate::runtime::lock;

const BETWEEN_TRIES: Duration = Duration::from_millis(500);

impl Cluster {
    /// How many members a group has.
    pub fn members(&self, group: &str) -> Result<usize, Error> {
        self.ask_coordinator(|client| client.members(group))
            .map_err(|error| error.during(format_args!("describing group {group}")))
    }

    /// Deletes a group and its offsets, if it exists. The broker refuses while it has members.
    pub fn delete_group(&self, group: &str) -> Result<(), Error> {
        self.ask_coordinator(|client| client.delete_group(group))
            .map_err(|error| error.during(format_args!("deleting group {group}")))
    }

    /// Asks again while the group has no coordinator, as on a cluster that no consumer has used yet.
    ///
    /// librdkafka looks for one three times in quick succession, and then leaves the request waiting with no error. So
    /// silence is a reason to ask again too. A client that failed is dropped: it would keep the request, to send it
    /// at any later time, and would keep a coordinator that has moved.
    fn ask_coordinator<T>(&self, ask: impl Fn(&Client) -> Result<T, Error>) -> Result<T, Error> {
        let began = Instant::now();
        loop {
            let kept = lock(&self.of_coordinator).take();
            let (client, asked) = (kept.map_or_else(|| Client::new(&self.settings), Ok)?, Instant::now());
            let error = match ask(&client) {
                Ok(answer) => {
                    *lock(&self.of_coordinator) = Some(client);
                    return Ok(answer);
                }
                Err(Error {
                    code: code @ (CoordinatorLoadInProgress | CoordinatorNotAvailable | NotCoordinator),
                    ..
                }) => Error::new(code, code.to_string()),
                Err(error) if asked.elapsed() >= ASK_TIMEOUT => error,
                refused => return refused,
            };
            if began.elapsed() >= ORDER_TIMEOUT {
                return Err(self.explain_silence(error));
            }
            std::thread::sleep(BETWEEN_TRIES);
        }
    }

    /// Tells a missing coordinator from a missing cluster. An error that names a cause of its own is kept.
    fn explain_silence(&self, error: Error) -> Error {
        let is_there = || self.topic("__consumer_offsets").err().is_none_or(|refusal| refusal.is_denial());
        if !matches!(error.code, OperationTimedOut | CoordinatorNotAvailable) || !is_there() {
            return error;
        }
        Error::new(
            error.code,
            "Kafka answers, but no coordinator of the group does. Check that the topic __consumer_offsets has its \
            leaders, and that the brokers' offsets.topic.replication.factor is no more than their number",
        )
    }
}
