//! Reads the manifests passed with `-f`.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::ValueHint;
use refit_config::{NodeConfig, ValidationError};
use refit_disruption::{ChangeEvent, list_changed_subjects};
use refit_manifest::Manifests;
use refit_preview::{
    Finding, PreviewInputs, SourceMap, build_snapshot, find_misspelled_roles,
    find_unselected_declarations, find_unselected_objects,
};
use refit_render::{RenderedConfig, Snapshot, render_pool};

use crate::{output, show};

/// Maximum size of one input file.
const MAX_FILE_BYTES: usize = 256 << 20;

/// The `-f` flag.
#[derive(Clone, Debug, clap::Args)]
#[command(about = None, long_about = None)]
pub struct InputArgs {
    /// A manifest, a directory of manifests, or - for standard input; may be repeated
    #[arg(short = 'f', long = "filename", value_name = "PATH", required = true, num_args = 1..)]
    #[arg(value_hint = ValueHint::AnyPath)]
    paths: Vec<PathBuf>,
    /// Read subdirectories too
    #[arg(short = 'R', long)]
    recursive: bool,
    /// Accept input with no object of refit's kinds; with `refit apply`, that removes the whole
    /// configuration
    #[arg(long)]
    allow_empty: bool,
}

impl InputArgs {
    /// Reads the files. Validation errors are returned as findings, not as `Err`.
    pub fn read_manifests(&self) -> Result<PreviewInputs> {
        read_inputs(&self.paths, self.recursive, self.allow_empty)
    }

    /// Reads the files into a snapshot. Prints the findings, and fails if any is an error.
    pub fn load_snapshot(&self) -> Result<LoadedInputs> {
        let InputFiles { manifests, empty_paths } = read_paths(&self.paths, self.recursive)?;
        let PreviewInputs { objects, source_map, .. } =
            ensure_no_errors(extract_inputs(manifests, self.allow_empty)?)?;
        Ok(LoadedInputs {
            snapshot: build_snapshot(objects),
            locations: source_map,
            empty_paths,
            allow_empty: self.allow_empty,
        })
    }
}

/// The objects declared in the input files, plus the built-in pools.
pub struct LoadedInputs {
    pub snapshot: Snapshot,
    pub locations: SourceMap,
    empty_paths: Vec<String>,
    allow_empty: bool,
}

impl LoadedInputs {
    /// Renders `pool`, or prints its validation errors and fails. Warns of each input that no pool
    /// selects.
    pub fn render_pool(&self, pool: &str) -> Result<RenderedConfig> {
        let Some(decoded_pool) = self.snapshot.pools.get(pool) else {
            let pool_names: Vec<_> = self.snapshot.pools.keys().map(String::as_str).collect();
            bail!(
                "there is no pool {pool:?}; add its manifest, or name one of {}",
                pool_names.join(", ")
            );
        };
        let decoded_pool =
            decoded_pool.as_ref().map_err(|invalid_pool| vec![invalid_pool.error.clone()]);
        let rendered_config = decoded_pool.and_then(|pool| render_pool(&self.snapshot, pool));
        let rendered_config = rendered_config.map_err(|errors| self.report_errors(errors))?;
        let unselected_inputs = find_unselected_objects(&self.snapshot, &self.locations);
        print_findings(&unselected_inputs);
        // Mirror sets apply to every pool, so they alone must not mask a misspelled role.
        ensure!(
            self.allow_empty
                || rendered_config.inputs.iter().any(|input| input.kind == "MachineConfig")
                || (!rendered_config.inputs.is_empty() && unselected_inputs.is_empty()),
            "pool {:?} selects no MachineConfig in the input; check --pool and the role labels, \
             or pass --allow-empty if that is intended",
            rendered_config.pool
        );
        Ok(rendered_config)
    }

    /// Fails if a MachineConfig's role label is a near miss of one that `pool` selects.
    pub fn ensure_no_misspelled_roles(&self, pool: &str) -> Result<()> {
        let errors = find_misspelled_roles(&self.snapshot, pool);
        if errors.is_empty() { Ok(()) } else { Err(self.report_errors(errors)) }
    }

    /// Fails if `desired` lacks a declaration of `current`, and a wrong role label or an empty file
    /// could be the cause.
    pub fn ensure_intended_removals(
        &self,
        current: &NodeConfig,
        desired: &NodeConfig,
    ) -> Result<()> {
        let removed_subjects: BTreeSet<_> = (list_changed_subjects(current, desired).into_iter())
            .filter_map(|(subject, event)| (event == ChangeEvent::Removed).then_some(subject))
            .collect();
        let Some(subject) = removed_subjects.first() else { return Ok(()) };
        if let Some(path) = self.empty_paths.first().filter(|_| !self.allow_empty) {
            bail!(
                "{path} is empty, and {} would be removed; delete or regenerate that input, or pass \
                 --allow-empty if the removal is intended",
                subject.to_string().escape_debug()
            );
        }
        let errors = find_unselected_declarations(&self.snapshot, &removed_subjects);
        if errors.is_empty() { Ok(()) } else { Err(self.report_errors(errors)) }
    }

