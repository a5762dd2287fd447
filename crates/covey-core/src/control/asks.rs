//! How asks for settings reach the view: a member reports its own, and passes on those of the
//! linked processes that are not members.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::protocol::id::NodeId;
use crate::protocol::settings::{Ask, AskSet, MAX_ASKS, Source};
use crate::protocol::view::View;

#[derive(Default)]
pub(crate) struct AskRelay {
    own: AskSet,
    others: BTreeMap<NodeId, AskSet>,
    /// How many of the others make each ask.
    relayed: BTreeMap<Ask, usize>,
    /// The comparison with the view, unless either side has changed since.
    news: Option<News>,
}

/// How a member's asks differ from what the view lists for it.
#[derive(Clone, Default)]
pub(crate) struct News {
    /// All of them, if they differ at all.
    pub(crate) asks: Option<AskSet>,
    /// Whether that is worth a view of its own. Clients that agree come and go without one.
    pub(crate) urgent: bool,
}

impl AskRelay {
    pub(crate) fn own(&self) -> AskSet {
        self.own.clone()
    }

    /// Tells whether they have changed.
    pub(crate) fn set_own(&mut self, own: AskSet) -> bool {
        let changed = !Arc::ptr_eq(&self.own, &own) && self.own != own;
        self.news.take_if(|_| changed);
        self.own = own;
        changed
    }

    /// Takes in all that a process outside the view asks for. A client speaks only as a client.
    pub(crate) fn relay(&mut self, from: NodeId, asks: &AskSet) {
        self.forget(from);
        let allowed = asks.iter().filter(|ask| !from.is_client() || ask.source == Source::Client);
        let mut taken = BTreeSet::new();
        for ask in allowed {
            if self.relayed.len() < MAX_ASKS || self.relayed.contains_key(ask) {
                let count = self.relayed.entry(ask.clone()).or_default();
                self.news.take_if(|_| *count == 0);
                *count += 1;
                taken.insert(ask.clone());
            }
        }
        self.others.insert(from, taken.into());
    }

    pub(crate) fn forget(&mut self, from: NodeId) {
        for ask in self.others.remove(&from).iter().flat_map(|asks| asks.iter()) {
            match self.relayed.get_mut(ask) {
                Some(count @ 2..) => *count -= 1,
                _ => (_, self.news) = (self.relayed.remove(ask), None),
            }
        }
    }

    /// The members of a new view speak for themselves.
    pub(crate) fn follow(&mut self, view: &View) {
        view.ids().for_each(|id| self.forget(id));
        self.news = None;
    }

    pub(crate) fn news(&mut self, me: NodeId, view: &View) -> News {
        let Self { own, relayed, news, .. } = self;
        let compare = || {
            let View { asks, declarations, .. } = view;
            let all = || own.iter().chain(relayed.keys());
            let listable =
                BTreeSet::from_iter(all().filter(|ask| asks.would_list(ask, declarations)));
            let listed = BTreeSet::from_iter(asks.of(me));
            let unanswered = all().any(|ask| !asks.have_answered(ask, declarations));
            if listable == listed && !unanswered {
                return News::default();
            }
            let urgent = unanswered
                || listable.difference(&listed).any(|ask| own.contains(ask))
                || view.overruled_asks().next().is_some();
            News { asks: Some(Arc::new(all().cloned().collect())), urgent }
        };
        news.get_or_insert_with(compare).clone()
    }
}
