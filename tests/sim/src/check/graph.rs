//! What must come before what, and the search for a cycle in that.

use std::collections::VecDeque;

/// Each node's edges, with the reason for each.
#[derive(Default)]
pub(super) struct Graph(Vec<Vec<(usize, &'static str)>>);

impl Graph {
    pub(super) fn add_node(&mut self) -> usize {
        self.0.push(Vec::new());
        self.0.len() - 1
    }

    pub(super) fn add_edge(&mut self, from: usize, to: usize, why: &'static str) {
        if from != to {
            self.0[from].push((to, why));
        }
    }

    /// A short cycle, if there is any: each node, with the reason why it precedes the next.
    pub(super) fn cycle(&self) -> Option<Vec<(usize, &'static str)>> {
        let mut incoming = vec![0; self.0.len()];
        self.0.iter().flatten().for_each(|&(to, _)| incoming[to] += 1);
        let mut free = Vec::from_iter((0..self.0.len()).filter(|&node| incoming[node] == 0));
        while let Some(node) = free.pop() {
            for &(to, _) in &self.0[node] {
                incoming[to] -= 1;
                free.extend((incoming[to] == 0).then_some(to));
            }
        }
        let stuck = (0..self.0.len()).filter(|&node| incoming[node] > 0);
        stuck.filter_map(|node| self.cycle_through(node)).min_by_key(Vec::len)
    }

    fn cycle_through(&self, start: usize) -> Option<Vec<(usize, &'static str)>> {
        let (mut came_from, mut queue) = (vec![None; self.0.len()], VecDeque::from([start]));
        while came_from[start].is_none() {
            let node = queue.pop_front()?;
            for &(to, why) in &self.0[node] {
                if came_from[to].is_none() {
                    came_from[to] = Some((node, why));
                    queue.push_back(to);
                }
            }
        }
        let mut cycle = vec![came_from[start]?];
        while cycle[0].0 != start {
            cycle.insert(0, came_from[cycle[0].0]?);
        }
        Some(cycle)
    }
}
