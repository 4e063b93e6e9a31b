//! Makes one request of the questions about partitions that tasks ask at the same moment, as they do in a hand-off.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::task::spawn_blocking;

use super::Error;
use crate::runtime::{TaskId, lock};

/// How long the first question waits for others.
const WINDOW: Duration = Duration::from_millis(1);

type Question<T> = (Vec<TaskId>, oneshot::Sender<Result<Vec<T>, Error>>);
type Ask<T> = dyn Fn(&[TaskId]) -> Result<Vec<T>, Error> + Send + Sync;

pub(super) struct Pool<T> {
    waiting: Mutex<Vec<Question<T>>>,
    /// Blocks, and gives one answer for each partition.
    ask: Box<Ask<T>>,
    /// False for an answer that may be due to another partition of the same request.
    is_own: fn(&T) -> bool,
}

impl<T: Clone + Send + 'static> Pool<T> {
    pub fn new(
        is_own: fn(&T) -> bool,
        ask: impl Fn(&[TaskId]) -> Result<Vec<T>, Error> + Send + Sync + 'static,
    ) -> Arc<Self> {
        Arc::new(Self { waiting: Mutex::default(), ask: Box::new(ask), is_own })
    }

    /// The answer to a request that was sent after this was called.
    pub async fn ask(self: &Arc<Self>, partitions: &[TaskId]) -> Result<Vec<T>, Error> {
        let (tell, told) = oneshot::channel();
        let is_first = {
            let mut waiting = lock(&self.waiting);
            waiting.push((partitions.to_vec(), tell));
            waiting.len() == 1
        };
        if is_first {
            let pool = self.clone();
            spawn_blocking(move || {
                std::thread::sleep(WINDOW);
                let questions = std::mem::take(&mut *lock(&pool.waiting));
                pool.answer(questions);
            });
        }
        if let Ok(answer) = told.await {
            return answer;
        }
        // One partition's trouble must not be the others', so each asks alone.
        let (pool, partitions) = (self.clone(), partitions.to_vec());
        spawn_blocking(move || (pool.ask)(&partitions)).await?
    }

    /// Drops the questions that it cannot answer.
    fn answer(&self, questions: Vec<Question<T>>) {
        let questions = match <[_; 1]>::try_from(questions) {
            Ok([(partitions, tell)]) => return drop(tell.send((self.ask)(&partitions))),
            Err(several) => several,
        };
        let all = Vec::from_iter(questions.iter().flat_map(|(own, _)| own).cloned().collect::<BTreeSet<_>>());
        let Ok(answers) = (self.ask)(&all) else { return };
        let answer =
            |id: &TaskId| answers.get(all.binary_search(id).ok()?).filter(|answer| (self.is_own)(answer)).cloned();
        for (partitions, tell) in questions {
            let own: Option<Vec<T>> = partitions.iter().map(answer).collect();
            if let Some(own) = own {
                let _ = tell.send(Ok(own));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use rdkafka::types::RDKafkaErrorCode;

    use super::*;

    /// Each partition's answer is its number. Number 7 spoils every answer of its request, and 9 fails it.
    fn numbers(requests: Arc<Mutex<usize>>) -> Arc<Pool<i32>> {
        let ask = move |partitions: &[TaskId]| {
            *lock(&requests) += 1;
            let has = |number| partitions.iter().any(|id| id.partition == number);
            match (has(7), has(9)) {
                (_, true) => Err(Error::new(RDKafkaErrorCode::Fail, "nine")),
                (true, _) => Ok(vec![-1; partitions.len()]),
                _ => Ok(partitions.iter().map(|id| id.partition).collect()),
            }
        };
        Pool::new(|number| *number >= 0, ask)
    }

    fn ids(numbers: &[i32]) -> Vec<TaskId> {
        numbers.iter().map(|number| TaskId { topic: "t".into(), partition: *number }).collect()
    }

    #[test]
    fn questions_that_meet_take_one_request_and_each_gets_its_own_answer() {
        let (requests, [(a, mut first), (b, mut second)]) = (Arc::default(), [(); 2].map(|()| oneshot::channel()));
        numbers(Arc::clone(&requests)).answer(vec![(ids(&[3, 1]), a), (ids(&[1, 2]), b)]);
        assert_eq!((first.try_recv().unwrap().unwrap(), second.try_recv().unwrap().unwrap()), (vec![3, 1], vec![1, 2]));
        assert_eq!(*lock(&requests), 1);
    }

    #[tokio::test]
    async fn one_partitions_trouble_is_not_the_others() {
        let (pool, [sound, spoiling, failing]) = (numbers(Arc::default()), [1, 7, 9].map(|number| ids(&[number])));
        let (one, seven) = tokio::join!(pool.ask(&sound), pool.ask(&spoiling));
        assert_eq!((one.unwrap(), seven.unwrap()), (vec![1], vec![-1]));
        let (one, nine) = tokio::join!(pool.ask(&sound), pool.ask(&failing));
        assert_eq!((one.unwrap(), &*nine.unwrap_err().message), (vec![1], "nine"));
    }
}
