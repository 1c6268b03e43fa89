#!/usr/bin/env bash
# Trains on three pretend machines, over TLS. Between real ones, the last four commands are the same.
# Usage, as root, after `scripts/setup cluster`: examples/three_hosts.sh [mlp | pbt] [options for troupe train]
set -euo pipefail
examples="$(cd "$(dirname "$0")" && pwd)"
troupe="$examples/../build/bin/troupe"
[[ -e /run/lab ]] || exec "$examples/namespaces.sh" "$0" "$@"
cd "$(mktemp -d /run/lab/run-XXX)"
job=("$examples/jobs/mlp.toml" --set topology.portions=4)
[[ ${1:-} == pbt ]] && job=("$examples/jobs/pbt.toml")
[[ ${1:-} == mlp || ${1:-} == pbt ]] && shift

printf '%s\n' host1 host2 host3 >hosts.txt
"$troupe" certs tls
"$troupe" train "${job[@]}" --out out --trainers 1 --hosts hosts.txt --tls tls "$@"
cat out/result.json
