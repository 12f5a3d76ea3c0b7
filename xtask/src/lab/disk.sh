#!/bin/sh
# disk.sh grub|ostree
# Runs inside a guest's root, and makes the bootable /mnt/disk of it without a loop device.
set -eu
umask 022
kernel=$(ls /usr/lib/modules)
arguments="root=/dev/vda1 console=ttyS0 net.ifnames=0 mitigations=off quiet"
system=/mnt/root/srv/system

passwd --delete root
systemctl enable lab-access
# The kubelet starts containerd, so a machine outside the cluster boots without it.
systemctl disable containerd
systemctl mask serial-getty@.service e2scrub_all.timer logrotate.timer
mkdir /etc/systemd/system-generators
ln -s /dev/null /etc/systemd/system-generators/systemd-ssh-generator
rm /usr/bin/kubeadm /usr/bin/kubectl /usr/sbin/update-initramfs
dpkg-divert --rename --remove /usr/sbin/update-initramfs
: >/etc/machine-id

from_packages() {
    printf 'MODULES=list\nBUSYBOX=n\nCOMPRESS=zstd\nCOMPRESSLEVEL=1\nRESUME=none\n' \
        >/etc/initramfs-tools/conf.d/lab
    printf 'virtio_pci\nvirtio_blk\next4\n' >>/etc/initramfs-tools/modules
    update-initramfs -c -k "$kernel"
    systemctl disable auditd audit-rules
    echo '/dev/vda1 / ext4 defaults 0 0' >/etc/fstab
    (cd /srv/archive && apt-ftparchive packages . >Packages)
    echo 'deb [trusted=yes] copy:/srv/archive ./' >/etc/apt/sources.list
    mkdir -p /boot/grub
    # The first boot replaces this.
    printf 'linux /boot/vmlinuz-%s %s\ninitrd /boot/initrd.img-%s\nboot\n' \
        "$kernel" "$arguments" "$kernel" >/boot/grub/grub.cfg
    system=/mnt/root
}

with_ostree() {
    dracut --quiet --force --no-hostonly --zstd --modules 'base systemd systemd-initrd dracut-systemd rootfs-block ostree' \
        --drivers 'virtio_pci virtio_blk ext4' "/usr/lib/modules/$kernel/initramfs.img" "$kernel"
    cp "/boot/vmlinuz-$kernel" "/usr/lib/modules/$kernel/vmlinuz"
    : >/etc/fstab
    mkdir -p /srv/tree /srv/system
    cd /srv/tree
    mkdir boot dev proc run sys sysroot tmp var
    cp -al /usr .
    cp -a /bin /sbin /lib /lib64 /etc .
    rm -r usr/local
    ln -s ../var/usrlocal usr/local
    ln -s sysroot/ostree ostree
    ln -s var/opt opt
    ln -s var/roothome root
    tar -cf /mnt/tree.tar -- *
    mv etc usr/etc

    cd /srv/system
    ostree admin init-fs --modern .
    ostree admin stateroot-init --sysroot=. debian
    # There is no boot disk to probe yet, and /boot is no partition of its own.
    ostree --repo=ostree/repo config set sysroot.bootloader none
    ostree --repo=ostree/repo config set sysroot.bootprefix true
    ostree --repo=ostree/repo commit --fsync=no --branch=installed /srv/tree
    # shellcheck disable=SC2046,SC2086
    ostree admin deploy --sysroot=. --os=debian $(printf ' --karg=%s' rw $arguments) installed
    chattr -i ostree/deploy/debian/deploy/*/
    ostree --repo=ostree/repo config set sysroot.bootloader grub2
    (cd ostree/deploy/debian/var && mkdir -p lib opt roothome usrlocal/bin)
    mkdir boot/grub
    # The first deployment replaces this with what grub-mkconfig makes.
    awk '$1 == "options" { $1 = ""; options = $0 } $1 == "linux" { linux = $2 } $1 == "initrd" { initrd = $2 }
        END { print "linux " linux options "\ninitrd " initrd "\nboot" }' \
        boot/loader/entries/* >boot/loader/grub.cfg
    ln -s ../loader/grub.cfg boot/grub/grub.cfg
}

case $1 in
grub) from_packages ;;
ostree) with_ostree ;;
esac

cp -a /usr/lib/grub/i386-pc "$system/boot/grub/"
grub-mkimage -O i386-pc -p '(hd0,msdos1)/boot/grub' -o /run/core.img biosdisk part_msdos ext2
truncate -s 8G /mnt/disk
mke2fs -q -t ext4 -d "$system" -E offset=1048576 /mnt/disk 8191M
put() { dd of=/mnt/disk bs=1 seek="$1" conv=notrunc status=none; }
head -c 440 /usr/lib/grub/i386-pc/boot.img | put 0
# One bootable Linux partition, from sector 2048 to the end.
printf '\200\0\0\0\203\0\0\0\0\10\0\0\0\370\377\0' | put 446
printf '\125\252' | put 510
put 512 </run/core.img
