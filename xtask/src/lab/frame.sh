#!/bin/sh
# frame.sh STATE CGROUP...
# Holds the machine's one lab until standard input closes, then removes every trace of it.
set -u
umask 022
state=$1
shift

clean() {
    if [ -e "$state/cgroups" ]; then
        while read -r cgroup; do
            # A cgroup stays busy for a moment after its last process is killed.
            for _ in $(seq 100); do
                [ -d "$cgroup" ] || break
                find "$cgroup" -depth -type d -delete 2>/dev/null || sleep 0.1
            done
        done <"$state/cgroups"
    fi
    rm -rf "$state"
}

# flock serves waiters in any order, so each first waits for the one that came before it.
{
    flock 6
    exec 7>>"$state.last"
    rm "$state.last"
    exec 8>"$state.last"
    flock 8
} 6>>"$state.queue"
exec 9>>"$state.lock"
{ flock --nonblock 7 && flock --nonblock 9; } || echo waiting
flock 7
flock 9
clean
mkdir "$state"
printf '%s\n' "$@" >"$state/cgroups"
# The inner shell is process 1 of the lab, so every node ends with it. /proc is still the machine's.
# shellcheck disable=SC2016
unshare --net --mount --pid --fork --kill-child \
    sh -c 'read -r pid _ </proc/self/stat; echo "$pid"; read -r _' refit-lab-frame
clean
