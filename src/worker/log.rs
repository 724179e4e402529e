//! Copies a run's log to the database while the run goes on.

use std::{path::PathBuf, time::Duration};

use sqlx::PgPool;
use tokio::{
    fs::File,
    io::{AsyncReadExt, AsyncSeekExt, SeekFrom},
    time::sleep,
};
use tracing::warn;

use super::until_stored;
use crate::store::{attempts::Attempt, logs};

const EVERY: Duration = Duration::from_secs(1);
const CHUNK: u64 = 256 << 10;

/// Follows the file that the runner writes, which is masked and within its size limit already.
pub struct Log<'a> {
    db: &'a PgPool,
    attempt: Attempt,
    file: PathBuf,
    /// How many bytes of the file the database has.
    sent: u32,
    /// Kept until the database has confirmed it, so that a second try sends the same bytes for the same position.
    pending: String,
}

impl<'a> Log<'a> {
    pub fn new(db: &'a PgPool, attempt: Attempt, file: PathBuf) -> Self {
        Self { db, attempt, file, sent: 0, pending: String::new() }
    }

    /// Copies for as long as `work` lasts, and never holds it up.
    pub async fn during<T>(&mut self, work: impl Future<Output = T>) -> T {
        let copy = async {
            loop {
                sleep(EVERY).await;
                self.copy().await;
            }
        };
        tokio::select! {
            done = work => done,
            never = copy => never,
        }
    }

    /// Copies all that is new, waiting for the database if need be.
    pub async fn copy(&mut self) {
        loop {
            if self.pending.is_empty() {
                match self.read().await {
                    Ok(text) if text.is_empty() => return,
                    Ok(text) => self.pending = text,
                    Err(error) => return warn!(%error, "cannot read the run's log"),
                }
            }
            until_stored("store a run's log", || logs::append(self.db, self.attempt, self.sent, &self.pending)).await;
            self.sent += std::mem::take(&mut self.pending).len() as u32;
        }
    }

    /// The next chunk, up to its last whole character.
    async fn read(&self) -> std::io::Result<String> {
        let mut file = File::open(&self.file).await?;
        file.seek(SeekFrom::Start(self.sent.into())).await?;
        let mut bytes = Vec::new();
        file.take(CHUNK).read_to_end(&mut bytes).await?;
        Ok(bytes.utf8_chunks().next().map(|chunk| chunk.valid().to_owned()).unwrap_or_default())
    }
}
