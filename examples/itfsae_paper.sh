#!/usr/bin/env bash
# The ITFSAE paper's experiment: `bash examples/itfsae_paper.sh OUT DATASET...`, one report a dataset.
set -euo pipefail
output=$1
shift
for dataset in "$@"; do
    name=$(basename "$dataset")
    echo "$name"
    sparsefuse compare "$dataset" -o "$output/$name" \
        -m itfsae,itfsae-paper,sr,csr,nsct,nsst --metrics itfsae,qabf
done
