//! Draws the order in which layers are applied, as SVG: a horizontal lane for each environment, and a column for each
//! step.

use std::collections::{BTreeSet, HashMap};

use maud::{Markup, html};
use petgraph::{algo::toposort, graph::DiGraph};

use super::{layers::Environments, parts};
use crate::web::views::{Condition, Layer, Scope};

/// With more layers than this, a drawing is no help.
const MAX_LAYERS: usize = 150;
const MAX_LABEL: usize = 28;
/// The width of a character. This and the following sizes are in pixels.
const CHARACTER: usize = 7;
const HEIGHT: usize = 42;
const GAP_ACROSS: usize = 40;
const GAP_DOWN: usize = 10;
const LANE_PADDING: usize = 12;

/// Each layer's step, and the arrows that no other arrows imply, by position in the list of layers.
#[derive(Debug, PartialEq)]
struct Order {
    steps: Vec<usize>,
    arrows: Vec<(usize, usize)>,
}

impl Order {
    /// None if there is a cycle, which layers tracked on different branches can form.
    fn of(predecessors: &[Vec<usize>]) -> Option<Self> {
        let mut graph = DiGraph::<(), (), usize>::default();
        let nodes: Vec<_> = predecessors.iter().map(|_| graph.add_node(())).collect();
        for (to, before) in predecessors.iter().enumerate() {
            graph.extend_with_edges(before.iter().map(|from| (nodes[*from], nodes[to])));
        }
        let mut order = Self { steps: vec![0; nodes.len()], arrows: Vec::new() };
        let mut ancestors = vec![BTreeSet::<usize>::new(); nodes.len()];
        for to in toposort(&graph, None).ok()?.into_iter().map(|node| node.index()) {
            let before = &predecessors[to];
            let implied: BTreeSet<_> = before.iter().flat_map(|from| &ancestors[*from]).copied().collect();
            order.arrows.extend(before.iter().filter(|from| !implied.contains(from)).map(|from| (*from, to)));
            order.steps[to] = before.iter().map(|from| order.steps[*from] + 1).max().unwrap_or(0);
            ancestors[to] = implied.into_iter().chain(before.iter().copied()).collect();
        }
        Some(order)
    }
}

pub fn draw(scope: &Scope, environments: &Environments<'_>) -> Markup {
    let all = || environments.iter().flat_map(|(_, layers)| layers);
    let named: BTreeSet<_> = all().flat_map(|layer| &layer.after).collect();
    let layers: Vec<&Layer> =
        all().filter(|layer| !layer.after.is_empty() || named.contains(&layer.name)).copied().collect();
    if layers.len() > MAX_LAYERS {
        return html! { p.quiet { "Too many layers have an order to draw it. " code { "terrace layers" } " lists it." } };
    }
    let places: HashMap<_, _> = layers.iter().enumerate().map(|(at, layer)| (&layer.name, at)).collect();
    let before = |layer: &&Layer| layer.after.iter().filter_map(|name| places.get(name).copied()).collect();
    let order = Order::of(&layers.iter().map(before).collect::<Vec<_>>());
    let Some(order) = order.filter(|order| !order.arrows.is_empty()) else { return html! {} };
    let Layout { lanes, corners, labels, node_width, width, height } = Layout::of(&layers, &order.steps);

    html! {
        figure.card.graph tabindex="0" {
            figcaption { "The order of applying" }
            svg width=(width) height=(height) viewBox={ "0 0 " (width) " " (height) } role="group" {
                marker #arrow viewBox="0 0 8 8" refX="7" refY="4" markerWidth="6" markerHeight="6" orient="auto" { path d="M0 0 8 4 0 8z" {} }
                @for (name, top) in lanes {
                    @if top > 0 { path.rule d={ "M0 " (top) "H" (width) } {} }
                    text.lane x="0" y=(top + LANE_PADDING + HEIGHT / 2) { (name) }
                }
                @for (from, to) in order.arrows {
                    @let (x1, y1) = (corners[from].0 + node_width, corners[from].1 + HEIGHT / 2);
                    @let (x2, y2) = (corners[to].0 - 1, corners[to].1 + HEIGHT / 2);
                    @let bend = x2 - GAP_ACROSS + 1;
                    path.arrow d=(format!("M{x1} {y1}H{bend}C{0} {y1} {0} {y2} {1} {y2}H{x2}", bend + GAP_ACROSS / 2 - 4, x2 - 6)) {}
                }
                @for ((layer, (x, y)), label) in layers.iter().zip(corners).zip(labels) {
                    @let marks = marks(layer);
                    a href=(parts::layer_path(&scope.repo.full_name, &layer.state)) class=(parts::tone(marks[0])) {
                        title { (layer.name) ": " (marks.join(", ")) }
                        rect.frozen[layer.frozen.is_some()].failed[marks[0] == "failed"] x=(x) y=(y) width=(node_width) height=(HEIGHT) rx="7" {}
                        text x=(x + 12) y=(y + 14) { (label) }
                        text.marks x=(x + 12) y=(y + 30) { (marks.join(", ")) }
                    }
                }
            }
        }
    }
}

