//! Shares a fixed amount of something, such as connections or bytes, among callers whom nobody has identified.
//!
//! When it runs out, the oldest callers lose their shares. Making new callers wait instead would let a few stalled
//! requests hold up GitHub's, which take milliseconds and so are never the oldest.

use std::{
    collections::BTreeMap,
    sync::{
        Mutex, MutexGuard, PoisonError,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use tokio_util::sync::CancellationToken;

pub struct Allowance(Mutex<Shares>);

struct Shares {
    limit: usize,
    taken: usize,
    /// The amount of each share, and the token that revokes it. The oldest has the lowest key.
    held: BTreeMap<u64, (usize, CancellationToken)>,
    next_key: u64,
}

/// Given back when it is dropped.
pub struct Share<'a> {
    allowance: &'a Allowance,
    key: AtomicU64,
    revoked: CancellationToken,
}

impl Allowance {
    pub const fn new(limit: usize) -> Self {
        Self(Mutex::new(Shares { limit, taken: 0, held: BTreeMap::new(), next_key: 0 }))
    }

    /// A share of nothing so far.
    pub fn share(&self) -> Share<'_> {
        let mut shares = self.shares();
        shares.next_key += 1;
        Share { allowance: self, key: shares.next_key.into(), revoked: CancellationToken::new() }
    }

    fn shares(&self) -> MutexGuard<'_, Shares> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Share<'_> {
    /// Revokes the oldest shares if that is needed to make room, which may include this one.
    pub fn grow(&self, amount: usize) {
        let mut shares = self.allowance.shares();
        shares.held.entry(self.key.load(Relaxed)).or_insert_with(|| (0, self.revoked.clone())).0 += amount;
        shares.taken += amount;
        while shares.taken > shares.limit
            && let Some((_, (amount, revoked))) = shares.held.pop_first()
        {
            shares.taken -= amount;
            revoked.cancel();
        }
    }

    /// Makes this share the newest.
    pub fn renew(&self) {
        let mut shares = self.allowance.shares();
        shares.next_key += 1;
        let key = shares.next_key;
        if let Some(held) = shares.held.remove(&self.key.swap(key, Relaxed)) {
            shares.held.insert(key, held);
        }
    }

    /// Awaits `work`, or returns None as soon as the share is revoked.
    pub async fn unless_revoked<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        self.revoked.run_until_cancelled(work).await
    }
}

impl Drop for Share<'_> {
    fn drop(&mut self) {
        let mut shares = self.allowance.shares();
        shares.taken -= shares.held.remove(self.key.get_mut()).map_or(0, |(amount, _)| amount);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_oldest_shares_that_hold_something_make_room() {
        let allowance = Allowance::new(10);
        let [idle, oldest, older, new] = [0, 4, 4, 2].map(|amount| {
            let share = allowance.share();
            if amount > 0 {
                share.grow(amount);
            }
            share
        });
        let revoked = |shares: [&Share; 3]| shares.map(|share| share.revoked.is_cancelled());

        new.grow(1);
        assert_eq!((revoked([&idle, &oldest, &older]), new.revoked.is_cancelled()), ([false, true, false], false));
        drop((oldest, older));
        new.grow(7);
        assert!(!new.revoked.is_cancelled());
    }

    #[test]
    fn a_renewed_share_outlasts_those_that_came_after_it() {
        let allowance = Allowance::new(2);
        let [busy, stalled, new] = [(); 3].map(|()| allowance.share());
        busy.grow(1);
        stalled.grow(1);

        busy.renew();
        new.grow(1);

        assert_eq!([busy, stalled, new].map(|share| share.revoked.is_cancelled()), [false, true, false]);
    }
}
