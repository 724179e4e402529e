//! Reads shell commands without running them, and hands those of the engine to a `Session`. It follows variables and
//! the working folder, and takes every branch and function in the order of the text. What only a run could tell, such
//! as an argument of the script, becomes a parameter.

use std::{
    collections::{BTreeMap, HashMap},
    iter::Peekable,
    str::Chars,
};

use super::engine::{Invocation, Session, absolute, change_dir};
use crate::layers::{
    evidence::label,
    parameters::{Parameters, Range, has_parameter},
    path,
};

/// Stands in a word for a space at which the shell divides it.
const SPLIT: char = '\u{1}';
const MAX_NESTING: usize = 32;
const MAX_VALUE_BYTES: usize = 4 << 10;
const MAX_EXPORTED: usize = 200;

/// Words that may come before a command or an assignment.
const KEYWORDS: [&str; 14] =
    ["if", "then", "else", "elif", "do", "while", "until", "!", "{", "local", "readonly", "declare", "export", "-r"];

/// The commands of one script, CI job or Make target.
pub struct Shell<'a> {
    pub parameters: &'a mut Parameters,
    /// The variables that all commands get and pass on to the engine.
    exported: BTreeMap<String, String>,
    /// The other variables that all commands know.
    given: HashMap<String, String>,
    session: Session,
}

impl<'a> Shell<'a> {
    pub fn new(parameters: &'a mut Parameters) -> Self {
        Self { parameters, exported: BTreeMap::new(), given: HashMap::new(), session: Session::default() }
    }

    pub fn give(&mut self, name: &str, value: &str) {
        self.given.insert(name.to_owned(), value.to_owned());
    }

    pub fn export(&mut self, name: &str, value: &str) {
        if self.exported.len() < MAX_EXPORTED && value.len() <= MAX_VALUE_BYTES {
            self.exported.insert(name.to_owned(), value.to_owned());
        }
    }

    /// Reads `text` as one process that starts in the folder `dir`. Returns what its last command prints, if known.
    pub fn run(&mut self, dir: &str, text: &str) -> Option<String> {
        let mut process = Process {
            chars: text.chars().peekable(),
            shell: self,
            variables: HashMap::new(),
            dir: Some(dir.to_owned()),
            earlier_dirs: Vec::new(),
            open_conditions: 0,
            set_in_condition: Vec::new(),
            here_document: None,
            depth: 0,
        };
        process.commands(None)
    }

    pub fn finish(self) -> Vec<Invocation> {
        self.session.finish()
    }
}

/// The value of a variable that has a default, and that the caller may set. If the variable chooses an environment, the
/// default is only one of its values.
pub fn overridable(parameters: &mut Parameters, name: &str, default: &str) -> String {
    let is_choice = |word: &str| {
        ["env", "environment", "stage", "workspace", "account", "region", "tier"].contains(&&*word.to_lowercase())
    };
    match default {
        "" => parameters.named(name, Range::Any),
        _ if has_parameter(default) || default.contains(['/', ' ', '.']) => default.to_owned(),
        _ if label::is_environment(default) || label::words(name).any(is_choice) => {
            parameters.named(name, Range::Default(default.to_owned()))
        }
        _ => default.to_owned(),
    }
}

struct Process<'a, 'p> {
    chars: Peekable<Chars<'a>>,
    shell: &'a mut Shell<'p>,
    variables: HashMap<String, String>,
    /// None while the working folder is outside the repository.
    dir: Option<String>,
    earlier_dirs: Vec<Option<String>>,
    open_conditions: usize,
    /// These variables are not known after the outermost condition, since any branch may have been taken.
    set_in_condition: Vec<String>,
    /// The word that ends the here-document which starts on the next line.
    here_document: Option<String>,
    depth: usize,
}

impl Process<'_, '_> {
    /// Reads commands up to `end`, which closes a subshell. Returns what the last of them prints, if that is known.
    fn commands(&mut self, end: Option<char>) -> Option<String> {
        let (mut words, mut output) = (Vec::new(), None);
        loop {
            let next = self.chars.peek().copied();
            match next {
                Some('#') => while self.chars.next_if(|c| *c != '\n').is_some() {},
                Some(' ' | '\t' | '\r') => drop(self.chars.next()),
                Some('<' | '>') => {
                    words.pop_if(|last: &mut String| last == "1" || last == "2");
                    self.redirection(end);
                }
                Some(c) if next != end && !"\n;&|()".contains(c) => words.push(self.word(end)),
                _ => {
                    self.chars.next();
                    words.retain(|word| !word.is_empty());
                    if !words.is_empty() {
                        output = self.command(std::mem::take(&mut words));
                    }
                    match next {
                        _ if next.is_none() || next == end => return output,
                        Some('(') => drop(self.subshell(')')),
                        Some('\n') => self.skip_here_document(),
                        _ => {}
                    }
                }
            }
        }
    }

