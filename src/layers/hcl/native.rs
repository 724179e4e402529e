//! Parses HCL's native syntax with tree-sitter, and converts the result to Terrace's own `Block`s and `Expr`s. The
//! files come from pull requests and may be huge, broken or nested without end, so depth and work are limited, and a
//! file with errors still gives the blocks that can be made out.

use std::{
    ops::ControlFlow,
    sync::{Arc, LazyLock},
};

use regex::Regex;
use tree_sitter::{Node, ParseOptions, Parser, Tree};

use super::{
    Attribute, Block, Call, Expr, For, ParseProblem, Source, TOP,
    operators::{self, Token},
    weight::{self, MAX_FILE_WEIGHT},
};
use crate::layers::Limit;

const MAX_DEPTH: usize = 64;
/// The parser reports after every hundred steps, and valid code takes a few steps per byte.
const BYTES_PER_REPORT: usize = 10;
/// Enough for an ordinary block of 1 MB. The parser has taken about 140 MB by then.
const MAX_REPORTS: usize = 20_000;
/// A large file is parsed in parts of about this size.
const PART_BYTES: usize = 64 << 10;
/// Going on after an error is slow, but saves most of a block that the engine accepts and this grammar does not.
const MAX_RECOVERY_BYTES: usize = 16 << 10;

/// The name of a made-up function, whose call stands for a template that does not parse.
pub const UNPARSED_TEMPLATE: &str = "unparsed template";

/// Whether operators such as `==` are kept in the tree, or give an expression of unknown value. Only Terragrunt's
/// conditions are ever decided, so in Terraform code keeping them would be work for nothing.
#[derive(Clone, Copy, PartialEq)]
pub enum Operators {
    Parsed,
    Opaque,
}

pub fn parse(text: &str, operators: Operators) -> Source {
    // The parser needs some 200 bytes of memory for each byte of text, so a large file is parsed in parts. A cut within
    // a string or a comment shows as a syntax error, and the file is then parsed whole.
    let mut source = parse_in_parts(text, PART_BYTES, operators);
    if source.problem == Some(ParseProblem::Syntax) && text.len() > PART_BYTES {
        source = parse_part(text, 1, operators);
    }
    if source.problem == Some(ParseProblem::Syntax) {
        // One mistake can swallow the rest of a file, so each block gets a chance of its own.
        let by_block = parse_in_parts(text, 1, operators);
        (source.blocks, source.problem) = (by_block.blocks, by_block.problem.max(source.problem));
    }
    source
}

