#!/usr/bin/env bash
# Runs the example: a slow bank, and three gateways that share one cache. Ctrl-C stops them.
set -euo pipefail
cd "$(dirname "$0")/.."

# The bank listens on this port, the gateways on the next three, and their nodes 10 above those.
base=${GATEWAY_PORT:-8700}

if [[ ${1:-} == pay ]]; then
  usage="usage: $0 pay GATEWAY REQUEST_ID IDEMPOTENCY_KEY ORDER"
  gateway=${2:?$usage} id=${3:?$usage} key=${4:?$usage} order=${5:?$usage} issued=$(date +%s)
  signature=$(printf '%s\n%s\n%s\n%s' "$id" "$issued" "$key" "$order" |
    openssl dgst -sha256 -hmac key-of-acme -r)
  exec curl -s -w '\nHTTP %{http_code}\n' "127.0.0.1:$((base + gateway))/payments" \
    -H 'Authorization: Bearer acme.carol' -H "Request-Id: $id" -H "Issued-At: $issued" \
    -H "Idempotency-Key: $key" -H "Signature: ${signature%% *}" --data-raw "$order"
fi

cargo build --bin example-gateway
program=${CARGO_TARGET_DIR:-target}/debug/example-gateway

trap 'jobs -pr | xargs -r kill; wait' EXIT
"$program" bank "127.0.0.1:$base" &
export COVEY_CLUSTER__SEEDS=127.0.0.1:$((base + 11)),127.0.0.1:$((base + 12)),127.0.0.1:$((base + 13))
for i in 1 2 3; do
  COVEY_NODE__LISTEN=127.0.0.1:$((base + 10 + i)) \
    "$program" gateway "127.0.0.1:$((base + i))" "127.0.0.1:$base" &
  echo "gateway $i: http://127.0.0.1:$((base + i)), process $!"
done

cat <<TRY

Try these in another terminal, and kill -9 one gateway whenever you like. The bank prints each call,
and a gateway says when it becomes the leader.

  curl -H 'Authorization: Bearer acme.alice' 127.0.0.1:$((base + 1))/accounts           # slow: asks the bank
  curl -H 'Authorization: Bearer acme.alice' 127.0.0.1:$((base + 2))/accounts           # fast: cached
  curl -H 'Authorization: Bearer acme.alice' 127.0.0.1:$((base + 3))/token -X DELETE    # revoked everywhere
  curl -H 'Authorization: Bearer acme.bob' 127.0.0.1:$((base + 3))/tokens -X DELETE     # all of bob's tokens
  $0 pay 1 id-1 rent '10 to bob'    # pays
  $0 pay 2 id-1 rent '10 to bob'    # a replay: refused
  $0 pay 3 id-2 rent '10 to bob'    # a retry: the same receipt

TRY
wait
