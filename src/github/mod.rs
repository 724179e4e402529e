//! Every call that Terrace makes to GitHub. Octocrab carries the requests, but the types are small ones of our own,
//! because Octocrab's models fail on values that GitHub adds later.

mod app;
mod authorship;
mod checks;
mod client;
mod comments;
mod creation_block;
mod deployments;
mod environments;
mod error;
mod gates;
mod installation;
mod issues;
mod lfs;
mod manifest;
mod merging;
mod other_checks;
mod pulls;
mod response;
mod reviews;
mod urls;
mod user;

pub use self::{
    app::{App, Credentials, Delivery, DeliveryPage, Identity, InstallationInfo, Installed},
    checks::{ANNOTATIONS_PER_REQUEST, CheckUpdate},
    client::IN_FLIGHT,
    comments::Comment,
    error::{Error, Result, found},
    installation::RepoClient,
    issues::Issue,
    lfs::LfsPointer,
    manifest::Manifest,
    merging::MergeRoute,
    pulls::{MergedPull, PullDetails, RecentMerges, RepoSettings},
    urls::{Urls, is_loopback, segment},
    user::{Access, SignIn, UserClient},
};
