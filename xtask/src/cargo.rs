//! Builds this checkout, or an earlier commit of it.

use std::env;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::Value;

use crate::{RunCommand, cache};

/// The environment variable with the path of a static `refit`. If it is set, labs do not run cargo.
pub const PREBUILT_BINARY_VARIABLE: &str = "REFIT_LAB_BINARY";

/// The commit of the latest release, from which every upgrade must work.
pub const RELEASED_COMMIT: &str = "67be0b2a956aec1a8f63d0a5ce759ebe593bb3e1";

/// Returns the workspace's root directory.
pub fn get_workspace_root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask is inside the workspace")
}

/// Builds a cargo command that runs in the workspace root.
pub fn build_command() -> Command {
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    // The parent cargo sets variables for xtask that would rerun ring's build script.
    for (name, _) in env::vars_os() {
        let package_prefixes = ["CARGO_PKG_", "CARGO_MANIFEST_", "OUT_DIR"];
        if package_prefixes.iter().any(|prefix| name.to_string_lossy().starts_with(prefix)) {
            cargo.env_remove(name);
        }
    }
    cargo.current_dir(get_workspace_root());
    cargo
}

/// Builds a statically linked `refit` with one of cargo's profiles, and returns its path.
pub fn build_static_refit(profile: &str) -> Result<PathBuf> {
    let metadata =
        build_command().args(["metadata", "--no-deps", "--format-version=1"]).capture_stdout()?;
    let metadata: Value = serde_json::from_str(&metadata)?;
    let get_directory = |key| {
        metadata[key]
            .as_str()
            .map(Path::new)
            .with_context(|| format!("`cargo metadata` has no {key}"))
    };
    // Shares the compiled dependencies, but does not replace the binary that other tests run.
    let target_directory = get_directory("target_directory")?.join("static");
    build_static_binary(
        build_command(),
        profile,
        get_directory("build_directory")?,
        &target_directory,
    )
}

/// Builds a statically linked `refit` from `commit` of this repository, and returns its path. The
/// binary is cached.
pub fn build_commit(commit: &str) -> Result<PathBuf> {
    let output_directory = cache::ensure_directory("refit", commit, |output_directory| {
        let source_directory = output_directory.join("source");
        let archive = output_directory.join("source.tar");
        Command::new("git")
            // Under sudo, the checkout belongs to another user.
            .args(["-c", "safe.directory=*", "archive", "--prefix=source/", commit, "--output"])
            .arg(&archive)
            .current_dir(get_workspace_root())
            .capture_stdout()
            .with_context(|| {
                format!(
                    "cannot read commit {commit}; in a shallow clone, run `git fetch --unshallow`"
                )
            })?;
        tar::Archive::new(File::open(&archive)?).unpack(output_directory)?;

        let mut cargo = build_command();
        // A later compiler may warn about code that can no longer be changed.
        cargo.current_dir(&source_directory).env("CARGO_BUILD_WARNINGS", "allow");
        let target_directory = source_directory.join("target");
        let binary = build_static_binary(cargo, "dev", &target_directory, &target_directory)?;
        fs::rename(binary, output_directory.join("refit"))?;
        fs::remove_file(archive)?;
        Ok(fs::remove_dir_all(source_directory)?)
    })?;
    Ok(output_directory.join("refit"))
}

fn build_static_binary(
    mut cargo: Command,
    profile: &str,
    build_directory: &Path,
    target_directory: &Path,
) -> Result<PathBuf> {
    cargo
        .env("CARGO_BUILD_BUILD_DIR", build_directory)
        .args(["rustc", "--package=refit", "--bin=refit", "--profile", profile, "--target-dir"])
        .arg(target_directory)
        .args(["--", "-Ctarget-feature=+crt-static", "-Cstrip=symbols"])
        // Merges identical functions. It needs LLD, which is the default linker only on x86-64.
        .args(cfg!(target_arch = "x86_64").then_some("-Clink-arg=-Wl,--icf=all"))
        .run_without_capture()?;
    Ok(target_directory.join(if profile == "dev" { "debug" } else { profile }).join("refit"))
}
