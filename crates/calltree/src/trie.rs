//! Sequences that share their beginnings.

use std::hash::Hash;

use rustc_hash::FxHashMap;

use crate::Set;

/// A node stands for the path from the root to it, and its number is above its parent's.
pub(crate) type Node = u32;

pub(crate) const ROOT: Node = 0;

#[derive(Clone, Debug)]
pub(crate) struct Trie<K> {
    /// The parent and key of node `n + 1`.
    edges: Set<(Node, K)>,
}

impl<K> Default for Trie<K> {
    fn default() -> Self {
        Self {
            edges: Set::default(),
        }
    }
}

impl<K: Copy + Eq + Hash> Trie<K> {
    /// The number of nodes, the root included.
    pub fn len(&self) -> usize {
        self.edges.len() + 1
    }

    pub fn child(&mut self, parent: Node, key: K) -> Node {
        self.edges.insert_full((parent, key)).0 as Node + 1
    }

    /// A node's parent and key. The root has neither.
    pub fn edge(&self, node: Node) -> Option<(Node, K)> {
        self.edges
            .get_index((node as usize).checked_sub(1)?)
            .copied()
    }

    /// The parents and keys of nodes 1, 2, 3…
    pub fn edges(&self) -> impl DoubleEndedIterator<Item = (Node, K)> + ExactSizeIterator {
        self.edges.iter().copied()
    }

    /// The keys from `node` up to the root.
    pub fn upwards(&self, node: Node) -> impl Iterator<Item = K> {
        std::iter::successors(self.edge(node), |&(parent, _)| self.edge(parent)).map(|(_, key)| key)
    }

    /// A value for each node, made from its parent's.
    pub fn inherit<T: Copy>(&self, root: T, mut step: impl FnMut(T, K) -> T) -> Vec<T> {
        let mut values = Vec::with_capacity(self.len());
        values.push(root);
        for (parent, key) in self.edges() {
            values.push(step(values[parent as usize], key));
        }
        values
    }
}

/// Copies paths out of one trie, each shared beginning only once.
pub(crate) struct Copier<'a, K> {
    source: &'a Trie<K>,
    /// The copy of a source node, under a given node of the destination.
    copies: FxHashMap<(Node, Node), Node>,
    pending: Vec<(Node, K)>,
}

impl<'a, K: Copy + Eq + Hash> Copier<'a, K> {
    pub fn new(source: &'a Trie<K>) -> Self {
        Self {
            source,
            copies: FxHashMap::default(),
            pending: Vec::new(),
        }
    }

    /// Copies the path to `node` under `under`. `step` extends the copy by one key.
    pub fn copy(
        &mut self,
        mut node: Node,
        under: Node,
        mut step: impl FnMut(Node, K) -> Node,
    ) -> Node {
        let mut copy = under;
        while let Some((parent, key)) = self.source.edge(node) {
            if let Some(&known) = self.copies.get(&(under, node)) {
                copy = known;
                break;
            }
            self.pending.push((node, key));
            node = parent;
        }
        while let Some((node, key)) = self.pending.pop() {
            copy = step(copy, key);
            self.copies.insert((under, node), copy);
        }
        copy
    }
}
