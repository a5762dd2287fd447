//! A B+ tree of elements that knows their ranks.
//!
//! Its leaves are packed elements, which are replaced and never changed. Its branches are copied on
//! write. So a clone costs nothing, and a transaction can edit one while others read the original.

use std::ops::Range;
use std::sync::Arc;

use crate::protocol::collection::{Element, leading_word, pack, packed_len, unpack};

/// The bytes past which a leaf with several elements is split, and the same for a tree's only leaf.
const LEAF: usize = 512;
pub(super) const LONE_LEAF: usize = 2048;

const FANOUT: usize = 32;

/// What elements sort by: a number, and then their names.
pub(crate) type Key<'a> = (u64, &'a [u8]);

/// Which number a tree's elements sort by.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Order {
    /// Their names' hashes, which every node agrees on. Within a leaf they stay as they came, so a
    /// small hash keeps the order of its fields.
    Hash,
    Name,
    Value,
}

impl Order {
    fn key<'a>(self, (name, value): Element<'a>) -> Key<'a> {
        let number = match self {
            Self::Hash => crc32fast::hash(name).into(),
            Self::Name => leading_word(name),
            Self::Value => leading_word(value),
        };
        (number, name)
    }

    /// Where in `leaf` the element that sorts like `like` is, or would go.
    fn locate(self, leaf: &[u8], like: Element) -> Range<usize> {
        let (key, mut start) = ((self != Self::Hash).then(|| self.key(like)), 0);
        for element in unpack(leaf) {
            let end = start + packed_len(element);
            if key.map_or_else(|| element.0 == like.0, |key| self.key(element) >= key) {
                return start..if element.0 == like.0 { end } else { start };
            }
            start = end;
        }
        start..start
    }
}

#[derive(Clone)]
pub(super) struct Tree {
    order: Order,
    root: Subtree,
}

#[derive(Clone)]
struct Subtree {
    /// No key in it is lower, unless it is a first child. The name is there only if the subtree
    /// before ends on the same number.
    from: (u64, Option<Arc<[u8]>>),
    len: usize,
    node: Node,
}

#[derive(Clone)]
enum Node {
    Leaf(Arc<[u8]>),
    Branch(Arc<Vec<Subtree>>),
}

impl Tree {
    /// `leaf` has `len` elements.
    pub(super) fn new(order: Order, leaf: &[u8], len: usize) -> Self {
        Self { order, root: Subtree { from: (0, None), len, node: Node::Leaf(leaf.into()) } }
    }

    pub(super) fn only_leaf(&self) -> Option<&[u8]> {
        if let Node::Leaf(leaf) = &self.root.node { Some(leaf) } else { None }
    }

    fn descend(&self, mut choose: impl FnMut(&[Subtree]) -> usize) -> &[u8] {
        let mut node = &self.root.node;
        loop {
            match node {
                Node::Leaf(leaf) => return leaf,
                Node::Branch(children) => node = &children[choose(children)].node,
            }
        }
    }

    /// The value of `name`, in a tree that is not in the order of its values.
    pub(super) fn get(&self, name: &[u8]) -> Option<&[u8]> {
        let leaf = self.only_leaf().unwrap_or_else(|| {
            let key = self.order.key((name, b""));
            self.descend(|children| child_for(children, key))
        });
        unpack(leaf).find(|element| element.0 == name).map(|(_, value)| value)
    }

    /// The leaf in which `key` belongs, and the rank of its first element.
    fn leaf_for(&self, key: Key) -> (&[u8], usize) {
        let mut first = 0;
        let leaf = self.descend(|children| {
            let at = child_for(children, key);
            first += len_of(&children[..at]);
            at
        });
        (leaf, first)
    }

    /// The leaf that has the element of `rank`, and how many come before that one in it.
    fn leaf_at(&self, mut rank: usize) -> (&[u8], usize) {
        let leaf = self.descend(|children| {
            let mut at = 0;
            while rank >= children[at].len && at + 1 < children.len() {
                (rank, at) = (rank - children[at].len, at + 1);
            }
            at
        });
        (leaf, rank)
    }

