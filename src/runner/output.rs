//! Collects what a run's commands print. A command writes to files, which outlive the worker where a pipe would not.

use std::{fs::File, io, os::unix::fs::FileExt as _, path::Path, sync::LazyLock};

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use regex::bytes::Regex;

/// The largest size of one run's log, and of the text that one command prints.
pub const TEXT_LIMIT: usize = 16 << 20;
/// The largest size of a plan's JSON, a state or a tool's report.
pub const DATA_LIMIT: usize = 512 << 20;

static STATE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#"\{\s*"version":\s*4,\s*"terraform_version""#).expect("it is a constant"));

/// One of a command's two output streams.
pub struct Spool {
    pub file: File,
    limit: usize,
    /// How far `file` has been read.
    offset: u64,
    /// What has been read, up to `limit` bytes.
    pub kept: Vec<u8>,
    /// How much of `kept` has been handed out for the log.
    logged: usize,
    /// Whether there was more than the limit.
    pub cut: bool,
    /// Where in `kept` a state starts. Nothing from there on is logged.
    pub state_at: Option<usize>,
}

impl Spool {
    pub fn new(folder: &Path, limit: usize) -> io::Result<Self> {
        let file = tempfile::tempfile_in(folder)?;
        fcntl(&file, FcntlArg::F_SETFL(OFlag::O_APPEND))?;
        Ok(Self { file, limit, offset: 0, kept: Vec::new(), logged: 0, cut: false, state_at: None })
    }

    /// Takes in what is new. Past the limit it empties the file instead, so that the disk does not fill.
    pub fn drain(&mut self) {
        let Ok(size) = self.file.metadata().map(|found| found.len()) else { return };
        if size < self.offset {
            // `> /dev/stderr` starts the file over.
            self.offset = 0;
        }
        let (start, fresh) = (self.kept.len(), (size - self.offset) as usize);
        self.kept.resize(start + if self.cut { 0 } else { fresh.min(self.limit - start) }, 0);
        let read = self.file.read_at(&mut self.kept[start..], self.offset).unwrap_or(0);
        self.kept.truncate(start + read);
        self.offset += read as u64;
        if !self.cut && start + fresh > self.limit {
            self.cut = true;
            // Half of a secret would not be recognised.
            self.kept.truncate(self.end_of_lines());
        }
        if self.cut {
            let _ = self.file.set_len(0);
        }
    }

    /// Sets `state_at` if the engine has begun to print a Terraform state, whose secrets must stay out of the log.
    pub fn look_for_state(&mut self) {
        // A state's first lines, which hold no secret, may have been logged already.
        let from = self.logged.saturating_sub(64);
        let found = || STATE.find_at(&self.kept, from).map(|start| start.start());
        self.state_at = self.state_at.or_else(found).map(|start| start.min(self.kept.len()));
    }

    /// The whole lines that the log lacks.
    pub fn new_lines(&mut self) -> String {
        self.unlogged(self.end_of_lines())
    }

    /// All that the log still lacks, with a notice if the output was cut.
    pub fn rest(&mut self) -> String {
        let notice =
            if self.cut { format!("[Terrace cut this output at {} MiB]", self.limit >> 20) } else { String::new() };
        self.unlogged(self.kept.len()) + &notice
    }

    fn end_of_lines(&self) -> usize {
        self.logged + self.kept[self.logged..].iter().rposition(|byte| *byte == b'\n').map_or(0, |last| last + 1)
    }

    fn unlogged(&mut self, end: usize) -> String {
        let end = self.state_at.map_or(end, |start| start.clamp(self.logged, end));
        let start = std::mem::replace(&mut self.logged, end);
        String::from_utf8_lossy(&self.kept[start..end]).into_owned()
    }
}
