//! Takes in new reviews: puts them on the audit trail, and tells a reviewer whose approval came too early or is not
//! enough.
//!
//! A review starts nothing. `gates/` weighs the reviews at every decision.

use super::{
    Edit,
    receipt::{Assessment, still_missing},
};
use crate::policy::{
    Access, Action, ApprovalSource, Audit, AuditEvent, Receipt, Reply, Review, ReviewVerdict, Stage,
    edits::review::edits, gates::clearance::needs_approval, view::View,
};

/// Returns the audit entries and replies for the reviews that have not been seen before.
pub fn new_reviews(view: View) -> Vec<Edit> {
    // A review waits for its entry until the change has something to approve.
    let has_subject = view.layers().next().is_some() || edits(view).next().is_some();
    let mut changes = Vec::new();
    // Plans and edits outlast a stop, such as a conflict, so a review that is given meanwhile may come to count.
    let may_count = has_subject || view.scope.stop().is_some();
    for review in view.facts.pull.iter().filter(|_| may_count).flat_map(|pull| &pull.reviews) {
        let access = view.github.access(&review.by);
        // GitHub keeps the review, which must not become an approval when its giver gains write access.
        if review.verdict == ReviewVerdict::Approved && access == Access::NoWrite {
            changes.push(Edit::VoidReview(review.id));
        }
        if !has_subject || access == Access::Unknown || view.change.has_audited_review(review.id) {
            continue;
        }
        changes.push(Edit::MarkReviewAudited(review.id));
        match review.verdict {
            // The review of someone without write access counts for nothing, so it gets no entry.
            _ if access == Access::NoWrite => {}
            ReviewVerdict::Approved => changes.extend(approval(view, review)),
            ReviewVerdict::ChangesRequested => {
                let layers = view.layers().map(|layer| layer.name.clone()).collect();
                changes.push(Edit::Audit(Audit::new(AuditEvent::Denied { layers }).by(&review.by)));
            }
        }
    }
    changes
}

/// Audits an approving review with what it counts for, and replies if it came too early for everything or leaves an
/// approval missing.
fn approval(view: View, review: &Review) -> Vec<Edit> {
    let layers = view.layers().filter(|layer| needs_approval(*layer));
    let (layers, file_edits) = (Vec::from_iter(layers.map(|layer| layer.name.clone())), Vec::from_iter(edits(view)));
    let assessment = Assessment::new(view, &review.by, review.at, &layers, &file_edits);
    let events = assessment.audit_events(ApprovalSource::Review(review.id), true);
    let mut changes: Vec<_> = events.map(|event| Edit::Audit(Audit::new(event).by(&review.by))).collect();

    let reply = if assessment.layers.is_empty() && assessment.edits.is_empty() {
        let too_early: Vec<_> = assessment.not_counted.into_iter().filter(|(_, why)| why.is_too_early()).collect();
        (!too_early.is_empty()).then_some(Reply::NotCounted(too_early))
    } else {
        let missing = still_missing(view, &assessment.layers, edits(view));
        (!missing.is_empty()).then(|| Reply::Approved(Receipt { missing, ..Receipt::default() }))
    };
    let reply = reply.filter(|_| view.stage != Stage::Closed);
    changes.extend(reply.map(|reply| Edit::Act(Action::Reply { to: review.by.login.clone(), issue: None, reply })));
    changes
}
