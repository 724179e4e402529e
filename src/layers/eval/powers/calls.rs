//! Finds the powers in calls of functions: reads of files, wherever they stand, and Terragrunt's `run_cmd`.

use super::{
    Inspector, is_in_repository,
    site::{Part, Site},
    trace::Trace,
};
use crate::layers::{
    eval::{CHECKOUT, Value, WILDCARD},
    hcl::{Block, Call, Expr, Format, Source, UNPARSED_TEMPLATE, is_file_function},
    module::code_file,
    path,
    powers::PowerKind,
};

/// How deep templates that render templates are followed.
const MOST_NESTED_TEMPLATES: usize = 4;

/// Where a path leads.
pub enum Reach {
    Inside,
    /// With words that are equal for two paths to the same place.
    Outside(Vec<String>),
    Unknown,
}

fn may_have_power(name: &str) -> bool {
    let others = ["find_in_parent_folders", "read_terragrunt_config", "read_tfvars_file", "run_cmd", "templatestring"];
    is_file_function(name) || others.contains(&name) || name == UNPARSED_TEMPLATE
}

impl Inspector<'_, '_, '_> {
    pub(super) fn inspect_calls_in<'e>(&mut self, block: &'e Block, site: &Site<'e>) {
        for attribute in &block.attributes {
            let site = site.on_line(attribute.line);
            self.inspect_calls(&attribute.value, &site.within(&attribute.name, &attribute.value));
        }
    }

    fn inspect_calls<'e>(&mut self, expr: &'e Expr, site: &Site<'e>) {
        let is_watched = |part: &Expr| matches!(part, Expr::Call(call) if may_have_power(&call.name));
        if !expr.contains(&is_watched) || !self.evaluator.spend(10) {
            return;
        }
        if let Expr::Call(call) = expr {
            self.inspect_call(call, expr, site);
        }
        site.parts_of(expr).iter().for_each(|(part, site)| self.inspect_calls(part, site));
    }

    fn inspect_call<'e>(&mut self, call: &'e Call, expr: &'e Expr, site: &Site<'e>) {
        let reader = format!("`{}()`", call.name);
        match (call.name.as_str(), &call.arguments[..]) {
            ("run_cmd", words) => {
                let words: Vec<_> = words.iter().map(|word| ("word", word)).collect();
                self.add_program("the program of `run_cmd()`", &words, site, Trace::default());
            }
            (UNPARSED_TEMPLATE, [Expr::Verbatim(text), ..]) if text.contains("file") || text.contains("run_cmd") => {
                self.add_unknown("a template that Terrace cannot parse", expr, site);
            }
            ("fileset", [folder, pattern]) => {
                let joined = Expr::Template(vec![folder.clone(), Expr::Text("/".into()), pattern.clone()]);
                // Alternatives in braces may each lead elsewhere.
                let climbs = |text: &str| text.split_once('{').is_some_and(|(_, rest)| rest.contains(".."));
                let value = self.value(&joined, site);
                let value = value.map_text(|text| if climbs(text) { Value::Unknown } else { Value::text(text) });
                self.inspect_read_of(&value, &reader, &joined, site);
            }
            // Terragrunt goes on looking above the repository.
            ("find_in_parent_folders", [name, ..]) => {
                let has_folder = self.value(name, site).texts().iter().any(|text| text.contains(['/', WILDCARD]));
                if has_folder && !self.value(expr, site).texts().iter().any(|found| found.starts_with(CHECKOUT)) {
                    self.inspect_read_of(&Value::Unknown, &reader, name, site);
                }
            }
            ("templatefile", [file, variables]) => {
                self.inspect_read(&reader, file, site);
                let (file, at) = (self.value(file, site), self.position(site));
                // A path that is only partly known may mean many templates. The code beside them is none.
                let is_exact = file.texts().iter().all(|text| !text.contains(WILDCARD));
                let templates = self.files_recorded_by(|evaluator| drop(evaluator.read("templatefile", &file, &at)));
                for template in templates.keys().filter(|file| is_exact || code_file(path::name(file)).is_none()) {
                    self.inspect_template_file(template, variables, site);
                }
            }
            ("templatestring", [template, variables]) => self.inspect_template_text(template, variables, site),
            (name, [file, ..]) if may_have_power(name) && name != UNPARSED_TEMPLATE => {
                self.inspect_read(&reader, file, site);
            }
            _ => {}
        }
    }

    fn inspect_template_text<'e>(&mut self, template: &'e Expr, variables: &'e Expr, site: &Site<'e>) {
        for option in self.value(template, site).options() {
            match option {
                Value::Content(file) => self.inspect_template_file(file, variables, site),
                Value::Text(text) if !text.contains(WILDCARD) => {
                    self.inspect_template(&Source::parse(text.as_bytes(), Format::Template), variables, site);
                }
                Value::Null => {}
                _ => self.add_unknown("a template that only the plan can know", template, site),
            }
        }
    }

    fn inspect_template_file(&mut self, file: &str, variables: &Expr, site: &Site) {
        if self.evaluator.tree.file(file).is_some() {
            let source = self.evaluator.sources.parse(file, Format::Template);
            self.inspect_template(&source, variables, &Site { file: file.into(), line: 1, ..site.clone() });
        }
    }

    fn inspect_template(&mut self, template: &Source, variables: &Expr, site: &Site) {
        let depth = site.bindings.iter().filter(|binding| binding.part == Part::Variables).count();
        match template.value() {
            Some(body) if depth < MOST_NESTED_TEMPLATES => {
                self.inspect_calls(body, &site.clone().with("", Part::Variables, variables));
            }
            Some(Expr::Null | Expr::Text(_)) => {}
            _ => {
                let content = self.files_recorded_by(|evaluator| drop(evaluator.follow(&site.file, &None)));
                let mut trace = self.trace_of(variables, site);
                trace.write_files(content);
                self.add(PowerKind::Unknown, "a template that is too large or too deeply nested".into(), site, trace);
            }
        }
    }

    /// Records a power if `reader`, such as a function, is given a path that may lie outside the repository.
    pub(super) fn inspect_read(&mut self, reader: &str, path: &Expr, site: &Site) {
        let value = self.value(path, site);
        self.inspect_read_of(&value, reader, path, site);
    }

    /// `value` is what the expression `path` may be.
    pub(super) fn inspect_read_of(&mut self, value: &Value, reader: &str, path: &Expr, site: &Site) {
        let mut is_unknown = false;
        for text in value.texts() {
            match self.reach_of(&text, site.scope) {
                Reach::Inside => {}
                Reach::Unknown => is_unknown = true,
                Reach::Outside(words) => {
                    let shown = if path.is_constant() { format!("`{text}`, which lies") } else { "a path".into() };
                    let trace = self.trace_of_value(words, path, site);
                    self.add(PowerKind::Read, format!("{reader} reads {shown} outside the repository"), site, trace);
                }
            }
        }
        // The evaluator takes the fallback of Terragrunt's `get_env`, where the run may have the variable.
        if is_unknown || !self.unit.is_empty() {
            let mut trace = Trace::default();
            trace.ignores_file_names = true;
            self.trace(path, &[], site, &mut trace);
            self.follow_references(&mut trace);
            if is_unknown || trace.reads_environment {
                self.add(PowerKind::Read, format!("{reader} reads a path that only the plan can know"), site, trace);
            }
        }
    }

    pub(super) fn reach_of(&self, text: &str, scope: usize) -> Reach {
        // The evaluator gives `/` for any absolute path that it has lost track of.
        if text.contains(WILDCARD) || text == "/" {
            return Reach::Unknown;
        }
        let bases = &self.evaluator.scopes[scope].bases;
        let candidates = self.evaluator.candidate_paths(text, bases);
        let leaves = |candidate: &String| {
            self.evaluator.tree.resolve(candidate).target.is_none() && !self.passes_broken_link(candidate)
        };
        if text.is_empty() || !(candidates.is_empty() || candidates.iter().any(leaves)) {
            return Reach::Inside;
        }
        let depth = (!text.starts_with(['/', '~'])).then(|| path::segments(&bases[0]).count().to_string());
        Reach::Outside(depth.into_iter().chain([text.to_owned()]).collect())
    }

    /// A run's checkout breaks the repository's links that lead out of it, so nothing can be read through one.
    pub(super) fn passes_broken_link(&self, path: &str) -> bool {
        let tree = self.evaluator.tree;
        tree.resolve(path).links.iter().any(|link| is_in_repository(link) && tree.resolve(link).target.is_none())
    }

    /// Records code that cannot be worked out, which is new unless the default branch has the very same.
    pub(super) fn add_unknown(&mut self, what: &str, expr: &Expr, site: &Site) {
        let trace = self.trace_of(expr, site);
        self.add(PowerKind::Unknown, what.to_owned(), site, trace);
    }
}
