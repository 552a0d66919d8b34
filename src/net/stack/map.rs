//! An ordered map that allocates only in [`Map::reserve`], where failing is not fatal. `BTreeMap`
//! has no such method, and a hash table would hold the stack's lock while it rehashed.
//!
//! It is an AVL tree whose nodes fill a vector, and link to each other by index.

use alloc::collections::TryReserveError;
use alloc::vec::Vec;
use core::cmp::Ordering;

/// No node. It is out of bounds, so one check serves for both.
const NIL: u32 = u32::MAX;

pub struct Map<K, V = ()> {
    nodes: Vec<Node<K, V>>,
    root: u32,
}

struct Node<K, V> {
    key: K,
    value: V,
    /// The subtrees of lesser and of greater keys.
    children: [u32; 2],
    height: u8,
}

impl<K, V> Default for Map<K, V> {
    fn default() -> Self {
        Self {
            nodes: Vec::new(),
            root: NIL,
        }
    }
}

impl<K: Ord + Copy, V> Map<K, V> {
    pub fn len(&self) -> usize {
        self.nodes.len()
    }

    pub fn is_empty(&self) -> bool {
        self.nodes.is_empty()
    }

    /// Makes room for `total` entries. The room is kept until the map is dropped.
    pub fn reserve(&mut self, total: usize) -> Result<(), TryReserveError> {
        self.nodes.try_reserve(total.saturating_sub(self.len()))
    }

    pub fn contains(&self, key: K) -> bool {
        self.find(key).is_some()
    }

    #[inline]
    pub fn get(&self, key: K) -> Option<&V> {
        self.find(key).map(|index| &self.nodes[index].value)
    }

    #[inline]
    pub fn get_mut(&mut self, key: K) -> Option<&mut V> {
        self.find(key).map(|index| &mut self.nodes[index].value)
    }

    /// The keys, in no particular order.
    pub fn keys(&self) -> impl Iterator<Item = K> {
        self.nodes.iter().map(|node| node.key)
    }

    /// The least key.
    pub fn first(&self) -> Option<K> {
        let mut node = self.node(self.root)?;
        while let Some(lesser) = self.node(node.children[0]) {
            node = lesser;
        }
        Some(node.key)
    }

    /// The least key that is not below `bound`.
    pub fn first_from(&self, bound: K) -> Option<K> {
        let (mut at, mut found) = (self.root, None);
        while let Some(node) = self.node(at) {
            if node.key >= bound {
                found = Some(node.key);
            }
            at = node.children[usize::from(node.key < bound)];
        }
        found
    }

    /// Adds a key that is not there, and for which room has been reserved.
    pub fn insert(&mut self, key: K, value: V) {
        debug_assert!(self.len() < self.nodes.capacity() && !self.contains(key));
        let new = self.len() as u32;
        self.nodes.push(Node {
            key,
            value,
            children: [NIL; 2],
            height: 1,
        });
        self.root = self.link(self.root, key, new);
    }

    pub fn remove(&mut self, key: K) -> Option<V> {
        let index = self.find(key)?;
        self.root = self.unlink(self.root, key);
        let removed = self.nodes.swap_remove(index);
        if let Some(moved) = self.nodes.get(index) {
            let (key, old_index) = (moved.key, self.len() as u32);
            let mut link = &mut self.root;
            while *link != old_index {
                let at = *link as usize;
                let node = &mut self.nodes[at];
                link = &mut node.children[usize::from(key > node.key)];
            }
            *link = index as u32;
        }
        Some(removed.value)
    }

    #[inline]
    fn node(&self, at: u32) -> Option<&Node<K, V>> {
        self.nodes.get(at as usize)
    }

    fn children(&mut self, at: u32) -> &mut [u32; 2] {
        &mut self.nodes[at as usize].children
    }

    fn height(&self, at: u32) -> u8 {
        self.node(at).map_or(0, |node| node.height)
    }

    #[inline]
    fn find(&self, key: K) -> Option<usize> {
        let mut at = self.root;
        loop {
            let node = self.node(at)?;
            if key == node.key {
                return Some(at as usize);
            }
            at = node.children[usize::from(key > node.key)];
        }
    }