    /// How many elements sort before `key`.
    pub(super) fn rank_of(&self, key: Key) -> usize {
        let (leaf, first) = self.leaf_for(key);
        first + unpack(leaf).take_while(|&element| self.order.key(element) < key).count()
    }

    pub(super) fn range(&self, mut ranks: Range<usize>) -> impl Iterator<Item = Element<'_>> {
        let mut rest = unpack(&[]);
        std::iter::from_fn(move || {
            let rank = ranks.next()?;
            rest.next().or_else(|| {
                let (leaf, before) = self.leaf_at(rank);
                rest = unpack(leaf);
                rest.nth(before)
            })
        })
    }

    /// The same elements, from the last.
    pub(super) fn range_back(&self, ranks: Range<usize>) -> impl Iterator<Item = Element<'_>> {
        let (mut ranks, mut rest) = (ranks, Vec::new());
        std::iter::from_fn(move || {
            let rank = ranks.next_back()?;
            if rest.is_empty() {
                let (leaf, before) = self.leaf_at(rank);
                rest.extend(unpack(leaf).take(before + 1));
            }
            rest.pop()
        })
    }

    /// Shows `visit` whole leaves from `cursor` on, until it has had enough. Returns the cursor that
    /// goes on from there, or 0 at the end. A cursor is a key's number, so it outlasts any change.
    pub(super) fn scan(&self, cursor: u64, mut visit: impl FnMut(Element) -> bool) -> u64 {
        let (_, first) = self.leaf_for((cursor, b""));
        let (mut rank, mut wants_more) = (first, true);
        while rank < self.root.len {
            let elements = unpack(self.leaf_at(rank).0);
            if !wants_more
                && let Some(next) = elements.clone().map(|it| self.order.key(it).0).min()
                && next > cursor
            {
                return next;
            }
            // Leaves may have been cut elsewhere when the cursor was made.
            let may_repeat = cursor != 0 && rank == first;
            for element in elements {
                rank += 1;
                if !(may_repeat && self.order.key(element).0 < cursor) {
                    wants_more = visit(element);
                }
            }
        }
        0
    }

    /// Puts `new` in place of the element that sorts like `like`, or removes that.
    pub(super) fn replace(&mut self, like: Element, new: Option<Element>) {
        let change = Change { order: self.order, key: self.order.key(like), like, new };
        let rest = self.root.replace(&change, LONE_LEAF);
        if !rest.is_empty() {
            self.root = Subtree::branch([self.root.clone()].into_iter().chain(rest).collect());
        }
        while let Node::Branch(children) = &self.root.node
            && let [only] = &children[..]
        {
            self.root = only.clone();
        }
    }
}

struct Change<'a> {
    order: Order,
    key: Key<'a>,
    like: Element<'a>,
    new: Option<Element<'a>>,
}

fn child_for(children: &[Subtree], (number, name): Key) -> usize {
    children[1..].partition_point(|Subtree { from, .. }| {
        from.0 < number || (from.0 == number && from.1.as_deref().is_none_or(|from| from <= name))
    })
}

fn len_of(subtrees: &[Subtree]) -> usize {
    subtrees.iter().map(|subtree| subtree.len).sum()
}

impl Subtree {
    fn branch(children: Vec<Self>) -> Self {
        let (from, len) = (children[0].from.clone(), len_of(&children));
        Self { from, len, node: Node::Branch(Arc::new(children)) }
    }

    /// A leaf that starts with the key `first`, after one that ends with `last`.
    fn leaf(last: Key, first: Key, len: usize, leaf: Arc<[u8]>) -> Self {
        let from = (first.0, (last.0 == first.0).then(|| first.1.into()));
        Self { from, len, node: Node::Leaf(leaf) }
    }

