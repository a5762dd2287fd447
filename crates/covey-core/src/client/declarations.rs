//! What this process asks for, and the writes that wait until the cluster has answered.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;

use crate::protocol::call::error::Error;
use crate::protocol::call::op::Op;
use crate::protocol::settings::{Ask, AskSet, CacheSettings, MAX_CACHES, Source};
use crate::protocol::slot::cache_of;
use crate::protocol::view::{Role, View};

/// Settings that a process wants, for a cache or as the defaults.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Declaration {
    /// From a `[defaults]` table.
    Defaults(CacheSettings),
    /// From a `[caches.NAME]` table.
    File(String, CacheSettings),
    /// From code. It replaces what this process's code named before.
    Code(String, CacheSettings),
}

/// What this process has declared for one cache.
#[derive(Clone, Copy, Default)]
struct Own {
    table: Option<CacheSettings>,
    code: CacheSettings,
}

#[derive(Default)]
struct State {
    /// By the cache's name, which is empty for the defaults.
    wanted: BTreeMap<String, Own>,
    /// `wanted` as a set of asks, or `None` after a change until it is next needed.
    asks: Option<AskSet>,
    /// The caches with an ask that the cluster has not answered.
    pending: BTreeSet<String>,
    /// The last view that changed any settings or asks.
    view: Option<Arc<View>>,
}

pub(crate) struct PendingDeclarations {
    /// `None` for a client.
    role: Option<Role>,
    /// Lets a write skip the lock.
    any_pending: AtomicBool,
    state: Mutex<State>,
}

impl PendingDeclarations {
    pub(crate) fn new(role: Option<Role>) -> Self {
        Self { role, any_pending: AtomicBool::new(false), state: Mutex::default() }
    }

    fn asks(&self, cache: &str, Own { table, code }: Own) -> impl Iterator<Item = Ask> {
        let (table, code) = match self.role {
            Some(Role::Member) => (table, (Source::Code, code)),
            Some(Role::Witness) => (None, (Source::Client, code)),
            None => (None, (Source::Client, table.unwrap_or_default().or(code))),
        };
        let both = table.map(|table| (Source::File, table)).into_iter().chain([code]);
        both.map(|(source, settings)| Ask { cache: cache.into(), source, settings })
    }

    fn is_answered(&self, cache: &str, wanted: Own, view: &View) -> bool {
        self.asks(cache, wanted).all(|ask| view.asks.have_answered(&ask, &view.declarations))
    }

    pub(crate) fn add(&self, declaration: Declaration) -> Result<(), Error> {
        let (cache, table, code) = match declaration {
            Declaration::Defaults(table) if table.is_empty() => return Ok(()),
            Declaration::Defaults(table) => (String::new(), Some(table), CacheSettings::default()),
            Declaration::File(cache, table) => (cache, Some(table), CacheSettings::default()),
            Declaration::Code(cache, code) => (cache, None, code),
        };
        let mut state = self.state.lock();
        let (view, old) = (state.view.clone(), state.wanted.get(&cache).copied());
        if view.as_ref().is_some_and(|view| !view.declarations.admits(&cache))
            && !table.unwrap_or(code).is_empty()
        {
            return Err(Error::Config(format!(
                "cannot declare cache {cache:?}: the cluster has its limit of {MAX_CACHES}"
            )));
        }
        if old.is_none() && state.wanted.len() > MAX_CACHES {
            return Ok(());
        }
        let old = old.unwrap_or_default();
        let wanted = Own { table: table.or(old.table), code: code.or(old.code) };
        if !view.is_some_and(|view| self.is_answered(&cache, wanted, &view)) {
            state.pending.insert(cache.clone());
            self.any_pending.store(true, Ordering::Release);
        }
        state.wanted.insert(cache, wanted);
        state.asks = None;
        Ok(())
    }

    /// † A new cluster may know nothing of them, so each view is asked about all.
    ///
    /// A view forgets the asks of a member that `has_left`, and will never answer them again. So
    /// that node's last writes go by the settings in force.
    pub(crate) fn compare_with(&self, view: &Arc<View>, has_left: bool) {
        let mut state = self.state.lock();
        state.view = Some(view.clone());
        let open =
            state.wanted.iter().filter(|(cache, _)| !has_left || state.pending.contains(*cache));
        let unanswered = open.filter(|(cache, wanted)| !self.is_answered(cache, **wanted, view));
        state.pending = unanswered.map(|(cache, _)| cache.clone()).collect();
        self.any_pending.store(!state.pending.is_empty(), Ordering::Release);
    }

    /// The same allocation for as long as nothing is added.
    pub(crate) fn all(&self) -> AskSet {
        let State { wanted, asks, .. } = &mut *self.state.lock();
        let all = || wanted.iter().flat_map(|(cache, wanted)| self.asks(cache, *wanted)).collect();
        asks.get_or_insert_with(|| Arc::new(all())).clone()
    }

    /// Whether `op` would write to a cache whose settings may be about to change for this process.
    pub(crate) fn hold_back(&self, op: &Op) -> bool {
        let concerns = |cache: &String| {
            cache.is_empty() || op.keys().any(|key| cache_of(key) == Some(cache.as_bytes()))
        };
        self.any_pending.load(Ordering::Acquire)
            && op.may_change()
            && self.state.lock().pending.iter().any(concerns)
    }
}
