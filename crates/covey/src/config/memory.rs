//! The memory that a node may use when nobody has said.

use std::sync::LazyLock;

use sysinfo::System;

const USUAL: u64 = 256 << 20;

/// 256 MiB, or less in a small container.
pub(super) fn default_budget() -> u64 {
    // Reading a file makes a default `Config` for each of its settings.
    static BUDGET: LazyLock<u64> = LazyLock::new(|| {
        let mut system = System::new();
        system.refresh_memory();
        budget_within(system.cgroup_limits().map(|limits| limits.total_memory))
    });
    *BUDGET
}

/// A quarter of a container's limit leaves room for the host, and for buffers.
fn budget_within(limit: Option<u64>) -> u64 {
    limit.map_or(USUAL, |limit| USUAL.min(limit / 4))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_default_is_a_quarter_of_a_small_containers_limit() {
        let limits = [None, Some(8 << 30), Some(256 << 20)];
        assert_eq!(limits.map(budget_within), [256 << 20, 256 << 20, 64 << 20]);
    }
}
