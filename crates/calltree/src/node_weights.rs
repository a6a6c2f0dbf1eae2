//! A weight for each node of a tree. Most nodes have none, or that of their only child.

use std::ops::Index;

use crate::Weight;
use crate::trie::{Node, Trie};

const NO_WEIGHT: u32 = 0;

#[derive(Clone)]
pub(crate) struct NodeWeights {
    /// For each node, a position in `weights`.
    positions: Vec<u32>,
    weights: Vec<Weight>,
}

impl NodeWeights {
    /// Adds up the `weights` of each of `tree`'s nodes.
    pub fn new(tree: &Trie, weights: impl Iterator<Item = (Node, Weight)>) -> Self {
        let mut sums = Self {
            positions: vec![NO_WEIGHT; tree.len()],
            weights: vec![Weight::default()],
        };
        for (node, weight) in weights {
            match sums.positions[node as usize] {
                NO_WEIGHT => sums.set(node, weight),
                position => sums.weights[position as usize] += weight,
            }
        }
        sums
    }

    fn set(&mut self, node: Node, weight: Weight) {
        self.positions[node as usize] = self.weights.len() as u32;
        self.weights.push(weight);
    }

    /// The nodes that have a weight, in their order.
    pub fn iter(&self) -> impl Iterator<Item = (Node, Weight)> {
        let all = (0..self.positions.len() as Node).map(|node| (node, self[node]));
        all.filter(|(_, weight)| *weight != Weight::default())
    }

    /// Each node's weight with that of all below it.
    pub fn into_totals(mut self, tree: &Trie) -> Self {
        let mut shares_with_child = vec![false; tree.len()];
        for (position, (parent, _)) in tree.edges().enumerate().rev() {
            let below = self.positions[position + 1];
            let its_own = self.positions[parent as usize];
            if its_own == NO_WEIGHT {
                self.positions[parent as usize] = below;
                shares_with_child[parent as usize] = true;
                continue;
            }
            let mut total = self.weights[its_own as usize];
            total += self.weights[below as usize];
            match std::mem::take(&mut shares_with_child[parent as usize]) {
                true => self.set(parent, total),
                false => self.weights[its_own as usize] = total,
            }
        }
        self
    }
}

impl Index<Node> for NodeWeights {
    type Output = Weight;

    #[inline]
    fn index(&self, node: Node) -> &Weight {
        &self.weights[self.positions[node as usize] as usize]
    }
}
