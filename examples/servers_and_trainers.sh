#!/usr/bin/env bash
# Trains the click model on four pretend machines: two servers that each keep both shards, and two trainers.
# With --kill, a server and a trainer are killed on the way.
# Usage, as root, after `scripts/setup cluster`: examples/servers_and_trainers.sh [--kill] [options for troupe train]
set -euo pipefail
examples="$(cd "$(dirname "$0")" && pwd)"
troupe="$examples/../build/bin/troupe"
[[ -e /run/lab ]] || exec "$examples/namespaces.sh" "$0" "$@"
cd "$(mktemp -d /run/lab/run-XXX)"

kill_on_the_way() {
  until grep -qs '"step":100,' out/metrics.jsonl; do sleep 0.01; done
  for pid in $(ip netns pids host2) $(ip netns pids host4); do
    if grep -qsx troupe "/proc/$pid/comm"; then kill -KILL "$pid" 2>/dev/null || true; fi
  done
}
if [[ ${1:-} == --kill ]]; then
  shift
  kill_on_the_way >&2 &
fi

python3 "$examples/make_data.py" data
mkdir jobs
cp "$examples/jobs/click.toml" jobs
printf '%s\n' host1 host2 host3 host4 >hosts.txt
"$troupe" certs tls
trap 'cat out/result.json' EXIT
"$troupe" train jobs/click.toml --out out --hosts hosts.txt --servers 2 --copies 2 --trainers 1 --tls tls "$@"
