//! The steps of a decision that start plans and applies and take in their results. They also end requests (calls for a
//! layer's apply) and locks (a pull request's hold on a layer that it has begun to apply).

pub mod applies;
pub mod expiry;
pub mod locks;
pub mod plans;
pub mod previews;
pub mod requests;
pub mod results;
pub mod settle;
