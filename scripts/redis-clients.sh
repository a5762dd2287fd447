#!/usr/bin/env bash
# Installs real Redis clients and runs each, with its default settings, against three nodes:
# standalone and in cluster mode, while another node is killed. Those that stand for applications
# written for a single server run only standalone.
#
# Usage: scripts/redis-clients.sh [CLIENT...]
#        scripts/redis-clients.sh --check    only installs them, and checks their programs
# Needs valkey-cli, valkey-benchmark, Python 3, npm, Go, Maven and a JDK.
#
# A client's program in tests/redis-clients takes its name, its mode and a port. For each key on its
# input it makes a few calls and prints "ok", "failed" (a call gave an error) or "wrong".
set -euo pipefail

root=$(cd "$(dirname "$0")/.." && pwd)
work=${CARGO_TARGET_DIR:-$root/target}/redis-clients
export CLUSTER_DIR=$work/cluster CLUSTER_PORT=${CLUSTER_PORT:-17700}
port=$((CLUSTER_PORT + 60))
single_server=(django redis-py-pipeline keyv spring-session)
clients=("$@")
(($#)) || clients=(valkey-cli valkey-benchmark redis-py node-redis ioredis rate-limiter-flexible
  go-redis jedis lettuce redisson spring "${single_server[@]}")

# Also checks each program with its language's linter and type checker.
install() {
  python3 -m venv venv
  venv/bin/pip install -q redis==8.2.1 django==5.2.20 django-stubs ruff mypy
  venv/bin/ruff check -q client.py
  venv/bin/mypy --strict client.py
  npm install --silent --prefix . redis@6.4.0 ioredis@6.2.0 rate-limiter-flexible@11.7.1 \
    keyv@5.6.0 @keyv/redis@5.1.6 typescript@7 @types/node @biomejs/biome@2
  npx tsc --noEmit --strict --allowJs --checkJs --skipLibCheck --module nodenext --types node \
    client.mjs
  npx biome lint --error-on-warnings client.mjs
  [[ -f go.mod ]] || go mod init client
  go get github.com/redis/go-redis/v9@v9.24.1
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
  redis-py | redis-py-pipeline | django) venv/bin/python client.py "$@" ;;
  node-redis | ioredis | rate-limiter-flexible | keyv) node client.mjs "$@" ;;
  go-redis) ./go-client "$@" ;;
  jedis | lettuce | redisson | spring | spring-session) java -cp '.:jars/*' Client "$@" ;;
  esac
}

# Passes once 30 keys in a row work after the kill. A client in cluster mode is connected to the
# node that dies, so it may see errors first. No other may, and none may see a wrong value.
check() {
  local name=$1 mode=$2 round=0 streak=0 errors=0 killer="" deadline=$((SECONDS + 180)) verdict
  coproc client "$name" "$mode" "$port" 2>"$name-$mode.log"
  local input=${COPROC[1]} output=${COPROC[0]}
  while ((streak < 30)); do
    if ((++round == 15)); then
      "$root/scripts/cluster.sh" kill 2 >/dev/null &
      killer=$!
    fi
    echo "$name:$mode:$round" >&"$input"
    read -r -t 120 verdict <&"$output" || verdict="gave no answer; see $work/$name-$mode.log"
    if [[ $verdict == ok ]]; then
      ((round < 15)) || kill -0 "$killer" 2>/dev/null || streak=$((streak + 1))
    elif [[ $verdict == failed* && $mode == cluster ]] && ((round >= 15 && SECONDS < deadline)); then
      streak=0 errors=$((errors + 1))
    else
      break
    fi
  done
  exec {input}>&-
  ((streak < 30)) || verdict="ok ($errors keys met an error, $((SECONDS + 180 - deadline)) s)"
  printf '%-22s %-11s %s\n' "$name" "$mode" "$verdict"
  ((streak >= 30))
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
  modes=(standalone cluster)
  [[ " ${single_server[*]} " != *" $name "* ]] || modes=(standalone)
  for mode in "${modes[@]}"; do
    (cd "$work" && check "$name" "$mode") || status=1
    "$root/scripts/cluster.sh" restart 2 >/dev/null
  done
done
exit "$status"
