# shellcheck shell=bash
# Usage: bash -c SCRIPT list_runs LOCK_TIMEOUT [SEARCH_ROOT...]
# Prints "STATE PATH\0" for each run directory on this machine. PATH is relative if it is under
# ~/foray-runs. STATE is "locked" while a process trains the run, and otherwise "unlocked".
# STATE "file" marks a file of the sweep that contains a run.
set -eu
lock_timeout="$1"
shift
mkdir -p ~/foray-runs
runs_root="$(realpath ~/foray-runs)"

list_candidates() {
  # Unreadable directories and a missing Ray session are expected.
  set +e
  sed -nE 's/, from step [0-9,]+$//; s/^.*Run directory: (\/.*)$/\1/p' \
    "${RAY_TMPDIR:-${TMPDIR:-/tmp}}"/ray/session_*/logs/job-driver-*.log | tr '\n' '\0'
  # A reboot deletes the logs, and a run outside a job has none. runtime_resources holds the
  # working directories that jobs uploaded.
  find "$runs_root" "$@" \
    \( -path /proc -o -path /sys -o -path /usr -o -path /snap -o -name runtime_resources \
    -o -fstype nfs -o -fstype nfs4 \) -prune \
    -o \( -name summary.json -o -name checkpoints \) -uid "$(id -u)" -printf '%h\0'
}

list_candidates "$@" 2>/dev/null | xargs -0r realpath -zm | sort -zu |
  while IFS= read -rd '' directory; do
    checkpoints=("$directory"/checkpoints/step-*.safetensors)
    [ -e "${checkpoints[0]}" ] || grep -qs weights_sha256 "$directory/summary.json" || continue
    state=unlocked
    if [ -e "$directory/.lock" ] && ! flock -s -w "$lock_timeout" "$directory/.lock" true; then
      state=locked
    fi
    printf '%s %s\0' "$state" "${directory#"$runs_root"/}"
    for file in "${directory%/*}"/{sweep.yaml,report.html}; do
      if [ -f "$file" ]; then printf 'file %s\0' "${file#"$runs_root"/}"; fi
    done
  done
