//! Performs a transaction's effects on a host. [`refit_node_update::transaction`] orders them.

use std::any::Any;

use refit_config::NodeConfig;
use refit_disruption::Action;
use refit_node_update::journal::{
    BootTimestamp, FailureCause, Journal, SavedCopy, Update, UpdateFailure, UpdateOptions,
};
use refit_node_update::stage::HostTask;
use refit_node_update::transaction::{
    LockHolder, RestoreResult, Transaction, TransactionEffects, UpdateComparison,
};
use refit_node_update::update::HealthResult;

use crate::files::steps::UndoResult;
use crate::files::store::StateStore;
use crate::files::{declare, steps};
use crate::os;
use crate::platform::error::{Error, Result};
use crate::platform::machine::Command;
use crate::platform::system::System;
use crate::platform::systemd;
use crate::services::{actions, identity, settings};
use crate::transaction::journal_store::LockedJournal;
use crate::transaction::prepare::{PreparedUpdate, prepare_update};
use crate::transaction::{health, migration, watchdog};

/// A host whose journal this process has locked.
pub(crate) struct HostEffects<'a> {
    store: &'a StateStore,
    system: &'a System,
    actor: LockHolder,
    /// True until the stored journal has the current format.
    needs_migration: bool,
    _journal_lock: Box<dyn Any>,
}

pub(crate) struct WritePlan {
    prepared_update: PreparedUpdate,
    target: NodeConfig,
    /// Keeps the account databases unchanged between the comparison and the write.
    _accounts_lock: Option<Box<dyn Any>>,
}

impl<'a> HostEffects<'a> {
    /// Locks and reads the journal.
    pub fn lock_host(store: &'a StateStore, actor: LockHolder) -> Result<(Self, Journal)> {
        let LockedJournal { journal, has_current_format, lock } = store.lock_journal()?;
        let (system, needs_migration) = (&store.system, !has_current_format);
        Ok((Self { store, system, actor, needs_migration, _journal_lock: lock }, journal))
    }

    /// Returns the current config and the target of `update`.
    fn load_configs(&self, journal: &Journal, update: &Update) -> Result<[NodeConfig; 2]> {
        Ok([self.store.load_current_config(journal)?, self.store.load_config(update.serial)?])
    }
}

/// Waits for the journal's lock, which the result holds.
pub(crate) fn open_transaction(
    store: &StateStore,
    actor: LockHolder,
) -> Result<Transaction<HostEffects<'_>>> {
    let (effects, journal) = HostEffects::lock_host(store, actor)?;
    Ok(Transaction::new(effects, actor, journal))
}

fn build_comparison(prepared_update: &PreparedUpdate) -> UpdateComparison {
    UpdateComparison {
        change: prepared_update.change.clone(),
        undo: prepared_update.undo.clone(),
        has_file_changes: !prepared_update.file_plan.steps.is_empty(),
        watched_units: prepared_update.watched_units.clone(),
        skipped_storage: prepared_update.skipped_storage.clone(),
    }
}

