//! Holds a timer back until all that was in the source topics when it fell due has reached its task.

use std::slice;
use std::sync::Arc;
use std::time::Duration;

use super::{Committed, Edge, Env, Fault, TaskId};
use crate::event::Time;

const FIRST_PAUSE: Duration = Duration::from_millis(25);
const LONGEST_PAUSE: Duration = Duration::from_millis(400);

/// Timers up to `time` may fire once the task has processed its input up to `offset`.
#[derive(Clone, Copy, Debug)]
pub(super) struct Passed {
    pub time: Time,
    pub offset: i64,
}

/// Waits for the earlier stages to pass a time no earlier than `due`. It outlasts Kafka's being away.
pub(super) async fn pass(env: Arc<Env>, task: TaskId, processor: usize, due: Time) -> Passed {
    let attempt = async || -> Result<Passed, Fault> {
        let time = {
            // The processor's tasks share one wait.
            let mut passed = env.barriers[processor].lock().await;
            match passed.filter(|passed| *passed >= due) {
                Some(time) => time,
                None => *passed.insert(pass_upstream(&env, processor).await?),
            }
        };
        Ok(Passed { time, offset: env.world.log.offsets(slice::from_ref(&task), Edge::End).await?[0] })
    };
    loop {
        match attempt().await {
            Ok(passed) => return passed,
            Err(why) => tracing::debug!(%task, "a barrier starts over: {why}"),
        }
        tokio::time::sleep(LONGEST_PAUSE).await;
    }
}

/// Takes each earlier stage in turn: notes its ends, and waits for the group's offsets to reach them.
async fn pass_upstream(env: &Env, processor: usize) -> Result<Time, Fault> {
    let (log, time) = (&env.world.log, env.now());
    for topic in env.plan().upstream(processor) {
        let partitions = log.partitions(&[topic]).await?;
        let ends = log.offsets(&partitions, Edge::End).await?;
        let mut pause = FIRST_PAUSE;
        loop {
            let committed = log.committed(&partitions, false).await?;
            let reached = |(committed, end): (&Committed, &i64)| match committed {
                Committed::At { offset, .. } => offset >= end,
                Committed::Never | Committed::Pending => *end == 0,
            };
            if committed.iter().zip(&ends).all(reached) {
                break;
            }
            tokio::time::sleep(pause).await;
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
    }
    Ok(time)
}
