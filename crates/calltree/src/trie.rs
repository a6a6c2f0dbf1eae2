//! Sequences that share their beginnings.

use std::hash::Hash;

use rustc_hash::FxHashMap;

/// A node stands for the path from the root to it, and its number is above its parent's.
pub(crate) type Node = u32;

pub(crate) const ROOT: Node = 0;

#[derive(Clone, Debug)]
pub(crate) struct Trie<K> {
    /// Node `n + 1`.
    nodes: Vec<Entry<K>>,
    /// The children that are not their parent's first. Most calls lead to one place only, so most
    /// steps find their child in the next entry, without hashing or a cache miss.
    branches: FxHashMap<(Node, K), Node>,
}

#[derive(Clone, Debug)]
struct Entry<K> {
    parent: Node,
    /// `ROOT` while it has none.
    first_child: Node,
    key: K,
}

impl<K> Default for Trie<K> {
    fn default() -> Self {
        Self {
            nodes: Vec::new(),
            branches: FxHashMap::default(),
        }
    }
}

impl<K: Copy + Eq + Hash> Trie<K> {
    /// The number of nodes, the root included.
    pub fn len(&self) -> usize {
        self.nodes.len() + 1
    }

    #[inline]
    pub fn child(&mut self, parent: Node, key: K) -> Node {
        let new = self.len() as Node;
        let first = self
            .nodes
            .get_mut((parent as usize).wrapping_sub(1))
            .map(|entry| {
                if entry.first_child == ROOT {
                    entry.first_child = new;
                }
                entry.first_child
            });
        let child = match first {
            Some(first) if first == new || self.nodes[first as usize - 1].key == key => first,
            _ => *self.branches.entry((parent, key)).or_insert(new),
        };
        if child == new {
            self.nodes.push(Entry {
                parent,
                first_child: ROOT,
                key,
            });
        }
        child
    }

    /// A node's parent and key. The root has neither.
    pub fn edge(&self, node: Node) -> Option<(Node, K)> {
        let entry = self.nodes.get((node as usize).wrapping_sub(1))?;
        Some((entry.parent, entry.key))
    }

    /// The parents and keys of nodes 1, 2, 3…
    pub fn edges(&self) -> impl DoubleEndedIterator<Item = (Node, K)> + ExactSizeIterator {
        self.nodes.iter().map(|entry| (entry.parent, entry.key))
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

/// Copies paths out of one trie, each shared beginning only once while `under` stays the same.
pub(crate) struct Copier<'a, K> {
    source: &'a Trie<K>,
    /// For each source node, what it was last copied under, and that copy.
    copies: Vec<Option<(Node, Node)>>,
    pending: Vec<(Node, K)>,
}

impl<'a, K: Copy + Eq + Hash> Copier<'a, K> {
    pub fn new(source: &'a Trie<K>) -> Self {
        Self {
            source,
            copies: vec![None; source.len()],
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
            if let Some((_, known)) = self.copies[node as usize].filter(|last| last.0 == under) {
                copy = known;
                break;
            }
            self.pending.push((node, key));
            node = parent;
        }
        while let Some((node, key)) = self.pending.pop() {
            copy = step(copy, key);
            self.copies[node as usize] = Some((under, copy));
        }
        copy
    }
}
