#!/usr/bin/env bash
# pack.sh FOLDER NAME: packs the runs that `run.py record --traces FOLDER` left into NAME.tar.xz, beside this script.
set -euo pipefail
here=$(dirname "$(realpath "$0")") work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

for trace in "$1"/*.pb; do
  run=${trace%.pb} name=$(basename "${trace%.pb}")
  cp "$trace" "$work"
  grep -aE '^(RESULT|EXIT) ' "$run.log" > "$work/$name.log"
  # A C++ program holds NVIDIA's static runtime, so only its debug info is kept.
  [ ! -f "$run" ] || objcopy --only-keep-debug "$run" "$work/$name"
done
# The traces have much in common, which xz finds only once their own compression is undone.
cargo run --quiet --manifest-path "$here/../../Cargo.toml" --example uncompress_traces -- "$work"/*.pb
tar -c -C "$work" --sort=name --owner=0 --group=0 --numeric-owner --mtime=@0 . | xz -9 -T1 > "$here/$2.tar.xz"
