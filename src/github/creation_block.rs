//! Backs off from GitHub's block on creating content. The block lasts up to an hour and leaves other calls alone, so
//! only writes of the kind that has met it are held back.

use std::{
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use tokio::time::Instant;

use super::{Error, Result};

/// If GitHub does not say when the block ends, the wait doubles from the first of these to the second.
const FIRST_WAIT: Duration = Duration::from_secs(60);
const LONGEST_WAIT: Duration = Duration::from_secs(8 * 60);

/// What one client knows about the block on one kind of write.
#[derive(Default)]
pub(super) struct CreationBlock(Mutex<Option<Wait>>);

#[derive(Clone, Copy)]
struct Wait {
    length: Duration,
    until: Instant,
}

impl CreationBlock {
    /// Fails with [`Error::CreationBlocked`] while Terrace is backing off.
    pub fn check(&self) -> Result<()> {
        match self.wait().map(|wait| wait.until - Instant::now()) {
            Some(left) if !left.is_zero() => Err(Error::CreationBlocked { ends_in: Some(left) }),
            _ => Ok(()),
        }
    }

    /// Sends the request unless Terrace is backing off, and begins to back off if the request meets the block.
    pub async fn send<T>(&self, request: impl Future<Output = Result<T>>) -> Result<T> {
        self.check()?;
        let result = request.await;
        // Requests that were under way together meet the same block, and must not lengthen the wait.
        if let Err(backing_off) = self.check() {
            return result.map_err(|error| if let Error::CreationBlocked { .. } = error { backing_off } else { error });
        }
        let mut wait = self.wait();
        match result {
            Err(Error::CreationBlocked { ends_in }) => {
                let doubled = wait.map_or(FIRST_WAIT, |last| (last.length * 2).clamp(FIRST_WAIT, LONGEST_WAIT));
                let length = ends_in.unwrap_or(doubled).max(Duration::from_secs(1));
                tracing::warn!("GitHub has blocked the App from creating content; waiting {} s", length.as_secs());
                *wait = Some(Wait { length, until: Instant::now() + length });
                Err(Error::CreationBlocked { ends_in: Some(length) })
            }
            result => result.inspect(|_| *wait = None),
        }
    }

    fn wait(&self) -> MutexGuard<'_, Option<Wait>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Ends the present wait, meets the block, and gives the new wait in seconds.
    async fn next_wait(block: &CreationBlock, ends_in: Option<Duration>) -> u64 {
        block.wait().iter_mut().for_each(|wait| wait.until = Instant::now());
        block.send::<()>(async { Err(Error::CreationBlocked { ends_in }) }).await.unwrap_err();
        block.wait().unwrap().length.as_secs()
    }

    #[tokio::test]
    async fn the_wait_doubles_unless_github_states_it_and_nothing_is_sent_meanwhile() {
        let block = CreationBlock::default();
        for expected in [60, 120, 240, 480, 480] {
            assert_eq!(next_wait(&block, None).await, expected);
        }
        assert_eq!(next_wait(&block, Some(Duration::from_secs(30))).await, 30);
        assert!(matches!(block.send(async { Ok(()) }).await, Err(Error::CreationBlocked { .. })));
    }
}