    /// Returns the subtrees that were split off its end.
    fn replace(&mut self, change: &Change, max_leaf: usize) -> Vec<Self> {
        let children = match &mut self.node {
            Node::Leaf(_) => return self.replace_in_leaf(change, max_leaf),
            Node::Branch(children) => Arc::make_mut(children),
        };
        let at = child_for(children, change.key);
        self.len -= children[at].len;
        let rest = children[at].replace(change, LEAF);
        self.len += children[at].len + len_of(&rest);
        if !rest.is_empty() {
            children.reserve_exact(rest.len());
            children.splice(at + 1..at + 1, rest);
        } else if change.new.is_none() {
            merge_around(children, at);
        }
        if children.len() <= FANOUT {
            return Vec::new();
        }
        let half = Self::branch(children.split_off(children.len() / 2));
        children.shrink_to_fit();
        self.len -= half.len;
        vec![half]
    }

    fn replace_in_leaf(&mut self, change: &Change, max_leaf: usize) -> Vec<Self> {
        let Node::Leaf(leaf) = &mut self.node else { return Vec::new() };
        let (order, old) = (change.order, change.order.locate(leaf, change.like));
        // A large element is not copied for the sake of a new neighbour.
        let is_apart = old.is_empty() && self.len == 1 && leaf.len() > LONE_LEAF;
        let (before, after) =
            if is_apart { Default::default() } else { (&leaf[..old.start], &leaf[old.end..]) };
        let mut bytes =
            Vec::with_capacity(before.len() + change.new.map_or(0, packed_len) + after.len());
        bytes.extend_from_slice(before);
        change.new.into_iter().for_each(|new| pack(new, &mut bytes));
        bytes.extend_from_slice(after);
        if is_apart {
            let large = leaf.clone();
            return match unpack(&large).next().filter(|_| change.new.is_some()) {
                None => Vec::new(),
                Some(it) if order.key(it) < change.key => {
                    vec![Self::leaf(order.key(it), change.key, 1, bytes.into())]
                }
                Some(it) => {
                    *leaf = bytes.into();
                    vec![Self::leaf(change.key, order.key(it), 1, large.clone())]
                }
            };
        }
        self.len = self.len + usize::from(change.new.is_some()) - usize::from(!old.is_empty());
        if bytes.len() <= max_leaf || self.len == 1 {
            *leaf = bytes.into();
            return Vec::new();
        }
        let mut leaves = split(order, &bytes);
        Self { len: self.len, node: self.node, .. } = leaves.remove(0);
        leaves
    }
}

/// Cuts packed elements into leaves of about one size.
fn split(order: Order, bytes: &[u8]) -> Vec<Subtree> {
    let mut elements = Vec::from_iter(unpack(bytes).map(|element| (order.key(element), element)));
    elements.sort_unstable_by_key(|&(key, _)| key);
    let size = bytes.len() / bytes.len().div_ceil(LEAF);
    let (mut leaves, mut last, mut elements) = (Vec::new(), (0, &[][..]), &elements[..]);
    while let Some(&(first, _)) = elements.first() {
        let (before, mut leaf, mut len) = (last, Vec::new(), 0);
        while let [(key, element), rest @ ..] = elements
            && (len == 0 || (leaf.len() < size && leaf.len() + packed_len(*element) <= LEAF))
        {
            pack(*element, &mut leaf);
            (last, len, elements) = (*key, len + 1, rest);
        }
        leaves.push(Subtree::leaf(before, first, len, leaf.into()));
    }
    leaves
}

/// Drops the child that has shrunk if it is empty, or joins it to a neighbour if both are small.
fn merge_around(children: &mut Vec<Subtree>, at: usize) {
    if children[at].len == 0 {
        children.remove(at);
        return;
    }
    let at = at.saturating_sub(1);
    let [left, right, ..] = &mut children[at..] else { return };
    match (&mut left.node, &right.node) {
        (Node::Leaf(left), Node::Leaf(right)) if left.len() + right.len() <= LEAF * 3 / 4 => {
            *left = [&left[..], right].concat().into();
        }
        (Node::Branch(left), Node::Branch(more)) if left.len() + more.len() <= FANOUT * 3 / 4 => {
            let (seam, joined) = (left.len(), Arc::make_mut(left));
            joined.extend_from_slice(more);
            joined[seam].from = right.from.clone();
        }
        _ => return,
    }
    left.len += right.len;
    children.remove(at + 1);
}
