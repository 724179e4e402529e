//! Takes `terrace plan` and approving reviews as the go-ahead for the new powers that a layer's plan waits with.
//! `gates/go_ahead.rs` says whose word counts. A go-ahead approves nothing: the plan has yet to be made and shown.

use super::{CommandComment, Edit};
use crate::{
    common::ids::{LayerName, Person},
    layers::powers::Power,
    policy::{
        AllowedPower, ApprovalSource, Audit, AuditEvent, Reply, ReviewVerdict,
        gates::go_ahead::{blocker, covered_powers},
        view::{LayerView, View},
    },
};

/// The edits by which `terrace plan` gives a layer its go-ahead. Fails if the layer waits for one, and this is none.
pub(super) fn by_comment(view: View, comment: &CommandComment, name: &LayerName) -> Result<Vec<Edit>, Reply> {
    let Some(layer) = view.layer(name) else { return Ok(Vec::new()) };
    match covered_powers(view, layer, &comment.by, comment.at) {
        Ok(powers) => Ok(give(view, layer, &powers, &comment.by, ApprovalSource::Comment(comment.id))),
        Err(why) if blocker(layer).is_some() => Err(Reply::NoGoAhead(why)),
        Err(_) => Ok(Vec::new()),
    }
}

/// The go-aheads that approving reviews of the present head give.
pub fn by_reviews(view: View) -> Vec<Edit> {
    let Some(pull) = view.facts.pull.as_ref().filter(|_| view.may_run()) else { return Vec::new() };
    let of_head = pull.reviews.iter().filter(|review| review.commit.as_ref() == Some(&pull.head));
    let approving: Vec<_> = of_head.filter(|review| review.verdict == ReviewVerdict::Approved).collect();
    let mut edits = Vec::new();
    for layer in view.layers() {
        let mut given: Vec<&Power> = Vec::new();
        for review in &approving {
            let mut powers = covered_powers(view, layer, &review.by, review.at).unwrap_or_default();
            powers.retain(|power| !given.contains(power));
            if !powers.is_empty() && view.github.can_write(&review.by) {
                edits.extend(give(view, layer, &powers, &review.by, ApprovalSource::Review(review.id)));
                given.extend(powers);
            }
        }
    }
    edits
}

fn give(view: View, layer: LayerView, powers: &[&Power], by: &Person, by_means_of: ApprovalSource) -> Vec<Edit> {
    let audited =
        |power: &&Power| AllowedPower { kind: power.kind, what: power.what.clone(), place: power.place.clone() };
    let commit = view.facts.code.source.commit().clone();
    let event = AuditEvent::GoAheadGiven { by_means_of, commit, powers: powers.iter().map(audited).collect() };
    vec![
        Edit::AllowPowers(layer.name.clone(), powers.iter().map(|power| power.id.clone()).collect()),
        Edit::Audit(Audit::new(event).by(by).for_layer(layer.name)),
    ]
}
