//! `refit apply`.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::ValueHint;
use refit_api::policy::OnDrift;
use refit_api::settings::CLUSTER;
use refit_config::{NodeContext, resolve_node_config};
use refit_host::{Error, Host};
use refit_node_update::journal::{
    HealthRequirements, Journal, Update, UpdateOptions, UpdateOutcome, UpdatePhase,
};
use refit_render::RenderedConfig;

use crate::input::{InputArgs, LoadedInputs};
use crate::output::{self, SUCCESS, WARN};
use crate::show;

/// Configure this machine, or a root directory, without a cluster
///
/// The files are the whole configuration: anything that an earlier run declared and these files do
/// not is removed, and the originals are restored. Services are reloaded or restarted as needed,
/// and a change that fails is rolled back. No node is drained.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  refit apply -f manifests/ --pool worker
  refit apply -f manifests/ --pool worker --reboot
  refit apply -f manifests/ --pool worker --root /mnt/image")]
pub struct ApplyArgs {
    #[command(flatten)]
    files: InputArgs,
    /// The pool whose configuration to apply
    #[arg(long, value_name = "NAME")]
    pool: String,
    /// Configure this directory or mounted image instead; nothing outside it is modified or run
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    root: Option<PathBuf>,
    /// Reboot now if required; otherwise the trial starts at the next boot
    #[arg(long, conflicts_with = "root")]
    reboot: bool,
    /// Also restore managed files that were edited, keeping a backup of each
    #[arg(long)]
    repair: bool,
}

impl ApplyArgs {
    pub fn run_command(self) -> Result<ExitCode> {
        let inputs = self.files.load_snapshot()?;
        let rendered_config = inputs.render_pool(&self.pool)?;
        inputs.ensure_no_misspelled_roles(&self.pool)?;
        let host = open_host(self.root.as_deref())?;
        let deferred_update = finish_previous_update(&host)?;

        let request = self.build_request(&inputs, &rendered_config)?;
        let config = resolve_node_config(rendered_config.config, &NodeContext {});
        inputs.ensure_intended_removals(&host.load_current_config()?, &config)?;
        let stage_result = host.stage_update(request, &config);
        let mut writer = output::get_stdout();
        // Report the cancelled update even if staging the new one failed.
        if let Some(deferred_update) = deferred_update
            && let Some(UpdateOutcome { update, .. }) = host.read_journal()?.last_outcome
            && update.serial == deferred_update.serial
        {
            writeln!(
                writer,
                "Cancelled {}, which was waiting for a reboot.",
                update.request.target
            )?;
            write_backup_paths(&mut writer, &update)?;
        }
        let staged_update =
            stage_result?.update.context("the journal has no update after staging")?;
        show::plan::write_items(&mut writer, &staged_update.change.items)?;
        // There is no cluster to drain, so grant the drain immediately.
        host.grant_drain()?;
        let journal = advance_update(&host)?;
        if let Some(update) = &journal.update {
            return report_pending_reboot(update);
        }
        let completed_update = journal.last_outcome.as_ref().map(|last| &last.update);
        let completed_update = completed_update
            .filter(|completed_update| completed_update.serial == staged_update.serial);
        report_outcome(
            &host,
            completed_update.context("another refit process replaced this update")?,
        )
    }

    fn build_request(
        &self,
        inputs: &LoadedInputs,
        rendered_config: &RenderedConfig,
    ) -> Result<UpdateOptions> {
        let snapshot = &inputs.snapshot;
        let policy = snapshot
            .get_rollout_policy(&self.pool)
            .map_err(|errors| inputs.report_errors(errors))?;
        let configuration = snapshot.configurations.get(CLUSTER).into_iter().flatten();
        Ok(UpdateOptions {
            target: rendered_config.name.clone(),
            health: HealthRequirements {
                timeout: policy.health.timeout,
                units: policy.health.units,
            },
            defer_reboot: !self.reboot,
            overwrite_drift: self.repair || policy.on_drift == OnDrift::Repair,
            skipped_storage: configuration
                .flat_map(|object| object.spec.list_skipped_storage())
                .collect(),
            rules: snapshot
                .build_disruption_rules()
                .map_err(|errors| inputs.report_errors(errors))?,
            ..UpdateOptions::default()
        })
    }
}

