#!/bin/sh
# import.sh FOLDER DIGEST...
# Makes one ostree commit of the layers that skopeo left in FOLDER, and prints its checksum.
set -eu
folder=$1
shift
# Not in tmp, where each commit deletes what looks old, as all that is checked out does.
tree=$OSTREE_REPO/refit-tree
rm -rf "$tree"

for layer; do
    # Layers are kept, so that the next image costs only those that differ.
    ostree rev-parse "refit/layer/$layer" >/dev/null 2>&1 ||
        ostree commit --branch="refit/layer/$layer" --no-bindings --tar-autocreate-parents \
            --tree="tar=$folder/$layer" >/dev/null
    ostree checkout --union --whiteouts --require-hardlinks "refit/layer/$layer" "$tree"
done
for layer in $(ostree refs refit/layer); do
    case " $* " in
    *" $layer "*) ;;
    *) ostree refs --delete "refit/layer/$layer" ;;
    esac
done

# A deployment gets its /etc from /usr/etc, and these from the running machine.
if [ -d "$tree/etc" ] && [ ! -L "$tree/etc" ] && [ ! -L "$tree/usr" ]; then
    rm -rf "$tree/usr/etc"
    mv "$tree/etc" "$tree/usr/etc"
fi
for mount in boot dev proc run sys sysroot; do
    rm -rf "${tree:?}/$mount"
    mkdir -m 755 "$tree/$mount"
done
ln -sfn sysroot/ostree "$tree/ostree"

set -- --link-checkout-speedup
[ ! -e /sys/fs/selinux/enforce ] || set -- --selinux-policy="$tree"
ostree commit --orphan --bootable --consume "$@" "$tree"
