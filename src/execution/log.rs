//! Sends a run's log to the server while the run goes on.

use std::{path::PathBuf, time::Duration};

use tokio::{
    fs::File,
    io::{AsyncReadExt, AsyncSeekExt, SeekFrom},
    time::sleep,
};
use tracing::warn;

use super::Link;
use crate::dispatch::{Run, results::AppendLog};

const EVERY: Duration = Duration::from_secs(1);
const CHUNK: u64 = 256 << 10;

/// Follows the file that the run writes, which is masked and within its size limit already.
pub struct Log<'a> {
    server: &'a Link<Run>,
    file: PathBuf,
    /// Its text is kept until the server has confirmed it, so that a second try sends the same bytes for the same offset.
    pending: AppendLog,
}

impl<'a> Log<'a> {
    pub fn new(server: &'a Link<Run>, file: PathBuf) -> Self {
        Self { server, file, pending: AppendLog { offset: 0, text: String::new() } }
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

    /// Copies all that is new, waiting for the server if need be.
    pub async fn copy(&mut self) {
        loop {
            if self.pending.text.is_empty() {
                match self.read().await {
                    Ok(text) if text.is_empty() => return,
                    Ok(text) => self.pending.text = text,
                    Err(error) => return warn!(%error, "cannot read the run's log"),
                }
            }
            if let Err(error) = self.server.insist(&self.pending).await {
                warn!("a part of the run's log is lost: {error:#}");
            }
            self.pending.offset += std::mem::take(&mut self.pending.text).len() as u32;
        }
    }

    /// The next chunk, up to its last whole line if it has one, so that the server can find its secrets in it.
    async fn read(&self) -> std::io::Result<String> {
        let mut file = File::open(&self.file).await?;
        file.seek(SeekFrom::Start(self.pending.offset.into())).await?;
        let mut bytes = Vec::new();
        file.take(CHUNK).read_to_end(&mut bytes).await?;
        let text = bytes.utf8_chunks().next().map_or("", |chunk| chunk.valid());
        Ok(text[..text.rfind('\n').map_or(text.len(), |end| end + 1)].to_owned())
    }
}