fn report_outcome(host: &Host, completed_update: &Update) -> Result<ExitCode> {
    let mut writer = output::get_stdout();
    write_backup_paths(&mut writer, completed_update)?;
    if let Some(failure) = &completed_update.failure {
        bail!("{failure}\nThe change was rolled back.");
    }
    write_skipped_storage(&mut writer, completed_update)?;
    for drift in host.detect_drift()? {
        let (path, kind) = (drift.path.escape_debug(), drift.kind);
        writeln!(writer, "{WARN}Drifted{WARN:#}: {path} ({kind}); --repair restores it.")?;
    }
    let target = &completed_update.request.target;
    match completed_update.change.items.len() {
        0 => writeln!(writer, "{SUCCESS}Nothing to change{SUCCESS:#} for {target}.")?,
        change_count => writeln!(
            writer,
            "{SUCCESS}Applied{SUCCESS:#} {target}: {}.",
            show::format_count(change_count, "change")
        )?,
    }
    Ok(ExitCode::SUCCESS)
}

/// Reports an update or rollback whose only remaining step is a reboot.
fn report_pending_reboot(update: &Update) -> Result<ExitCode> {
    let mut writer = output::get_stdout();
    write_backup_paths(&mut writer, update)?;
    if let Some(failure) = &update.failure {
        bail!("{failure}\nThe previous files are restored, and the machine is rebooting.");
    }
    write_skipped_storage(&mut writer, update)?;
    if update.is_deferred() {
        let target = &update.request.target;
        writeln!(
            writer,
            "{WARN}A reboot is needed{WARN:#} for {target}: reboot, or run this again with --reboot."
        )?;
    } else {
        writeln!(writer, "Rebooting.")?;
    }
    writeln!(writer, "Unless the machine then passes its checks, it rolls back.")?;
    Ok(ExitCode::SUCCESS)
}

fn write_backup_paths(writer: &mut impl Write, update: &Update) -> Result<()> {
    for backup in &update.saved_copies {
        let (path, copy) = (backup.path.escape_debug(), backup.copy_path.escape_debug());
        writeln!(writer, "{path} had drifted; its backup is {copy}")?;
    }
    Ok(())
}

fn write_skipped_storage(writer: &mut impl Write, update: &Update) -> Result<()> {
    for section in &update.skipped_storage {
        writeln!(
            writer,
            "{WARN}Skipped{WARN:#} the change to {section}, as the overrides specify."
        )?;
    }
    Ok(())
}

fn open_host(root: Option<&Path>) -> Result<Host> {
    ensure!(
        rustix::process::geteuid().is_root(),
        "apply sets files' owners, so it must run as root; use sudo"
    );
    let host = match root {
        Some(root) => Host::open_root_directory(root).context("--root must be a directory")?,
        None => Host::open_live()?,
    };
    if let Some(node) = host.get_managing_node()? {
        bail!(
            "this machine is the node {node}, which refit's agent manages; apply the manifests \
             to its cluster, or run `refit uninstall` there first"
        );
    }
    Ok(host)
}

/// Completes an update that a crash interrupted, and reports a previous update that was rolled
/// back. Returns an update that is deferred until the next reboot, without advancing it.
fn finish_previous_update(host: &Host) -> Result<Option<Update>> {
    let (mut journal, now) = (host.read_journal()?, host.get_system().read_clock()?);
    if let Some(deferred_update) =
        journal.get_deferred_update(&now).filter(|_| host.get_system().is_live())
    {
        return Ok(Some(deferred_update.clone()));
    }
    if journal.has_begun_update() {
        output::print_diagnostic("Finishing an earlier update first.");
        journal = advance_update(host)?;
        if let Some(deferred_update) = journal.get_deferred_update(&now) {
            return Ok(Some(deferred_update.clone()));
        }
        ensure!(journal.update.is_none(), "the machine is rebooting; run this again afterwards");
    }
    if let Some(Update { request, failure: Some(failure), .. }) =
        journal.last_outcome.as_ref().map(|outcome| &outcome.update)
    {
        output::print_diagnostic(format_args!(
            "note: {} was rolled back: {failure}",
            request.target
        ));
    }
    Ok(None)
}

/// Advances the update until it completes or only a reboot remains.
fn advance_update(host: &Host) -> Result<Journal> {
    loop {
        let journal = host.advance_update().inspect_err(|_| {
            // An update that is still staged has modified nothing, so discard it.
            if let Err(error @ Error::Io { .. }) = host.abandon_update() {
                output::print_diagnostic(format_args!("note: {error}"));
            }
        })?;
        match journal.update.as_ref().map(|update| update.phase) {
            None | Some(UpdatePhase::Rebooting | UpdatePhase::Returning) => return Ok(journal),
            Some(_) => thread::sleep(Duration::from_millis(250)),
        }
    }
}