    fn subshell(&mut self, end: char) -> Option<String> {
        if self.depth >= MAX_NESTING {
            return None;
        }
        let dir = self.dir.clone();
        self.depth += 1;
        let output = self.commands(Some(end));
        (self.dir, self.depth) = (dir, self.depth - 1);
        output
    }

    fn redirection(&mut self, end: Option<char>) {
        let sign: String = std::iter::from_fn(|| self.chars.next_if(|c| "<>&-".contains(*c))).collect();
        while self.chars.next_if_eq(&' ').is_some() {}
        let target = self.word(end);
        if matches!(&*sign, "<<" | "<<-") && target.starts_with(char::is_alphabetic) {
            self.here_document = Some(target);
        }
    }

    fn skip_here_document(&mut self) {
        let Some(end) = self.here_document.take() else { return };
        while self.chars.peek().is_some() {
            if String::from_iter(self.chars.by_ref().take_while(|c| *c != '\n')).trim() == end {
                return;
            }
        }
    }

    /// Follows one command, and returns what it prints.
    fn command(&mut self, words: Vec<String>) -> Option<String> {
        self.follow_conditions(&words);
        let start = words.iter().position(|word| !KEYWORDS.contains(&&**word))?;
        let assignments = Vec::from_iter(words[start..].iter().map_while(|word| assignment(word)));
        let rest = words[start + assignments.len()..].iter().flat_map(|word| word.split(SPLIT));
        let rest: Vec<_> = rest.filter(|word| !word.is_empty()).map(str::to_owned).collect();
        let Some((program, arguments)) = rest.split_first() else {
            assignments.into_iter().for_each(|(name, value)| self.assign(name, value));
            return None;
        };
        let operand = arguments.iter().find(|word| !word.starts_with('-'));
        match (program.as_str(), operand) {
            ("cd" | "pushd", Some(folder)) => {
                let entered = change_dir(self.dir.as_deref().unwrap_or("."), folder);
                self.earlier_dirs.push(std::mem::replace(&mut self.dir, entered));
            }
            ("cd" | "popd", None) => self.dir = self.earlier_dirs.pop().flatten(),
            ("for", Some(name)) => self.start_loop(name, arguments.get(2..).unwrap_or_default()),
            ("pwd", _) => return self.dir.as_deref().map(absolute),
            ("echo", Some(_)) => return Some(arguments.join(" ")),
            ("dirname", Some(file)) => return Some(format!("{file}/..")),
            ("basename", Some(file)) => return Some(path::name(&path::join(".", file)?).to_owned()),
            ("realpath" | "readlink", Some(file)) => return Some(absolute(&change_dir(self.dir.as_deref()?, file)?)),
            ("git", _) if arguments.iter().any(|word| word == "--show-toplevel") => return Some(absolute(".")),
            _ => {
                let Shell { exported, session, .. } = &mut *self.shell;
                let env = || {
                    let mut env = exported.clone();
                    for name in ["TF_WORKSPACE", "TF_CLI_ARGS", "TF_CLI_ARGS_init", "TF_CLI_ARGS_plan"] {
                        env.extend(self.variables.get(name).map(|value| (name.to_owned(), value.clone())));
                    }
                    env.extend(assignments.into_iter().map(|(name, value)| (name.to_owned(), value)));
                    env
                };
                session.run(&rest, self.dir.as_deref()?, env);
            }
        }
        None
    }

    fn follow_conditions(&mut self, words: &[String]) {
        match words.iter().map(String::as_str).find(|word| !matches!(*word, "then" | "else" | "do" | "{")) {
            Some("if" | "case") => self.open_conditions += 1,
            Some("fi" | "esac") => self.open_conditions = self.open_conditions.saturating_sub(1),
            _ => {}
        }
        if self.open_conditions > 0 {
            return;
        }
        for name in std::mem::take(&mut self.set_in_condition) {
            self.variables.insert(name, self.shell.parameters.fresh());
        }
    }

    fn assign(&mut self, name: &str, value: String) {
        let (name, value) = match name.strip_suffix('+') {
            Some(name) => (name, format!("{} {value}", self.variables.get(name).map_or("", String::as_str))),
            None => (name, value),
        };
        // A var file that is added under a condition, mostly that it exists, is taken to be there.
        let adds_var_file =
            value.contains("-var-file") && self.variables.get(name).is_some_and(|it| value.starts_with(it));
        if self.open_conditions > 0 && !adds_var_file {
            self.set_in_condition.push(name.to_owned());
        }
        let value = if value.len() > MAX_VALUE_BYTES { self.shell.parameters.fresh() } else { value };
        self.variables.insert(name.to_owned(), value);
    }

