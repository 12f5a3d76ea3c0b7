#!/bin/sh
# init.sh FOLDER
# A container node's initrd: runs as process 1 in its new namespaces, then becomes systemd.
set -eu
mount --bind "$1/root" "$1/root"
cd "$1/root"
# These hold overlays of their own, which cannot be written to an overlay.
mount --bind "$1/containerd" var/lib/containerd
mount --bind "$1/kubelet" var/lib/kubelet
mount -t proc proc proc
mount -t sysfs sysfs sys
mount -t tmpfs -o mode=755 tmpfs run

mount -t tmpfs -o mode=755 tmpfs dev
for device in null zero full random urandom tty; do
    : >"dev/$device"
    mount --bind "/dev/$device" "dev/$device"
done
mkdir dev/pts dev/shm
mount -t devpts -o newinstance,ptmxmode=666,mode=620,gid=5 devpts dev/pts
ln -s pts/ptmx dev/ptmx

if [ -e /sys/fs/cgroup/cgroup.controllers ]; then
    mount -t cgroup2 cgroup2 sys/fs/cgroup
    set --
else
    mount -t tmpfs -o mode=755 tmpfs sys/fs/cgroup
    while IFS=: read -r _ controllers _; do
        name=${controllers#name=}
        folder=sys/fs/cgroup/${name:-unified}
        [ -d "/$folder" ] || continue
        mkdir "$folder"
        case $controllers in
        '') mount -t cgroup2 cgroup2 "$folder" ;;
        name=*) mount -t cgroup -o "none,$controllers" cgroup "$folder" ;;
        *) mount -t cgroup -o "$controllers" cgroup "$folder" ;;
        esac
    done </proc/self/cgroup
    set -- SYSTEMD_CGROUP_ENABLE_LEGACY_FORCE=1 systemd.unified_cgroup_hierarchy=0
fi

# The kernel's boot id is the machine's, and never changes.
cat /proc/sys/kernel/random/uuid >run/boot_id
mount --bind run/boot_id proc/sys/kernel/random/boot_id

pivot_root . mnt
cd /
umount --lazy /mnt
mount --make-rshared /
echo entered
exec env -i container=refit-lab /usr/lib/systemd/systemd "$@" </dev/null >/dev/null 2>&1
