//! Parses and matches the path patterns of CODEOWNERS. They look like gitignore's, but have no `!` or `[]`, and a final
//! `/*` does not reach into folders, so a gitignore library would name the wrong owners.

#[derive(Clone, Debug, PartialEq)]
pub struct Pattern(Vec<Step<Vec<Step<Option<char>>>>>);

/// One step of a wildcard pattern. A `Pattern` is steps over a path's segments, and the step for one segment is itself
/// steps over characters, where `None` stands for `?`.
#[derive(Clone, Debug, PartialEq)]
enum Step<T> {
    One(T),
    AnyNumber,
}

impl Pattern {
    /// Reads the pattern at the start of a line, and returns the rest of the line with it.
    pub fn parse(line: &str) -> Result<(Self, &str), &'static str> {
        if line.starts_with('!') || line.starts_with("\\#") {
            return Err("GitHub supports no pattern that starts with `!` or `\\#`");
        }
        let (mut segments, mut segment, mut chars) = (Vec::new(), Vec::new(), line.chars());
        while let Some(c) = chars.next() {
            match c {
                // Spare capacity is dropped, since it would outweigh a short name.
                '/' => segments.push(Vec::from(std::mem::take(&mut segment).into_boxed_slice())),
                '*' if segment.ends_with(&[Step::AnyNumber, Step::AnyNumber]) => return Err("`***` is not a pattern"),
                '*' => segment.push(Step::AnyNumber),
                '?' => segment.push(Step::One(None)),
                '[' | ']' => return Err("GitHub supports no `[]` in a pattern"),
                '\\' => segment.push(Step::One(chars.next().or(Some('\\')))),
                c if c.is_whitespace() => break,
                c => segment.push(Step::One(Some(c))),
            }
        }
        // A pattern that ends in `/` matches only folders, and one that ends in `/*` only the files directly in one.
        let folders_only = segment.is_empty();
        let children_only = segment == [Step::AnyNumber];
        segments.extend((!folders_only).then_some(segment));
        // A pattern with no slash at its start or in its middle may match at any depth.
        let anchored = segments.len() > 1 || line.starts_with('/');

        let mut steps = Vec::from_iter((!anchored).then_some(Step::AnyNumber));
        steps.extend(segments.into_iter().filter(|segment| !segment.is_empty()).map(|segment| match segment[..] {
            [Step::AnyNumber, Step::AnyNumber] => Step::AnyNumber,
            _ => Step::One(segment),
        }));
        if steps.is_empty() {
            return Err("`/` alone matches nothing; `*` matches everything");
        }
        if folders_only || steps.last() == Some(&Step::AnyNumber) {
            steps.push(Step::One(vec![Step::AnyNumber]));
        }
        // Whatever lies below a matching folder matches too.
        if !children_only {
            steps.push(Step::AnyNumber);
        }
        Ok((Self(steps), chars.as_str()))
    }

    /// A name that the pattern's last segment matches. Where the pattern leaves the ending open, that is `.tf`.
    pub fn sample_name(&self) -> Option<String> {
        let last = self.0.iter().rev().find_map(|step| if let Step::One(name) = step { Some(name) } else { None })?;
        let letter = |step: &Step<Option<char>>| if let Step::One(Some(letter)) = step { *letter } else { 'x' };
        let ending = if last.last() == Some(&Step::AnyNumber) { ".tf" } else { "" };
        Some(last.iter().map(letter).chain(ending.chars()).collect())
    }

    pub fn matches(&self, segments: &[&str]) -> bool {
        matches_steps(&self.0, segments.iter(), |name, segment| {
            matches_steps(name, segment.chars(), |wanted, c| wanted.is_none_or(|wanted| wanted == c))
        })
    }
}

/// Matches with backtracking to the last `AnyNumber` only, so no pattern takes more than steps × items comparisons.
fn matches_steps<T, I: Iterator + Clone>(steps: &[Step<T>], mut items: I, fits: impl Fn(&T, I::Item) -> bool) -> bool {
    let (mut at, mut retry) = (0, None);
    loop {
        if let Some(Step::AnyNumber) = steps.get(at) {
            at += 1;
            retry = Some((at, items.clone()));
            continue;
        }
        let Some(item) = items.next() else { return at == steps.len() };
        if matches!(steps.get(at), Some(Step::One(wanted)) if fits(wanted, item)) {
            at += 1;
        } else if let Some((step, rest)) = &mut retry {
            rest.next();
            (at, items) = (*step, rest.clone());
        } else {
            return false;
        }
    }
}
