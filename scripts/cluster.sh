#!/usr/bin/env bash
# Runs a Covey cluster on loopback. See `usage` below.
set -euo pipefail

root=$(cd "$(dirname "$0")/.." && pwd)
target=${CARGO_TARGET_DIR:-$root/target}
covey=${COVEY:-$target/release/covey}
dir=${CLUSTER_DIR:-$target/cluster}
base=${CLUSTER_PORT:-7700}

usage() {
  cat >&2 <<END
Usage: $0 start [N] | status | kill I | leave I | restart I | stop

  start [N]   build, run N nodes (1 to 20, default 3), and wait until they are settled
  status      show the members, partitions and caches
  kill I      end node I with SIGKILL, as a crash would
  leave I     end node I with SIGTERM, so that it hands its partitions on
  restart I   stop node I if it runs, start it again, and wait until the cluster is settled
  stop        stop every node

Node I, from 0, has ports 7700+I (cluster), 7760+I (Redis) and 7780+I (HTTP).
CLUSTER_PORT replaces 7700 and moves the others with it, CLUSTER_DIR is the folder for
settings and logs, and COVEY names a binary to run without building.
END
  exit 2
}

fail() {
  echo "cluster.sh: $*" >&2
  exit 2
}

# Prints node $1's process id if it runs. Ids are reused, so the command line must match too.
pid_of() {
  local pid
  pid=$(cat "$dir/$1.pid" 2>/dev/null) &&
    [[ $(ps -ww -o args= -p "$pid") == *"$dir/$1.toml" ]] && echo "$pid"
}

running() {
  for i in {0..19}; do
    if pid_of "$i" >/dev/null; then echo "$i"; fi
  done
}

configure() {
  local seeds=""
  for ((i = 0; i < $1; i++)); do seeds+="${seeds:+, }\"127.0.0.1:$((base + i))\""; done
  for ((i = 0; i < $1; i++)); do
    cat >"$dir/$i.toml" <<END
[node]
name = "node-$i"
listen = "127.0.0.1:$((base + i))"

[cluster]
name = "local"
seeds = [$seeds]

[redis]
listen = "127.0.0.1:$((base + 60 + i))"

[http]
listen = "127.0.0.1:$((base + 80 + i))"

[caches.greetings]
END
  done
}

launch() {
  nohup "$covey" serve --config "$dir/$1.toml" </dev/null >>"$dir/$1.log" 2>&1 &
  echo $! >"$dir/$1.pid"
}

# Sends signal $1 to the nodes that follow, all at once, and waits until they are gone.
end() {
  local signal=$1 pid
  shift
  for i; do
    if pid=$(pid_of "$i"); then kill "-$signal" "$pid"; fi
  done
  for i; do
    while pid_of "$i" >/dev/null; do sleep 0.05; done
    rm -f "$dir/$i.pid"
  done
}

# Waits until each of the nodes given is settled and lists exactly that many members.
settle() {
  local deadline=$((SECONDS + 60)) status
  for i; do
    until status=$("$covey" status --json --config "$dir/$i.toml" 2>&1) &&
      [[ $status == *'"settled":true'* ]] && (($(grep -o '"owned":' <<<"$status" | wc -l) == $#)); do
      for j; do
        if ((SECONDS > deadline)) || ! pid_of "$j" >/dev/null; then
          tail -n 5 "$dir/$j.log" >&2
          return 1
        fi
      done
      sleep 0.1
    done
  done
}

start() {
  [[ $1 =~ ^([1-9]|1[0-9]|20)$ ]] || fail "the number of nodes must be from 1 to 20, not '$1'"
  [[ -z $(running) ]] || fail "a cluster is running already; run '$0 stop' first"
  [[ -n ${COVEY:-} ]] || cargo build --release --manifest-path "$root/Cargo.toml" --bin covey
  mkdir -p "$dir"
  rm -f "$dir"/{0..19}.{toml,log,pid}
  configure "$1"
  local nodes=() command=${covey#"$PWD/"} flag=""
  for ((node = 0; node < $1; node++)); do
    launch "$node"
    nodes+=("$node")
  done
  if ! settle "${nodes[@]}"; then
    end KILL "${nodes[@]}"
    fail "the cluster did not start; the logs are in $dir"
  fi
  ((base == 7700)) || flag=" --node 127.0.0.1:$base"
  status
  cat <<END

Try:
  $command put greetings en hello$flag
  $command get greetings en --node 127.0.0.1:$((base + $1 - 1))
  redis-cli -p $((base + 60)) GET greetings:en
  $0 kill $(($1 - 1))
  $0 restart $(($1 - 1))
  $0 stop

The dashboard is at http://127.0.0.1:$((base + 80)), and the logs are in ${dir#"$PWD/"}.
END
}

status() {
  for i in $(running); do
    "$covey" status --config "$dir/$i.toml"
    return
  done
  fail "no node is running; run '$0 start'"
}

# shellcheck disable=SC2046 # `running` prints numbers, and each is an argument.
case "${1:-} $#" in
  "start 1" | "start 2") start "${2:-3}" ;;
  "status 1") status ;;
  "kill 2")
    pid_of "$2" >/dev/null || fail "node '$2' is not running"
    end KILL "$2"
    echo "Killed node $2."
    ;;
  "leave 2")
    pid_of "$2" >/dev/null || fail "node '$2' is not running"
    end TERM "$2"
    echo "Node $2 has left."
    ;;
  "restart 2")
    [[ -f $dir/$2.toml ]] || fail "the cluster has no node '$2'"
    end TERM "$2"
    launch "$2"
    settle $({ running && echo "$2"; } | sort -nu) ||
      fail "the cluster did not settle; '$0 status' says why"
    echo "Restarted node $2."
    ;;
  "stop 1")
    end TERM $(running)
    echo "Stopped."
    ;;
  *) usage ;;
esac