/// Parses the text in parts of at least `least` bytes, cutting before blocks that start a line.
fn parse_in_parts(text: &str, least: usize, operators: Operators) -> Source {
    static BLOCK_START: LazyLock<Regex> = LazyLock::new(|| pattern(r#"(?m)^[a-z_]+( +"[^"\n]*")* *\{"#));
    let (mut source, mut start, mut line, mut weight) = (Source::default(), 0, 1, 0);
    while start < text.len() {
        let next = (start + least < text.len()).then(|| BLOCK_START.find_at(text, start + least)).flatten();
        let end = next.map_or(text.len(), |block| block.start());
        let part = parse_part(&text[start..end], line, operators);
        line += text[start..end].matches('\n').count() as u32;
        weight += weight::of_blocks(&part.blocks);
        if weight > MAX_FILE_WEIGHT {
            return guess(text, ParseProblem::TooLarge(Limit::Values));
        }
        source.blocks.extend(part.blocks);
        (source.problem, start) = (source.problem.max(part.problem), end);
    }
    source
}

/// For text that cannot be parsed: finds a backend and calls of local modules by patterns.
pub fn guess(text: &str, problem: ParseProblem) -> Source {
    static BACKEND: LazyLock<Regex> =
        LazyLock::new(|| pattern(r#"(?m)(?:^|\{)[ \t]*(?:backend +["\w]|cloud *\{)|"(?:backend|cloud)"\s*:\s*[{\[]"#));
    static MODULE: LazyLock<Regex> = LazyLock::new(|| pattern(r#"(?m)^[ \t]*source *= *"(\.\.?/[^"$\n]*)""#));
    let unknown = || ("backend".to_owned(), Expr::Opaque(Vec::new()));
    let backend = BACKEND.is_match(text).then(|| Block::new("terraform", Vec::new(), [unknown()]));
    let modules = MODULE
        .captures_iter(text)
        .map(|found| Block::new("module", Vec::new(), [("source".to_owned(), Expr::Text(found[1].to_owned()))]));
    Source { blocks: backend.into_iter().chain(modules).map(Arc::new).collect(), ..Source::unparsed(problem) }
}

/// Parses text in which `${` and `%{` start interpolations and directives.
pub fn template(text: &str) -> Expr {
    if !text.contains("${") && !text.contains("%{") {
        return Expr::Text(text.to_owned());
    }
    const END: &str = "END_OF_THE_TEMPLATE";
    let source = parse_part(&format!("text = <<{END}\n{text}\n{END}"), 1, Operators::Opaque);
    match source.blocks.first().and_then(|block| block.get("text")).cloned() {
        Some(parsed) if source.problem.is_none() && !text.contains(END) => parsed,
        parsed => Expr::call(UNPARSED_TEMPLATE, [Expr::Verbatim(text.to_owned())].into_iter().chain(parsed).collect()),
    }
}

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the pattern is a constant")
}

/// Parses text that starts on `first_line` of its file, in one go. On a syntax error, what `guess` finds is added to the
/// blocks that did parse.
fn parse_part(text: &str, first_line: u32, operators: Operators) -> Source {
    // The grammar wants a line end after a heredoc.
    let text = &format!("{text}\n");
    let tree = match syntax_tree(text) {
        Ok(tree) => tree,
        Err(problem) => return guess(text, problem),
    };
    let mut reader = Reader { text, operators, too_deep: false };
    let (mut blocks, mut top) = (Vec::new(), Vec::new());
    let line_of = |node: Node<'_>| first_line + node.start_position().row as u32;
    for item in items(tree.root_node()) {
        let (mut names, value) = reader.item(item, 0);
        match (item.kind(), value) {
            ("block", Expr::Object(entries)) if !names.is_empty() => {
                let attributes = entries.into_iter().zip(items(item)).filter_map(|((key, value), node)| {
                    Some(Attribute::new(key.text()?.to_owned(), value, line_of(node)))
                });
                blocks.push(Block::at(line_of(item), &names.remove(0), names, attributes));
            }
            (_, value) => top.extend(names.pop().map(|name| Attribute::new(name, value, line_of(item)))),
        }
    }
    blocks.extend((!top.is_empty()).then(|| Block::at(first_line, TOP, Vec::new(), top)));
    let mut source = if tree.root_node().has_error() { guess(text, ParseProblem::Syntax) } else { Source::default() };
    source.blocks.extend(blocks.into_iter().map(Arc::new));
    source.problem = reader.too_deep.then_some(ParseProblem::TooLarge(Limit::Nesting)).or(source.problem);
    source
}

/// Gives up after a number of steps, not a time, so that every worker comes to the same result.
fn syntax_tree(text: &str) -> Result<Tree, ParseProblem> {
    let mut parser = Parser::new();
    parser.set_language(&tree_sitter_hcl::LANGUAGE.into()).expect("the grammar fits the library");
    let (mut reports, mut has_error) = (0, false);
    let mut progress = |state: &tree_sitter::ParseState| {
        (reports, has_error) = (reports + 1, has_error || state.has_error());
        let stop = has_error && text.len() > MAX_RECOVERY_BYTES
            || reports > (10 + text.len() / BYTES_PER_REPORT).min(MAX_REPORTS);
        if stop { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    };
    let options = ParseOptions::new().progress_callback(&mut progress);
    let tree =
        parser.parse_with_options(&mut |at, _| text.as_bytes().get(at..).unwrap_or_default(), None, Some(options));
    tree.ok_or(if has_error { ParseProblem::Syntax } else { ParseProblem::TooLarge(Limit::BlockSize) })
}

fn children(node: Node<'_>) -> Vec<Node<'_>> {
    node.named_children(&mut node.walk()).filter(|child| child.kind() != "comment").collect()
}

fn children_of_kind<'t>(node: Node<'t>, kind: &str) -> Vec<Node<'t>> {
    node.named_children(&mut node.walk()).filter(|child| child.kind() == kind).collect()
}

/// The attributes and blocks of a file or a block.
fn items(node: Node<'_>) -> Vec<Node<'_>> {
    children_of_kind(node, "body").into_iter().flat_map(children).collect()
}

/// Converts tree-sitter's nodes to expressions.
struct Reader<'a> {
    text: &'a str,
    operators: Operators,
    /// Set once nesting has passed `MAX_DEPTH`, which means that part of the code was left out.
    too_deep: bool,
}

impl Reader<'_> {
    fn text_of(&self, node: Node<'_>) -> &str {
        self.text.get(node.byte_range()).unwrap_or_default()
    }

    /// An attribute's name and value, or a block's kind and labels and its body.
    fn item(&mut self, node: Node<'_>, depth: usize) -> (Vec<String>, Expr) {
        let parts = children(node);
        let names = parts.iter().filter(|part| matches!(part.kind(), "identifier" | "string_lit"));
        let names = names.take(MAX_DEPTH / 8).map(|name| self.text_of(*name).trim_matches('"').to_owned()).collect();
        if let Some(value) = parts.iter().find(|part| part.kind() == "expression") {
            return (names, self.expr(*value, depth));
        }
        if depth > MAX_DEPTH {
            self.too_deep = true;
            return (names, Expr::Null);
        }
        let entries = items(node).into_iter().filter_map(|item| {
            let (mut names, mut value) = self.item(item, depth + 2);
            while names.len() > 1 {
                value = Expr::Object(vec![(Expr::Text(names.pop()?), value)]);
            }
            Some((Expr::Text(names.pop()?), value))
        });
        (names, Expr::Object(entries.collect()))
    }

    fn exprs(&mut self, node: Node<'_>, depth: usize) -> Vec<Expr> {
        children_of_kind(node, "expression").into_iter().map(|child| self.expr(child, depth)).collect()
    }

    /// An `expression` node is a term followed by its attributes and indexes.
    fn expr(&mut self, node: Node<'_>, depth: usize) -> Expr {
        if depth > MAX_DEPTH {
            self.too_deep = true;
            return Expr::Opaque(Vec::new());
        }
        let parts = children(node);
        let Some((term, steps)) = parts.split_first() else { return Expr::Null };
        if steps.iter().any(|step| step.kind() == "splat") {
            return self.opaque(node, depth);
        }
        if term.kind() == "operation" {
            return self.operation(node, depth).unwrap_or_else(|| self.opaque(node, depth));
        }
        self.term_with_steps(*term, steps, depth)
    }

    fn term_with_steps(&mut self, term: Node<'_>, steps: &[Node<'_>], depth: usize) -> Expr {
        let term = self.term(term, depth + 1);
        let steps = steps.iter().filter_map(|step| step.named_child(0)).map(|step| match step.kind() {
            "new_index" => self.exprs(step, depth + 1).pop().unwrap_or(Expr::Null),
            _ => Expr::Text(self.text_of(step).trim_start_matches('.').to_owned()),
        });
        let steps: Vec<_> = steps.collect();
        if steps.is_empty() { term } else { Expr::Steps(Box::new(term), steps) }
    }

    /// The grammar reads `a.b == c.d` as `(a.b == c).d`, so its tree is flattened and put together anew.
    /// None for an operation that is to stay opaque.
    fn operation(&mut self, node: Node<'_>, depth: usize) -> Option<Expr> {
        if self.operators == Operators::Opaque {
            return None;
        }
        let (mut leaves, mut pending) = (Vec::new(), vec![node]);
        while let Some(part) = pending.pop() {
            match part.kind() {
                "splat" => return None,
                "comment" | "(" | ")" => {}
                kind if part == node || kind.ends_with("operation") => {
                    pending.extend(Vec::from_iter(part.children(&mut part.walk())).into_iter().rev());
                }
                _ => leaves.push(part),
            }
        }
        let depth = depth + leaves.iter().filter(|leaf| !leaf.is_named()).count();
        if depth > MAX_DEPTH / 2 {
            return None;
        }
        let runs = leaves.chunk_by(|_, next| matches!(next.kind(), "get_attr" | "index"));
        let tokens = runs.map(|run| match run[0].is_named() {
            true => Token::Operand(self.term_with_steps(run[0], &run[1..], depth)),
            false => Token::Operator(self.text_of(run[0]).to_owned()),
        });
        Some(operators::parse(tokens.collect()))
    }

    fn term(&mut self, node: Node<'_>, depth: usize) -> Expr {
        let node = match node.kind() {
            "literal_value" | "template_expr" | "collection_value" | "for_expr" => node.named_child(0).unwrap_or(node),
            _ => node,
        };
        match node.kind() {
            "expression" => self.expr(node, depth),
            "null_lit" => Expr::Null,
            "numeric_lit" | "bool_lit" => Expr::Text(self.text_of(node).to_owned()),
            "variable_expr" => Expr::Name(self.text_of(node).to_owned()),
            "string_lit" | "quoted_template" | "heredoc_template" => self.template(node, depth),
            "tuple" => Expr::List(self.exprs(node, depth)),
            "object" => self.object(node, depth),
            "function_call" => self.call(node, depth),
            "conditional" => self.conditional(node, depth),
            "for_tuple_expr" | "for_object_expr" => self.for_expr(node, depth).unwrap_or(Expr::Opaque(Vec::new())),
            _ => self.opaque(node, depth),
        }
    }

    /// An expression of unknown value that keeps only the node's text, calls and loops. A long sum is a deep tree, hence
    /// no recursion.
    fn opaque(&mut self, node: Node<'_>, depth: usize) -> Expr {
        let (mut parts, mut pending) = (vec![Expr::Verbatim(self.text_of(node).trim().to_owned())], children(node));
        while let Some(node) = pending.pop() {
            match node.kind() {
                "function_call" | "for_expr" => parts.push(self.term(node, depth + 1)),
                _ => pending.extend(children(node)),
            }
        }
        Expr::Opaque(parts)
    }

    fn object(&mut self, node: Node<'_>, depth: usize) -> Expr {
        let entries = children_of_kind(node, "object_elem").into_iter().filter_map(|entry| {
            let is_computed = self.text_of(entry).starts_with('(');
            let [key, value] = self.exprs(entry, depth).try_into().ok()?;
            Some(match key {
                Expr::Name(name) if !is_computed => (Expr::Text(name), value),
                key => (key, value),
            })
        });
        Expr::Object(entries.collect())
    }

    fn call(&mut self, node: Node<'_>, depth: usize) -> Expr {
        let name = node.named_child(0).map(|name| self.text_of(name).trim_start_matches("core::").to_owned());
        let list = children_of_kind(node, "function_arguments").pop();
        Expr::Call(Box::new(Call {
            name: name.unwrap_or_default(),
            arguments: list.map(|list| self.exprs(list, depth)).unwrap_or_default(),
            spread: list.is_some_and(|list| !children_of_kind(list, "ellipsis").is_empty()),
        }))
    }

    /// The grammar reads `a ? b : c ? d : e` as `(a ? b : c) ? d : e`, so the last part of an inner one is a condition.
    fn conditional(&mut self, node: Node<'_>, depth: usize) -> Expr {
        let (mut parts, mut at) = (Vec::new(), node);
        while let [first, then, last] = children_of_kind(at, "expression")[..] {
            parts.extend([self.expr(last, depth), self.expr(then, depth)]);
            match first.named_child(0).filter(|inner| inner.kind() == "conditional") {
                Some(inner) => at = inner,
                None => {
                    parts.push(self.expr(first, depth));
                    break;
                }
            }
        }
        // The parts were gathered from right to left.
        let mut cases = Vec::new();
        while let Some(part) = parts.pop() {
            match parts.pop() {
                Some(result) => cases.push((part, result)),
                None => return Expr::Conditional { cases, otherwise: Box::new(part) },
            }
        }
        Expr::Opaque(cases.into_iter().flat_map(<[Expr; 2]>::from).collect())
    }

    fn for_expr(&mut self, node: Node<'_>, depth: usize) -> Option<Expr> {
        let intro = children_of_kind(node, "for_intro").pop()?;
        let mut names: Vec<_> =
            children_of_kind(intro, "identifier").iter().map(|name| self.text_of(*name).to_owned()).collect();
        let mut results = self.exprs(node, depth);
        let mut value = results.pop()?;
        if !children_of_kind(node, "ellipsis").is_empty() {
            value = Expr::call("tolist", vec![Expr::List(vec![value])]);
        }
        Some(Expr::For(Box::new(For {
            value_name: names.pop()?,
            key_name: names.pop(),
            collection: self.exprs(intro, depth).pop()?,
            key: results.pop(),
            value,
            condition: children_of_kind(node, "for_cond").pop().and_then(|test| self.exprs(test, depth).pop()),
        })))
    }

    /// The grammar drops the spaces around literal text, so literal text is cut from between the template's other
    /// parts.
    fn template(&mut self, node: Node<'_>, depth: usize) -> Expr {
        let whole = self.text_of(node);
        let is_quoted = whole.trim_start().starts_with('"');
        let (first, last) =
            if is_quoted { (whole.find('"'), whole.rfind('"')) } else { (whole.find('\n'), whole.rfind('\n')) };
        let (mut at, end) = (node.start_byte() + first.map_or(0, |at| at + 1), node.start_byte() + last.unwrap_or(0));

        let (text, mut parts) = (self.text, Vec::new());
        let literal = |from: usize, to: usize| {
            let raw = text.get(from..to).filter(|raw| !raw.is_empty())?.replace("$${", "${").replace("%%{", "%{");
            if !is_quoted || !raw.contains('\\') {
                return Some(Expr::Text(raw));
            }
            // HCL has escapes that JSON lacks, such as `\U0000002f`.
            let unescaped = serde_json::from_str(&format!("\"{}\"", raw.replace('\t', "\\t")));
            Some(unescaped.map_or(Expr::Verbatim(raw), Expr::Text))
        };
        for part in children(node) {
            let value = match part.kind() {
                "template_interpolation" => self.exprs(part, depth).pop().unwrap_or(Expr::Null),
                "template_directive" => self.opaque(part, depth),
                _ => continue,
            };
            let written = self.text_of(part);
            parts.extend(literal(at, part.end_byte() - written.trim_start().len()));
            parts.push(value);
            at = part.end_byte();
        }
        parts.extend(literal(at, end));
        if parts.len() > 1 { Expr::Template(parts) } else { parts.pop().unwrap_or(Expr::Text(String::new())) }
    }
}
