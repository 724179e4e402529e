//! What a change is called wherever one is listed.

use super::render::summary::issue_title;
use crate::{policy::Stage, store::history::ChangeLabel};

/// A change that is no pull request has the title of its issue, whether or not that had to be opened.
pub fn title_of(label: &ChangeLabel) -> String {
    match (&label.title, label.stage, &label.layer) {
        (Some(title), ..) => title.clone(),
        (_, Some(Stage::Drift), _) if label.number.is_none() => "Scheduled check for drift".to_owned(),
        (_, Some(stage), Some(layer)) => issue_title(stage, layer, None),
        _ if label.kind == "pull" => "Pull request".to_owned(),
        _ => "Change on a tracked branch".to_owned(),
    }
}
