//! Sequences of numbers that share their beginnings.

use std::hash::BuildHasher;

use hashbrown::HashTable;
use hashbrown::hash_table::Entry;
use rustc_hash::FxBuildHasher;

/// A node stands for the path from the root to it, and its number is above its parent's.
pub(crate) type Node = u32;

pub(crate) const ROOT: Node = 0;

const BLOCK_NODES: usize = u32::BITS as usize;

/// Most calls lead to one place only, so most nodes directly follow their parent. Those need only
/// their key, and are found without hashing. The others are called branches.
#[derive(Clone, Debug, Default)]
pub(crate) struct Trie {
    edges: Edges,
    /// Found by parent and key.
    branches: HashTable<Node>,
}

/// Position `n` describes node `n + 1`.
#[derive(Clone, Debug, Default)]
struct Edges {
    keys: Vec<u32>,
    blocks: Vec<Block>,
    /// Of the branches only.
    parents: Vec<Node>,
}

/// Which of [`BLOCK_NODES`] nodes are branches.
#[derive(Clone, Copy, Debug)]
struct Block {
    branch_bits: u32,
    earlier_branches: u32,
}

impl Edges {
    #[inline]
    fn is_branch(&self, position: usize) -> bool {
        self.blocks[position / BLOCK_NODES].branch_bits >> (position % BLOCK_NODES) & 1 == 1
    }

    #[inline]
    fn parent(&self, position: usize) -> Node {
        if !self.is_branch(position) {
            return position as Node;
        }
        let block = self.blocks[position / BLOCK_NODES];
        let earlier_bits = block.branch_bits & ((1 << (position % BLOCK_NODES)) - 1);
        self.parents[(block.earlier_branches + earlier_bits.count_ones()) as usize]
    }

    #[inline]
    fn at(&self, position: usize) -> (Node, u32) {
        (self.parent(position), self.keys[position])
    }

    fn push(&mut self, parent: Node, key: u32) -> Node {
        let position = self.keys.len();
        if position.is_multiple_of(BLOCK_NODES) {
            self.blocks.push(Block {
                branch_bits: 0,
                earlier_branches: self.parents.len() as u32,
            });
        }
        if parent as usize != position {
            self.blocks[position / BLOCK_NODES].branch_bits |= 1 << (position % BLOCK_NODES);
            self.parents.push(parent);
        }
        self.keys.push(key);
        self.keys.len() as Node
    }
}

fn hash((parent, key): (Node, u32)) -> u64 {
    FxBuildHasher.hash_one(u64::from(parent) << 32 | u64::from(key))
}

impl Trie {
    /// The number of nodes, the root included.
    pub fn len(&self) -> usize {
        self.edges.keys.len() + 1
    }

    /// The child that is no branch, and its key.
    #[inline]
    pub fn next_child(&self, parent: Node) -> Option<(Node, u32)> {
        let &key = self.edges.keys.get(parent as usize)?;
        (!self.edges.is_branch(parent as usize)).then_some((parent + 1, key))
    }

    #[inline]
    pub fn child(&mut self, parent: Node, key: u32) -> Node {
        match self.next_child(parent) {
            Some((child, its_key)) if its_key == key => child,
            _ if parent as usize + 1 == self.len() => self.edges.push(parent, key),
            _ => self.branch(parent, key),
        }
    }

    fn branch(&mut self, parent: Node, key: u32) -> Node {
        let edges = &self.edges;
        let entry = self.branches.entry(
            hash((parent, key)),
            |&node| edges.at(node as usize - 1) == (parent, key),
            |&node| hash(edges.at(node as usize - 1)),
        );
        match entry {
            Entry::Occupied(known) => *known.get(),
            Entry::Vacant(new) => *new.insert(self.edges.push(parent, key)).get(),
        }
    }

    /// A node's parent and key. The root has neither.
    #[inline]
    pub fn edge(&self, node: Node) -> Option<(Node, u32)> {
        let position = (node as usize).wrapping_sub(1);
        (position < self.edges.keys.len()).then(|| self.edges.at(position))
    }

    /// The parents and keys of nodes 1, 2, 3…
    pub fn edges(&self) -> impl DoubleEndedIterator<Item = (Node, u32)> + ExactSizeIterator {
        (0..self.edges.keys.len()).map(|position| self.edges.at(position))
    }

    /// The keys from `node` up to the root.
    #[inline]
    pub fn upwards(&self, mut node: Node) -> impl Iterator<Item = u32> {
        std::iter::from_fn(move || {
            let (parent, key) = self.edge(node)?;
            node = parent;
            Some(key)
        })
    }

    /// A value for each node, made from its parent's.
    pub fn inherit<T: Copy>(&self, root: T, mut step: impl FnMut(T, u32) -> T) -> Vec<T> {
        let mut values = Vec::with_capacity(self.len());
        values.push(root);
        for (parent, key) in self.edges() {
            values.push(step(values[parent as usize], key));
        }
        values
    }
}

/// Copies paths out of one trie, each shared beginning only once while `under` stays the same.
pub(crate) struct Copier<'a> {
    source: &'a Trie,
    /// For each source node, what it was last copied under, plus one, and that copy.
    copies: Vec<[Node; 2]>,
    pending: Vec<(Node, u32)>,
}

impl<'a> Copier<'a> {
    pub fn new(source: &'a Trie) -> Self {
        Self {
            source,
            copies: vec![[0; 2]; source.len()],
            pending: Vec::new(),
        }
    }

    /// Copies the path to `node` under `under`. `step` extends the copy by one key.
    pub fn copy(
        &mut self,
        mut node: Node,
        under: Node,
        mut step: impl FnMut(Node, u32) -> Node,
    ) -> Node {
        let mut copy = under;
        while let Some((parent, key)) = self.source.edge(node) {
            let [last_under, known] = self.copies[node as usize];
            if last_under == under + 1 {
                copy = known;
                break;
            }
            self.pending.push((node, key));
            node = parent;
        }
        while let Some((node, key)) = self.pending.pop() {
            copy = step(copy, key);
            self.copies[node as usize] = [under + 1, copy];
        }
        copy
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_path_has_one_node_which_leads_back_along_it() {
        let paths = (0..5000_u32).map(|number| {
            let scrambled = number.wrapping_mul(0x9e37_79b9);
            Vec::from_iter((0..number % 11).map(|level| scrambled >> (2 * level + 10) & 3))
        });
        let mut trie = Trie::default();
        let mut nodes = std::collections::BTreeMap::new();
        for path in paths.clone().chain(paths) {
            let node = path.iter().fold(ROOT, |node, &key| trie.child(node, key));
            assert!(trie.upwards(node).eq(path.iter().rev().copied()));
            assert_eq!(*nodes.entry(path).or_insert(node), node);
        }
    }
}
