//! Writes a run's log, with the secrets masked that the run knows of.
//!
//! A log is shown while its run goes on, but some secrets become known only after they were printed: those in the state
//! when the plan has ended, and those that an apply generates when the apply has. Until then the log is held. It shows
//! the commands and the engine's progress at once, and all other output when it is released.

use std::{
    fs::File,
    io::{self, Write as _},
    path::Path,
    sync::{LazyLock, Mutex, MutexGuard, PoisonError},
};

use regex::Regex;

use super::{
    mask::{Masks, Secrets},
    output::TEXT_LIMIT,
    pattern,
    planfile::text::{ADDRESS, replace_keys},
};

/// How many bytes of the output so far are kept, to find a secret that is split between two parts of it.
const CONTEXT: usize = 2048;

/// A line on the progress of one resource. The first group is the line without the resource's id.
static PROGRESS: LazyLock<Regex> = LazyLock::new(|| {
    let step = r"(?:Refreshing state|Still [a-z]+|[A-Z][a-z]+ing)\.\.\.|[A-Z][a-z]+ complete after \w+";
    pattern(&format!(r"^({ADDRESS}(?: \(deposed object \w+\))?: (?:{step})(?: \[\w+ elapsed\])?)(?: \[\w+=.*\])?$"))
});

pub struct Log(Mutex<Writer>);

struct Writer {
    file: File,
    /// How many bytes the file has.
    size: usize,
    masks: Masks,
    /// The end of what commands have printed, unmasked.
    context: String,
    held: Option<Held>,
}

/// The output that waits for the log's release, unmasked.
#[derive(Default)]
struct Held {
    /// Each command with what it printed, in the order in which they began to print.
    commands: Vec<(String, String)>,
    size: usize,
}

impl Log {
    pub fn create(path: &Path) -> io::Result<Self> {
        let file = File::create_new(path)?;
        Ok(Self(Mutex::new(Writer { file, size: 0, masks: Masks::default(), context: String::new(), held: None })))
    }

    /// Masks these secrets from now on, and in what is held.
    pub fn hide(&self, secrets: &Secrets) {
        self.writer().masks.add(secrets);
    }

    pub fn mask(&self, text: &str) -> String {
        self.writer().masks.apply(text)
    }

    /// Adds a line of Terrace's own, which is never held.
    pub fn note(&self, text: &str) {
        self.writer().write_whole(text);
    }

    /// Adds whole lines that `command` has printed.
    pub fn printed(&self, command: &str, lines: &str) {
        if lines.is_empty() {
            return;
        }
        let writer = &mut *self.writer();
        if let Some(held) = &mut writer.held {
            let progress = held.keep(command, lines);
            writer.write_whole(&progress);
        } else {
            let masked = writer.masks.apply_to_part(&writer.context, lines);
            writer.write(masked);
            writer.context += lines;
            writer.context.drain(..writer.context.ceil_char_boundary(writer.context.len().saturating_sub(CONTEXT)));
        }
    }

    pub fn hold(&self) {
        self.writer().held.get_or_insert_default();
    }

    pub fn is_held(&self) -> bool {
        self.writer().held.is_some()
    }

    /// Writes what was held. Does nothing if the log is not held.
    pub fn release(&self) {
        let mut writer = self.writer();
        for (command, printed) in writer.held.take().unwrap_or_default().commands {
            if !printed.trim().is_empty() {
                writer.write_whole(&format!("\n[Output of `{command}`]\n{}", printed.trim_start_matches('\n')));
            }
        }
    }

    /// Drops what was held, for a run that ended before its secrets could be learnt. Does nothing if the log is not held.
    pub fn discard(&self) {
        let mut writer = self.writer();
        if writer.held.take().is_some() {
            writer.write_whole(
                "[Terrace left out the rest of the output, which may hold secrets that it could not learn]",
            );
        }
    }

    fn writer(&self) -> MutexGuard<'_, Writer> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Writer {
    fn write_whole(&mut self, text: &str) {
        self.write(self.masks.apply(text));
    }

    /// A full disk costs the log its end, and must not stop an apply half way.
    fn write(&mut self, mut masked: String) {
        if masked.is_empty() || self.size > TEXT_LIMIT {
            return;
        }
        let room = TEXT_LIMIT - self.size;
        if masked.len() > room {
            masked.truncate(masked.floor_char_boundary(room));
            masked += &format!("\n[Terrace cut the log here, at {} MiB]", TEXT_LIMIT >> 20);
        }
        if !masked.ends_with('\n') {
            masked.push('\n');
        }
        self.size += masked.len();
        let _ = self.file.write_all(masked.as_bytes());
    }
}

impl Held {
    /// Keeps the lines for later, and returns the progress that can be shown now. An id or an instance's key may be a
    /// secret, so a line that has one is shown without it, and kept whole.
    fn keep(&mut self, command: &str, lines: &str) -> String {
        let (mut progress, mut kept) = (String::new(), String::new());
        for line in lines.lines() {
            let shown = PROGRESS.captures(line).map(|found| replace_keys(&found[1], |_| "[…]".into()));
            if shown.as_deref() != Some(line) {
                kept.extend([line, "\n"]);
            }
            progress.extend(shown.map(|shown| shown + "\n"));
        }
        // The log has no room for more.
        if self.size <= TEXT_LIMIT {
            self.size += kept.len();
            match self.commands.iter_mut().rfind(|(earlier, _)| earlier == command) {
                Some((_, printed)) => *printed += &kept,
                None => self.commands.push((command.to_owned(), kept)),
            }
        }
        progress
    }
}