impl TransactionEffects for HostEffects<'_> {
    type Error = Error;
    type WritePlan = WritePlan;

    fn convert_to_failure(error: Error, cause: FailureCause) -> UpdateFailure {
        error.into_failure(cause)
    }

    fn get_time(&self) -> Result<BootTimestamp> {
        self.system.read_clock()
    }

    fn save_journal(&mut self, journal: &Journal) -> Result<()> {
        if self.needs_migration {
            migration::upgrade_watchdog(self.system, self.actor)?;
        }
        self.store.save_journal(journal)?;
        self.needs_migration = false;
        tracing::info!(
            current_config = journal.current.as_ref().map(|current| current.name.as_str()),
            update = journal.update.as_ref().map(describe_progress),
            "saved the journal"
        );
        Ok(())
    }

    fn collect_garbage(&mut self, journal: &Journal) {
        if let Err(error) = self.store.collect_garbage(journal) {
            tracing::warn!(%error, "cannot delete unused state; the next update retries");
        }
    }

    fn load_config(&self, serial: u64) -> Result<NodeConfig> {
        self.store.load_config(serial)
    }

    fn compare_host(
        &mut self,
        journal: &Journal,
        request: &UpdateOptions,
        target: &NodeConfig,
    ) -> Result<UpdateComparison> {
        Ok(build_comparison(&prepare_update(self.store, journal, request, target)?))
    }

    fn store_target(
        &mut self,
        journal: &Journal,
        update: &Update,
        target: &NodeConfig,
    ) -> Result<()> {
        os::fetch_update(self.store, journal, update.serial, &update.request, target)?;
        self.store.save_config(update.serial, target)
    }

    fn plan_write(
        &mut self,
        journal: &Journal,
        update: &Update,
    ) -> Result<(UpdateComparison, WritePlan)> {
        let [current, target] = self.load_configs(journal, update)?;
        let accounts_lock = declare::lock_accounts(self.system, &[&current, &target])?;
        let prepared_update = prepare_update(self.store, journal, &update.request, &target)?;
        let comparison = build_comparison(&prepared_update);
        Ok((comparison, WritePlan { prepared_update, target, _accounts_lock: accounts_lock }))
    }

    fn save_inventory(&mut self, update: &Update, plan: &WritePlan) -> Result<()> {
        self.store.save_originals(&plan.prepared_update.file_plan.backups)?;
        self.store.save_inventory(update.serial, &plan.prepared_update.file_plan.inventory)
    }

    fn prepare_rollback(&mut self, update: &Update, plan: &WritePlan) -> Result<Vec<SavedCopy>> {
        let PreparedUpdate { file_plan, old_sysctls, .. } = &plan.prepared_update;
        let file_steps: Vec<_> =
            file_plan.steps.iter().map(|planned_step| &planned_step.step).collect();
        self.store.save_steps(update.serial, &file_steps)?;
        let saved_copies =
            steps::back_up_edited_files(self.store, &file_plan.steps, &file_plan.backups)?;
        self.store.allocate_reserve()?;
        if self.system.is_live() {
            watchdog::install_watchdog(self.system)?;
            settings::save_rollback_state(self.system, old_sysctls, &plan.target)?;
        }
        Ok(saved_copies)
    }

    fn pin_node_name(&mut self, node: &str) -> Result<()> {
        if self.system.is_live() { identity::pin_node_name(self.store, node) } else { Ok(()) }
    }

    fn start_watchdog(&mut self) -> Result<()> {
        watchdog::restart_watchdog(self.system)
    }

    fn write_files(&mut self, plan: WritePlan) -> Result<()> {
        steps::write_steps(self.system, &plan.prepared_update.file_plan.steps)
    }

    fn run_task(&mut self, task: HostTask, journal: &Journal, update: &Update) -> Result<()> {
        match task {
            HostTask::Actions => {
                let [current, target] = self.load_configs(journal, update)?;
                steps::reload_units(self.system, &self.store.load_steps(update.serial)?)?;
                let run_action =
                    |action| actions::run_action(self.system, action, &current, &target);
                update.change.actions.iter().try_for_each(run_action)
            }
            HostTask::OsActivation => os::activate_update(self.store, update),
            HostTask::OsCommit if !self.system.is_live() && self.has_os_changes(update)? => {
                Err(Error::from_rejection(
                    "the OS change can be committed only while the machine runs; boot it",
                ))
            }
            HostTask::OsCommit => os::commit_update(self.store, update),
        }
    }

    fn is_shutting_down(&self) -> bool {
        systemd::is_shutting_down(self.system)
    }

    /// Ignores the exit status: a second request fails while the first is in progress, an inhibitor
    /// may be released later, and the shutdown timeout covers the remaining cases.
    fn request_reboot(&mut self, force: bool) -> Result<()> {
        let arguments = force.then_some("--force").into_iter().chain(["reboot"]);
        self.system.run_unchecked(&Command::new("systemctl", arguments)).map(drop)
    }

    fn check_health(&mut self, update: &Update) -> Result<HealthResult> {
        health::run_watchdog_checks(self.store, update)
    }

    fn check_health_at_deadline(&mut self, update: &Update) -> Option<UpdateFailure> {
        health::check_at_deadline(self.store, update)
    }

    fn has_os_changes(&self, update: &Update) -> Result<bool> {
        os::has_changes(self.store, update)
    }

    fn is_os_active(&self, update: &Update) -> Result<bool> {
        Ok(os::verify_boot(self.store, update)? == HealthResult::Passed)
    }

    fn renew_trial_boot(&mut self, update: &Update) {
        os::renew_trial_boot(self.store, update);
    }

    fn get_image_digest(&self, update: &Update) -> Result<Option<String>> {
        os::get_image_digest(self.store, update)
    }

    fn restore_files(
        &mut self,
        journal: &Journal,
        update: &Update,
    ) -> Result<RestoreResult<Error>> {
        self.store.free_reserve()?;
        let file_steps = self.store.load_steps(update.serial)?;
        // A rollback continues without this lock, which an editor such as `vipw` can hold for ever.
        let _accounts_lock = (self.load_configs(journal, update))
            .and_then(|configs| declare::lock_accounts(self.system, &configs.each_ref()));
        let UndoResult { saved_copies: saved, failures: stuck } =
            steps::undo_steps(self.store, &file_steps)?;
        Ok(RestoreResult { saved_copies: saved, failed_paths: stuck })
    }

    fn save_unrestored_files(
        &mut self,
        update: &Update,
        failed_paths: &[(String, Error)],
    ) -> Result<String> {
        steps::back_up_unrestored_files(
            self.store,
            &self.store.load_steps(update.serial)?,
            failed_paths,
        )
    }

    fn finish_restore(&mut self, update: &Update) -> Result<()> {
        os::record_stale_files(self.store, update)?;
        // The rollback must continue even if systemd does not respond.
        if let Err(error) = steps::reload_units(self.system, &self.store.load_steps(update.serial)?)
        {
            tracing::warn!(%error, "cannot reload systemd's units");
        }
        Ok(())
    }

    fn undo_task(&mut self, task: HostTask, update: &Update) -> Result<()> {
        match task {
            HostTask::OsActivation => os::revert_update(self.store, update),
            // `run_undo_action` undoes the first, and the second is forward-only.
            HostTask::Actions | HostTask::OsCommit => Ok(()),
        }
    }

    fn run_undo_action(
        &mut self,
        action: &Action,
        journal: &Journal,
        update: &Update,
    ) -> Result<()> {
        let [current, target] = self.load_configs(journal, update)?;
        actions::run_action(self.system, action, &target, &current)
    }

    fn needs_reboot_into_old_os(&self, update: &Update) -> bool {
        os::needs_reboot(self.store, update)
    }

    fn has_stale_files(&self, update: &Update) -> Result<bool> {
        os::has_stale_files(self.store, update)
    }
}

/// Returns the target, phase, stage and failure of `update`, for the log.
fn describe_progress(update: &Update) -> String {
    let stage = update.get_running_stage().map(|stage| format!(", stage {stage:?}"));
    let failure = update.failure.as_ref().map(|failure| format!(", failure: {failure}"));
    let details: String = stage.into_iter().chain(failure).collect();
    format!("{}, phase {}{details}", update.request.target, update.phase)
}
