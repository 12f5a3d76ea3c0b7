//! Tests on virtual machines, which have a kernel, a boot loader and a disk that loses unsynced
//! writes. They are slow, so only `cargo xtask test vm` runs them.
#![cfg(test)]

mod grub;
mod live;
mod ostree;
mod power;
mod registry;
mod support;
