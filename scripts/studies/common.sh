# Sourced by each study, with `deepergcn` on the PATH. A study's arguments are passed on to `deepergcn train`.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/../.."
overrides=("$@")

# study NAME "FIGURE..." SETTING...: train into runs/NAME, and keep the summary and those figures in the docs.
study() {
    local name=$1 figures=$2
    shift 2
    deepergcn train -m "$@" "out=runs/$name" "${overrides[@]}"
    deepergcn report "runs/$name"
    cp "runs/$name/report/summary.csv" "docs/results/$name.csv"
    for figure in $figures; do
        cp "runs/$name/report/$figure.png" "docs/results/$name-$figure.png"
    done
}