    /// Prints `errors` with their source locations, and returns a summary error.
    pub fn report_errors(&self, errors: Vec<ValidationError>) -> anyhow::Error {
        report_findings(&self.locations.locate_errors(errors))
    }
}

/// Writes findings to standard error.
pub fn print_findings(findings: &[Finding]) {
    findings
        .iter()
        .for_each(|finding| output::print_diagnostic(show::findings::format_text(finding, false)));
}

/// Prints `findings`, and returns an error with the error count.
pub fn report_findings(findings: &[Finding]) -> anyhow::Error {
    print_findings(findings);
    anyhow!(
        "found {}",
        show::format_count(findings.iter().filter(|finding| finding.is_error()).count(), "error")
    )
}

/// Prints the findings, and fails if any is an error, since an invalid file's declarations are
/// undefined.
pub fn ensure_no_errors(mut inputs: PreviewInputs) -> Result<PreviewInputs> {
    Finding::sort_and_dedup(&mut inputs.findings);
    if inputs.findings.iter().any(Finding::is_error) {
        return Err(report_findings(&inputs.findings));
    }
    print_findings(&inputs.findings);
    Ok(inputs)
}

/// Reads the input objects in `paths`, and fails if there is none, unless `allow_empty` is set.
///
/// A failed generator or a wrong path must not be treated as an empty configuration.
pub fn read_inputs(paths: &[PathBuf], recursive: bool, allow_empty: bool) -> Result<PreviewInputs> {
    extract_inputs(read_paths(paths, recursive)?.manifests, allow_empty)
}

fn extract_inputs(manifests: Manifests, allow_empty: bool) -> Result<PreviewInputs> {
    let inputs = PreviewInputs::new(manifests);
    ensure!(
        allow_empty || !inputs.objects.is_empty() || inputs.findings.iter().any(Finding::is_error),
        "the input contains no objects of a kind that refit reads; in a directory, only *.yaml, *.yml \
         and *.json are read, and subdirectories only with -R; pass --allow-empty if the input is \
         meant to be empty"
    );
    Ok(inputs)
}

/// The parsed input files.
#[derive(Default)]
struct InputFiles {
    manifests: Manifests,
    /// The files that contain only whitespace, and the directories that contain no manifest.
    empty_paths: Vec<String>,
}

/// Reads files, directories and standard input, as `kubectl -f` does.
fn read_paths(paths: &[PathBuf], recursive: bool) -> Result<InputFiles> {
    let mut input_files = InputFiles::default();
    for path in paths {
        if path == Path::new("-") {
            input_files.read_file("<stdin>", Ok(io::stdin()))?;
            continue;
        }
        let files =
            if path.is_dir() { list_manifest_files(path, recursive)? } else { vec![path.clone()] };
        input_files.empty_paths.extend(files.is_empty().then(|| path.display().to_string()));
        for file in files {
            let name = file.strip_prefix(".").unwrap_or(&file).to_string_lossy();
            input_files.read_file(&name, File::open(&file))?;
        }
    }
    Ok(input_files)
}

impl InputFiles {
    fn read_file(&mut self, name: &str, file: io::Result<impl Read>) -> Result<()> {
        let mut bytes = Vec::with_capacity(8 << 10);
        file.and_then(|file| file.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes))
            .with_context(|| format!("cannot read {name}"))?;
        let limit_mib = MAX_FILE_BYTES >> 20;
        ensure!(bytes.len() <= MAX_FILE_BYTES, "{name} is larger than {limit_mib} MiB; split it");
        self.empty_paths.extend(bytes.trim_ascii().is_empty().then(|| name.to_owned()));
        self.manifests.parse_file(name, &bytes);
        Ok(())
    }
}

/// Lists the manifests in `directory`, sorted by name. Like kubectl, it does not follow directory
/// symlinks.
fn list_manifest_files(directory: &Path, recursive: bool) -> Result<Vec<PathBuf>> {
    let entries = fs::read_dir(directory).and_then(Iterator::collect::<io::Result<Vec<_>>>);
    let mut entries = entries.with_context(|| format!("cannot read {}", directory.display()))?;
    entries.sort_by_cached_key(fs::DirEntry::file_name);

    let mut files = Vec::new();
    for entry in entries {
        let path = entry.path();
        if !entry.file_type()?.is_dir() {
            let extension = path.extension().and_then(|extension| extension.to_str());
            files.extend(matches!(extension, Some("yaml" | "yml" | "json")).then(|| path.clone()));
        } else if recursive {
            files.extend(list_manifest_files(&path, recursive)?);
        }
    }
    Ok(files)
}
