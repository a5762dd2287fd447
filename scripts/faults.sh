#!/usr/bin/env bash
# Runs real nodes in network namespaces, under load, through one fault after another. Each history
# is checked for linearizability, a bank's transfers must keep its sum, and each test prints what
# callers saw.
#
#   scripts/faults.sh             every fault, and 200 operations, in about ten minutes
#   scripts/faults.sh split       only the tests with that word in their name
#   scripts/faults.sh saturated   ten minutes with every core busy; runs only when named
#
# It needs Linux, iproute2, nftables and socat. COVEY names a binary to run without building.
# BUSY_THREADS replaces the one busy thread for each core, on a machine that is loaded already.
set -euo pipefail
(($#)) || set -- --skip saturated
exec "$(dirname "$0")/sandbox.sh" faults "$@"
