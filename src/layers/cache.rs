use std::{
    collections::BTreeMap,
    sync::{Mutex, PoisonError},
};

/// Remembers the results of pure functions, up to a total weight. When the newer half is full the older half is
/// dropped, and whatever is used moves to the newer one. The newest entry stays whatever it weighs, where caching crates
/// would refuse it, and so have the one huge repository worked out anew for every run.
pub struct Cache<K, V> {
    capacity: usize,
    halves: Mutex<Halves<K, V>>,
}

struct Halves<K, V> {
    newer: BTreeMap<K, (V, usize)>,
    older: BTreeMap<K, (V, usize)>,
    weight: usize,
}

impl<K: Ord + Clone, V: Clone> Cache<K, V> {
    pub const fn new(capacity: usize) -> Self {
        Self { capacity, halves: Mutex::new(Halves { newer: BTreeMap::new(), older: BTreeMap::new(), weight: 0 }) }
    }

    pub fn get(&self, key: &K) -> Option<V> {
        let mut halves = self.halves.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((value, _)) = halves.newer.get(key) {
            return Some(value.clone());
        }
        let (value, weight) = halves.older.remove(key)?;
        drop(halves);
        self.put(key.clone(), value.clone(), weight);
        Some(value)
    }

    pub fn put(&self, key: K, value: V, weight: usize) {
        let mut halves = self.halves.lock().unwrap_or_else(PoisonError::into_inner);
        if halves.weight + weight > self.capacity / 2 {
            halves.older = std::mem::take(&mut halves.newer);
            halves.weight = 0;
        }
        halves.weight += weight;
        halves.newer.insert(key, (value, weight));
    }
}