/// The words under a layer's name, the most pressing first. There is always one.
fn marks(layer: &Layer) -> Vec<&'static str> {
    let any = |statuses: &[&str]| layer.changes.iter().any(|open| statuses.contains(&open.status.as_str()));
    let is_at_rest = matches!(layer.condition, Condition::Applied | Condition::Unchanged);
    let marks = [
        (any(&["failed", "apply failed", "interrupted"]), "failed"),
        (layer.frozen.is_some(), "frozen"),
        (!is_at_rest, parts::condition(layer.condition)),
        (any(&["needs approval", "blocked", "waiting", "ready", "queued"]), "waiting"),
    ];
    let marks: Vec<_> = marks.into_iter().filter(|(holds, _)| *holds).map(|(_, word)| word).collect();
    if marks.is_empty() { vec![parts::condition(layer.condition)] } else { marks }
}

struct Layout {
    /// Each lane's name, and the position of its top edge.
    lanes: Vec<(String, usize)>,
    /// The top left corner of each layer's box.
    corners: Vec<(usize, usize)>,
    labels: Vec<String>,
    node_width: usize,
    width: usize,
    height: usize,
}

impl Layout {
    /// The layers of an environment are next to each other in `layers`.
    fn of(layers: &[&Layer], steps: &[usize]) -> Self {
        let lane_name = |layer: &Layer| shortened(layer.environment.as_deref().unwrap_or_default());
        let widest = |texts: &[String]| texts.iter().map(|text| text.chars().count()).max().unwrap_or(0) * CHARACTER;
        let labels: Vec<_> = layers.iter().map(|layer| shortened(label(layer))).collect();
        let left = widest(&layers.iter().map(|layer| lane_name(layer)).collect::<Vec<_>>()) * 4 / 3 + 2;
        let marks: Vec<_> = layers.iter().map(|layer| marks(layer).join(", ")).collect();
        let node_width = widest(&labels).max(widest(&marks)) + 26;

        let (mut lanes, mut corners, mut height) = (Vec::new(), Vec::new(), 0);
        for lane in layers.chunk_by(|a, b| a.environment == b.environment) {
            let mut filled = HashMap::<usize, usize>::new();
            for step in &steps[corners.len()..][..lane.len()] {
                let rows = filled.entry(*step).or_default();
                corners.push((
                    left + step * (node_width + GAP_ACROSS),
                    height + LANE_PADDING + *rows * (HEIGHT + GAP_DOWN),
                ));
                *rows += 1;
            }
            lanes.push((lane_name(lane[0]), height));
            height += filled.values().max().unwrap_or(&1) * (HEIGHT + GAP_DOWN) - GAP_DOWN + 2 * LANE_PADDING;
        }
        let width = corners.iter().map(|(x, _)| x + node_width + 2).max().unwrap_or(0);
        Self { lanes, corners, labels, node_width, width, height }
    }
}

/// The layer's name without the environment, which the lane already shows.
fn label(layer: &Layer) -> &str {
    let Some(environment) = &layer.environment else { return &layer.name };
    let below = layer.name.split_once(&format!("{environment}/")).map(|(_, below)| below);
    layer.name.strip_suffix(&format!(":{environment}")).or(below).unwrap_or(&layer.name)
}

/// Cuts a long name at its start, since the end of a path says most.
fn shortened(text: &str) -> String {
    match text.chars().count().saturating_sub(MAX_LABEL) {
        0 => text.to_owned(),
        excess => std::iter::once('…').chain(text.chars().skip(excess + 1)).collect(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_layer_stands_after_its_latest_predecessor_and_implied_arrows_are_left_out() {
        let mut order = Order::of(&[vec![1, 2, 3], vec![2], vec![], vec![]]).unwrap();
        order.arrows.sort_unstable();
        assert_eq!(order, Order { steps: vec![2, 1, 0, 0], arrows: vec![(1, 0), (2, 1), (3, 0)] });
    }

    #[test]
    fn a_cycle_has_no_order() {
        assert_eq!(Order::of(&[vec![1], vec![0]]), None);
    }
}
