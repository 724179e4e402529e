//! Work that is under way, with what its owner has to remember of each piece.

use std::{collections::HashMap, time::Duration};

use tokio::{
    sync::Notify,
    task::{Id, JoinSet},
    time::sleep,
};

pub struct Crew<T> {
    running: JoinSet<()>,
    notes: HashMap<Id, T>,
}

impl<T> Crew<T> {
    pub fn new() -> Self {
        Self { running: JoinSet::new(), notes: HashMap::new() }
    }

    pub fn spawn(&mut self, note: T, work: impl Future<Output = ()> + Send + 'static) {
        self.notes.insert(self.running.spawn(work).id(), note);
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = &T> {
        self.notes.values()
    }

    pub fn is_empty(&self) -> bool {
        self.notes.is_empty()
    }

    /// Returns when a piece has ended, at a wake-up, or after that long.
    pub async fn pause(&mut self, wakeup: &Notify, longest: Duration) {
        let mut ended = tokio::select! {
            Some(ended) = self.running.join_next_with_id() => Some(ended),
            () = wakeup.notified() => None,
            () = sleep(longest) => None,
        };
        while let Some(result) = ended.take().or_else(|| self.running.try_join_next_with_id()) {
            self.notes.remove(&result.map_or_else(|error| error.id(), |(id, ())| id));
        }
    }

    /// Cuts off what has not ended after that long.
    pub async fn dismiss(&mut self, grace: Duration) {
        let _ = tokio::time::timeout(grace, async { while self.running.join_next().await.is_some() {} }).await;
        self.running.shutdown().await;
        self.notes.clear();
    }
}
