#!/bin/sh
# own.sh keep COMMIT | revive | forget
# Keeps what the host booted before its first image, for as long as images replace it.
set -eu

# bootc and rpm-ostree cannot read a commit of an image without these, and prune them with it.
layers=ostree/container/blob

copy_refs() {
    for name in $(ostree refs "$1"); do
        ostree refs --force --create="$2/$name" "$1/$name"
    done
}

case $1 in
keep)
    ostree refs --force --create=refit/own "$2"
    # What rpm-ostree has layered packages on, if it has.
    if ostree show "$2^" >/dev/null 2>&1; then
        ostree refs --force --create=refit/own-parent "$2^"
    fi
    copy_refs $layers refit/own-layer
    ;;
revive) copy_refs refit/own-layer $layers ;;
forget) ostree refs --delete refit ;;
esac
