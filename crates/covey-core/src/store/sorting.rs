//! Moving entries to the table of a cache that was declared after they were written.
//!
//! It goes a page at a time. Until it is done, a key may still be in the table of undeclared keys.

use std::sync::Arc;

use super::Store;
use super::catalog::{Catalog, UNDECLARED};
use super::table::Table;
use super::table::entry::Entry;

impl Store {
    /// Takes up new declarations.
    pub(crate) fn adopt(&mut self, catalog: &Arc<Catalog>) {
        let agreed = self.catalog.agrees_with(catalog);
        // Only a cluster that splits can lose a declaration, and then only one that was just made.
        let orphans = Vec::from_iter(self.tables.extract_if(.., |table| table.cache >= agreed));
        self.catalog = catalog.clone();
        self.tables.iter_mut().for_each(|table| table.adopt(catalog));
        if catalog.len() > agreed {
            self.tables
                .iter_mut()
                .filter(|it| it.cache == UNDECLARED)
                .for_each(Table::start_sorting);
        }
        for mut table in orphans {
            let mut taken = Vec::new();
            table.start_sorting();
            while table.is_sorting() {
                table.sort_page(|_| true, &mut taken);
                taken.drain(..).for_each(|(key, head, value)| self.insert(&key, head, value));
            }
        }
    }

    pub(crate) fn is_sorting(&self) -> bool {
        self.tables.first().is_some_and(Table::is_sorting)
    }

    /// Whether an entry of `table` is under its own cache's settings.
    pub(super) fn is_sorted(&self, table: &Table, entry: Entry) -> bool {
        !table.is_sorting() || self.catalog.id_of(entry.key()) == UNDECLARED
    }

    /// Moves some entries, and takes that work from `effort`.
    pub(crate) fn sort_some(&mut self, effort: &mut usize) {
        let mut taken = Vec::new();
        while *effort > 0 && self.is_sorting() {
            let seen =
                self.tables[0].sort_page(|key| self.catalog.id_of(key) != UNDECLARED, &mut taken);
            *effort = effort.saturating_sub(1 + seen / 16 + taken.len() / 2);
            taken.drain(..).for_each(|(key, head, value)| self.insert(&key, head, value));
        }
        self.drop_empty_tables();
    }

    /// Moves the entry of `key` now, if it still has to.
    pub(super) fn sort(&mut self, key: &[u8]) {
        if self.is_sorting()
            && self.catalog.id_of(key) != UNDECLARED
            && let Some(bucket) = self.tables[0].find(self.hash(key), key)
        {
            let (head, value) = self.tables[0].take(bucket);
            self.insert(key, head, value);
            self.drop_empty_tables();
        }
    }
}