    // Each of the rest changes the subtree under `at`, and returns its new root.

    fn link(&mut self, at: u32, key: K, new: u32) -> u32 {
        let Some(node) = self.node(at) else {
            return new;
        };
        let side = usize::from(key > node.key);
        self.change_child(at, side, |map, child| map.link(child, key, new))
    }

    fn unlink(&mut self, at: u32, key: K) -> u32 {
        let node = &self.nodes[at as usize];
        match (key.cmp(&node.key), node.children) {
            (Ordering::Equal, [only, NIL] | [NIL, only]) => only,
            (Ordering::Equal, [lesser, greater]) => {
                let mut successor = greater;
                while self.children(successor)[0] != NIL {
                    successor = self.children(successor)[0];
                }
                let greater = self.unlink(greater, self.nodes[successor as usize].key);
                *self.children(successor) = [lesser, greater];
                self.balance(successor)
            }
            (order, _) => {
                let side = usize::from(order.is_gt());
                self.change_child(at, side, |map, child| map.unlink(child, key))
            }
        }
    }

    #[inline]
    fn change_child(
        &mut self,
        at: u32,
        side: usize,
        change: impl FnOnce(&mut Self, u32) -> u32,
    ) -> u32 {
        let old = self.children(at)[side];
        let height = self.height(old);
        let new = change(self, old);
        self.children(at)[side] = new;
        if self.height(new) == height {
            return at;
        }
        self.balance(at)
    }

    fn balance(&mut self, at: u32) -> u32 {
        let [lesser, greater] = self.update_height(at);
        if lesser.abs_diff(greater) < 2 {
            return at;
        }
        let side = usize::from(greater > lesser);
        let child = self.children(at)[side];
        let below = *self.children(child);
        if self.height(below[1 - side]) > self.height(below[side]) {
            self.children(at)[side] = self.rotate(child, 1 - side);
        }
        self.rotate(at, side)
    }

    /// Lifts the child on `side` above `at`.
    fn rotate(&mut self, at: u32, side: usize) -> u32 {
        let child = self.children(at)[side];
        self.children(at)[side] = self.children(child)[1 - side];
        self.children(child)[1 - side] = at;
        self.update_height(at);
        self.update_height(child);
        child
    }

    /// Returns the heights of its children.
    #[inline]
    fn update_height(&mut self, at: u32) -> [u8; 2] {
        let [lesser, greater] = *self.children(at);
        let heights = [self.height(lesser), self.height(greater)];
        self.nodes[at as usize].height = 1 + heights[0].max(heights[1]);
        heights
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::prelude::*;

    use super::*;

    /// Checks the balance and the recorded heights, and returns the height.
    fn checked_height(map: &Map<u8, usize>, at: u32) -> u8 {
        map.node(at).map_or(0, |node| {
            let [lesser, greater] = node.children.map(|child| checked_height(map, child));
            assert!(lesser.abs_diff(greater) < 2);
            assert_eq!(node.height, 1 + lesser.max(greater));
            node.height
        })
    }

    proptest! {
        #[test]
        fn it_agrees_with_a_btree_and_stays_balanced(
            steps in prop::collection::vec(any::<(u8, u8)>(), 0..1000)
        ) {
            let (mut map, mut model) = (Map::default(), BTreeMap::new());
            for (value, (key, probe)) in steps.into_iter().enumerate() {
                let removed = model.remove(&key);
                prop_assert_eq!(map.remove(key), removed);
                if removed.is_none() {
                    map.reserve(map.len() + 1).unwrap();
                    map.insert(key, value);
                    model.insert(key, value);
                }
                prop_assert_eq!(map.len(), model.len());
                prop_assert_eq!(map.get(probe), model.get(&probe));
                prop_assert_eq!(map.first(), model.keys().next().copied());
                let from_probe = model.range(probe..).next().map(|(&key, _)| key);
                prop_assert_eq!(map.first_from(probe), from_probe);
                checked_height(&map, map.root);
            }
        }
    }
}
