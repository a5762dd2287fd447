#!/usr/bin/env bash
# Installs real Redis clients and runs each, with its default settings, against three nodes, in each
# of the modes that `modes` gives it:
#
#   standalone      connected to node 0, while node 2 is killed
#   cluster         in cluster mode, while node 2 is killed
#   cluster-leave   in cluster mode, while node 2 leaves on SIGTERM
#   sentinel        connected to node 2, which it found through Sentinel, while that is killed
#   once            connected to node 0, for one key, with every node up
#
# Usage: scripts/redis-clients.sh [CLIENT...]
#        scripts/redis-clients.sh --check    only installs them, and checks their programs
# Needs valkey-cli, valkey-benchmark, Python 3, npm, Go, Maven and a JDK.
#
# A client's program in tests/redis-clients takes its name, its mode and a port. For each key on its
# input it makes a few calls and prints "ok", "failed" (a call gave an error), "missed" (a message
# did not come, or a cached copy was gone) or "wrong". A second party connects to the next port.
set -euo pipefail

root=$(cd "$(dirname "$0")/.." && pwd)
work=${CARGO_TARGET_DIR:-$root/target}/redis-clients
export CLUSTER_DIR=$work/cluster CLUSTER_PORT=${CLUSTER_PORT:-17700}
port=$((CLUSTER_PORT + 60))
clients=("$@")
(($#)) || clients=(valkey-cli valkey-benchmark redis-py node-redis ioredis rate-limiter-flexible
  go-redis valkey-go jedis lettuce redisson redisson-{lock,map-cache,rate-limiter,local-map,jcache}
  spring spring-session spring-session-indexed django flask-limiter redis-py-pipeline keyv socket.io
  node-redis-4-scan redis_exporter)

modes() {
  case $1 in
  redis-py | ioredis) echo standalone cluster cluster-leave sentinel ;;
  go-redis) echo standalone cluster cluster-leave ;;
  lettuce) echo standalone cluster sentinel ;;
  django | redis-py-pipeline | keyv | spring-session* | socket.io) echo standalone ;;
  node-redis-4-scan | redis_exporter) echo once ;;
  *) echo standalone cluster ;;
  esac
}

# Also checks each program with its language's linter and type checker.
install() {
  python3 -m venv venv
  venv/bin/pip install -q redis==8.2.1 django==5.2.20 flask-limiter==4.1.1 django-stubs ruff mypy
  venv/bin/ruff check -q client.py
  venv/bin/mypy --strict client.py
  npm install --silent --prefix . redis@6.4.0 ioredis@6.2.0 rate-limiter-flexible@11.7.1 \
    keyv@5.6.0 @keyv/redis@5.1.6 redis4@npm:redis@4.7.1 socket.io@4.8.4 socket.io-client@4.8.4 \
    @socket.io/redis-adapter@8.3.0 typescript@7 @types/node @biomejs/biome@2
  npx tsc --noEmit --strict --allowJs --checkJs --skipLibCheck --module nodenext --types node \
    client.mjs
  npx biome lint --error-on-warnings client.mjs
  [[ -f go.mod ]] || go mod init client
  go get github.com/redis/go-redis/v9@v9.24.1 github.com/valkey-io/valkey-go@v1.0.80 \
    github.com/oliver006/redis_exporter@v1.99.0
  go build github.com/oliver006/redis_exporter
  go vet client.go
  go build -o go-client client.go
  mvn -q -B dependency:copy-dependencies -DoutputDirectory=jars
  javac -Xlint:all,-classfile -Werror -cp 'jars/*' Client.java
}

client() {
  local key flag=()
  case $1 in
  valkey-cli)
    [[ $2 == standalone ]] || flag=(-c)
    while read -r key; do
      valkey-cli -p "$port" "${flag[@]}" SET "$key" 1 EX 600 >&2
      [[ $(valkey-cli -p "$port" "${flag[@]}" INCR "$key") == 2 ]] && echo ok || echo wrong
    done
    ;;
  valkey-benchmark)
    [[ $2 == standalone ]] || flag=(--cluster)
    while read -r key; do
      # It has no failover of its own, and may hang when a node that it uses dies.
      timeout 15 valkey-benchmark -p "$port" "${flag[@]}" -q -n 300 -r 1000 -t set,get,incr,hset \
        >&2 </dev/null && echo ok || echo failed
    done
    ;;
  redis-py* | django | flask-limiter | redis_exporter) venv/bin/python client.py "$@" ;;
  node-redis* | ioredis | rate-limiter-flexible | keyv | socket.io) node client.mjs "$@" ;;
  go-redis | valkey-go) ./go-client "$@" ;;
  jedis | lettuce | redisson* | spring*) java -cp '.:jars/*' Client "$@" ;;
  esac
}

# Ends node 2 as mode $1 wants, and waits until the others answer for its keys.
end_node() {
  local how=kill
  [[ $1 != cluster-leave ]] || how=leave
  "$root/scripts/cluster.sh" "$how" 2
  valkey-cli -p "$port" DBSIZE
}

# Whether verdict $2 may follow the end of node 2 in mode $1. A client that is connected to a node
# that crashes may see errors, and a crash disconnects every subscriber and flushes every tracker.
is_excused() {
  [[ $2 == missed* || ($2 == failed* && ($1 == cluster || $1 == sentinel)) ]]
}

# Passes once 30 keys in a row work after the end of node 2, if every fault before is excused.
check() {
  local name=$1 mode=$2 round=0 streak=0 errors=0 killer="" deadline=$((SECONDS + 180)) verdict
  local goal=30 log=$work/$1-$2.log
  [[ $mode != once ]] || goal=1
  : >"$log"
  coproc client "$name" "${mode%-leave}" "$port" 2>>"$log"
  local input=${COPROC[1]} output=${COPROC[0]}
  while ((streak < goal)); do
    if ((++round == 15)); then
      end_node "$mode" >/dev/null &
      killer=$!
      # These send a script again if its reply is lost, so a crash in mid-call may count it twice.
      [[ $mode != cluster || $name != @(redisson-*|flask-limiter) ]] || wait "$killer"
    fi
    echo "$name:$mode:$round" >&"$input"
    read -r -t 120 verdict <&"$output" || verdict="gave no answer; see $log"
    if [[ $verdict == ok ]]; then
      ((round < 15 && goal > 1)) || kill -0 "$killer" 2>/dev/null || streak=$((streak + 1))
    elif ((round >= 15 && SECONDS < deadline)) && is_excused "$mode" "$verdict"; then
      streak=0 errors=$((errors + 1))
      echo "key $round: $verdict" >>"$log"
    else
      verdict+=" (key $round)"
      break
    fi
  done
  exec {input}>&-
  [[ -z $killer ]] || wait "$killer"
  ((streak < goal)) || verdict="ok ($errors keys met an error, $((SECONDS + 180 - deadline)) s)"
  printf '%-22s %-13s %s\n' "$name" "$mode" "$verdict"
  ((streak >= goal))
}

mkdir -p "$work"
cp "$root"/tests/redis-clients/* "$work"
(cd "$work" && install)
[[ ${1-} != --check ]] || exit 0
hash valkey-cli valkey-benchmark # says which is missing, rather than failing each key
"$root/scripts/cluster.sh" start >/dev/null
trap '"$root/scripts/cluster.sh" stop >/dev/null' EXIT
status=0
for name in "${clients[@]}"; do
  for mode in $(modes "$name"); do
    (cd "$work" && check "$name" "$mode") || status=1
    "$root/scripts/cluster.sh" restart 2 >/dev/null
  done
done
exit "$status"