    fn start_loop(&mut self, name: &str, items: &[String]) {
        let is_plain = |item: &String| !item.contains('*') && !has_parameter(item);
        let value = match items {
            [pattern] if pattern.contains('*') => pattern.replace('*', &self.shell.parameters.fresh()),
            [_, ..] if items.iter().all(is_plain) => self.shell.parameters.named(name, Range::OneOf(items.to_vec())),
            _ => self.shell.parameters.fresh(),
        };
        self.variables.insert(name.to_owned(), value);
    }

    fn word(&mut self, end: Option<char>) -> String {
        let (mut word, mut quote) = (String::new(), None);
        let ends_word = |c: char| Some(c) == end || "\n;&|() \t\r<>".contains(c);
        while let Some(c) = self.chars.next_if(|c| quote.is_some() || !ends_word(*c)) {
            match (c, quote) {
                (_, Some(open)) if c == open => quote = None,
                ('"' | '\'', None) => quote = Some(c),
                (_, Some('\'')) => word.push(c),
                ('\\', _) => word.extend(self.chars.next().filter(|escaped| *escaped != '\n')),
                ('$' | '`', _) => {
                    let value = if c == '`' { self.substitution('`') } else { self.expansion() };
                    let value = if word.len() > MAX_VALUE_BYTES { self.shell.parameters.fresh() } else { value };
                    word += &if quote.is_some() { value } else { value.replace([' ', '\n'], &SPLIT.to_string()) };
                }
                _ => word.push(c),
            }
        }
        if word.ends_with('=') && self.chars.next_if_eq(&'(').is_some() {
            word += &self.array();
        }
        word
    }

    /// The items of an array, with spaces between them.
    fn array(&mut self) -> String {
        let mut items = Vec::new();
        self.depth += 1;
        while self.depth < MAX_NESTING && self.chars.peek().is_some_and(|c| *c != ')') {
            match self.word(None) {
                item if item.is_empty() => drop(self.chars.next_if(|c| *c != ')')),
                item => items.push(item),
            }
        }
        self.depth -= 1;
        self.chars.next();
        items.join(" ")
    }

    fn substitution(&mut self, end: char) -> String {
        self.subshell(end).unwrap_or_else(|| self.shell.parameters.fresh())
    }

    /// Reads what follows a `$`, and returns its value.
    fn expansion(&mut self) -> String {
        if self.chars.next_if_eq(&'(').is_some() {
            return self.substitution(')');
        }
        let is_braced = self.chars.next_if_eq(&'{').is_some();
        let name: String = std::iter::from_fn(|| self.chars.next_if(|c| is_name_char(*c))).collect();
        let known = match &*name {
            "PWD" => self.dir.as_deref().map(absolute),
            name => self.variables.get(name).or(self.shell.exported.get(name)).or(self.shell.given.get(name)).cloned(),
        };
        let modifier = if is_braced { self.modifier() } else { String::new() };
        if name.is_empty() && !is_braced {
            self.chars.next_if(|c| "@*#?!".contains(*c));
        }
        let parameters = &mut *self.shell.parameters;
        let modifier = modifier.trim_start_matches("[0]").trim_start_matches(':');
        match (known, modifier.strip_prefix(['-', '='])) {
            (Some(value), _) if modifier == "[@]" || modifier == "[*]" => value.replace(' ', &SPLIT.to_string()),
            (Some(file), _) if modifier == "%/*" => format!("{file}/.."),
            (Some(value), default) if default.is_some() || modifier.is_empty() || modifier.starts_with('?') => value,
            (None, Some(default)) => overridable(parameters, &name, default),
            (None, None) if modifier.is_empty() || modifier.starts_with('?') => parameters.named(&name, Range::Any),
            _ => parameters.fresh(),
        }
    }

    /// What follows a variable's name up to the closing brace, such as `:-dev`.
    fn modifier(&mut self) -> String {
        let mut modifier = String::new();
        self.depth += 1;
        while let Some(c) = self.chars.next().filter(|c| *c != '}') {
            match c {
                '$' if self.depth < MAX_NESTING && modifier.len() < MAX_VALUE_BYTES => modifier += &self.expansion(),
                '"' | '\'' => {}
                _ => modifier.push(c),
            }
        }
        self.depth -= 1;
        modifier
    }
}

fn is_name_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

/// The name and value of `NAME=value`. The name of `NAME+=value` keeps its `+`.
fn assignment(word: &str) -> Option<(&str, String)> {
    let (name, value) = word.split_once('=')?;
    let is_name = !name.is_empty() && name.trim_end_matches('+').chars().all(is_name_char);
    is_name.then(|| (name, value.replace(SPLIT, " ")))
}
