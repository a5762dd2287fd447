#!/usr/bin/env bash
# Runs real nodes in network namespaces, under load, through one fault after another. Each history
# is checked for linearizability, and each test prints what callers saw.
#
#   scripts/faults.sh             every fault, in about five minutes
#   scripts/faults.sh split       only the tests with that word in their name
#   scripts/faults.sh saturated   ten minutes with every core busy; runs only when named
#
# It needs Linux, iproute2, nftables and socat. COVEY names a binary to run without building.
# BUSY_THREADS replaces the one busy thread for each core, on a machine that is loaded already.
set -euo pipefail
cd "$(dirname "$0")/.."
PATH=$PATH:/usr/sbin:/sbin

# The bridges, hosts and processes all end with these namespaces, however the tests end.
sandbox() {
  unshare --map-root-user --net --mount --pid --fork --kill-child --mount-proc sh -c \
    'mount -t tmpfs tmpfs /run && ip link set lo up && FAULTS_SANDBOX=1 exec "$@"' sh "$@"
}

if ! why=$(sandbox sh -c 'ip netns add probe && nft list ruleset && socat -V' 2>&1 >/dev/null); then
  echo "skipped: the fault tests need network namespaces, iproute2, nftables and socat: $why"
  exit 0
fi

[[ -n ${COVEY:-} ]] || cargo build --release --bin covey
COVEY=$(realpath "${COVEY:-${CARGO_TARGET_DIR:-target}/release/covey}")
export COVEY
test=(cargo test --workspace --test faults)
"${test[@]}" --no-run
(($#)) || set -- --skip saturated
sandbox "${test[@]}" --offline -- --ignored --nocapture --test-threads 1 "$@"
