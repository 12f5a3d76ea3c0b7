//! The public API of the update transaction.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use refit_config::NodeConfig;
use refit_node_update::journal::{Journal, SavedCopy, UpdateFailure, UpdateOptions};
use refit_node_update::transaction::{LockHolder, PhaseMismatch, Transaction};
use refit_node_update::update::HealthResult;
use refit_protocol::AgentCheckpoint;

use crate::files::drift;
use crate::files::drift::Drift;
use crate::files::store::StateStore;
use crate::platform::error::{Context, Error, Result};
use crate::platform::linux::Linux;
use crate::platform::machine::Machine;
use crate::platform::system::System;
use crate::platform::systemd;
use crate::services::identity;
use crate::transaction::effects::{HostEffects, open_transaction};
use crate::transaction::watch::{FORCE_FILE, FileWatcher, REBOOT_REQUIRED_FILES};
use crate::transaction::{health, repair, watchdog, watchdog_loop};

/// A running machine, or a root directory.
///
/// An update calls [`Self::stage_update`], then [`Self::advance_update`] until no step is due, then
/// [`Self::commit_update`] or [`Self::roll_back_update`]. Each call blocks, takes the lock shared with the
/// rollback watchdog, rereads the journal, and returns the resulting journal.
#[derive(Clone)]
pub struct Host {
    store: StateStore,
    root: PathBuf,
}

impl Host {
    /// Opens the machine of this process's mount namespace. The rollback watchdog is a copy of this
    /// binary.
    pub fn open_live() -> Result<Self> {
        Ok(Self::from_machine(
            Arc::new(Linux::open_live_host().with_context("open", "/")?),
            Path::new("/"),
        ))
    }

    /// Opens the directory or mounted image `root`. Modifies nothing outside it, and runs no
    /// command.
    pub fn open_root_directory(root: &Path) -> Result<Self> {
        let machine =
            Linux::open_root_directory(root).with_context("open", &root.to_string_lossy())?;
        Ok(Self::from_machine(Arc::new(machine), root))
    }

    pub(crate) fn from_machine(machine: Arc<dyn Machine>, root: &Path) -> Self {
        Self { store: StateStore { system: System::new(machine) }, root: root.to_owned() }
    }

    /// Returns the interface to the machine's clock and files.
    pub fn get_system(&self) -> &System {
        &self.store.system
    }

    /// Returns true if the machine is shutting down.
    pub fn is_shutting_down(&self) -> bool {
        systemd::is_shutting_down(self.get_system())
    }

    /// Reads the journal without taking the lock or creating any file.
    pub fn read_journal(&self) -> Result<Journal> {
        self.store.load_journal()
    }

    /// Returns the current config, or an empty config if none is committed.
    pub fn load_current_config(&self) -> Result<NodeConfig> {
        self.store.load_current_config(&self.read_journal()?)
    }

    /// Runs `operation` under the lock, and returns the resulting journal.
    fn run_transaction(
        &self,
        operation: impl FnOnce(&mut Transaction<HostEffects<'_>>) -> Result<()>,
    ) -> Result<Journal> {
        let actor =
            if self.get_system().is_live() { LockHolder::Owner } else { LockHolder::Offline };
        let mut transaction = open_transaction(&self.store, actor)?;
        operation(&mut transaction)?;
        Ok(transaction.into_journal())
    }

    /// Compares the disk with `config`, runs the preflight checks, and records a staged update,
    /// which replaces any other staged update. A deferred update is resumed or replaced.
    pub fn stage_update(&self, request: UpdateOptions, config: &NodeConfig) -> Result<Journal> {
        self.run_transaction(|transaction| transaction.stage_update(request, config))
    }

    /// Discards the staged update.
    pub fn abandon_update(&self) -> Result<Journal> {
        self.run_transaction(|transaction| transaction.abandon_update())
    }

    /// Records that the node has been drained, which an update may await.
    pub fn grant_drain(&self) -> Result<Journal> {
        self.run_transaction(|transaction| transaction.grant_drain())
    }

    /// Replaces the checkpoint of the update in progress, or else of the last update.
    pub fn save_checkpoint(&self, checkpoint: AgentCheckpoint) -> Result<Journal> {
        self.run_transaction(|transaction| transaction.save_checkpoint(checkpoint))
    }

    /// Runs every due step: watchdog start, write, activation, crash recovery or rollback. Returns
    /// when the update awaits a drain or a reboot, is on trial, or has ended.
    ///
    /// A failed write or action causes a rollback, not an error. After an error, an update that is
    /// still staged has modified nothing; in any other phase, call this again.
    pub fn advance_update(&self) -> Result<Journal> {
        let journal = self.read_journal()?;
        // Otherwise the lock is taken even if nothing is due, which makes a killed commit durable.
        if journal == Journal::default() {
            return Ok(journal);
        }
        self.run_transaction(|transaction| transaction.advance_update())
    }

    /// Runs the health checks of the update on trial.
    pub fn check_health(&self) -> Result<HealthResult> {
        let journal = self.read_journal()?;
        match &journal.update {
            Some(update) if update.is_on_trial() => health::run_all_checks(&self.store, update),
            _ => Err(Error::UnexpectedPhase(PhaseMismatch::new("check health", &journal, "Trial"))),
        }
    }

    /// Ends the trial as passed, and commits the update. After an error, call [`Self::advance_update`]:
    /// the update may have begun a forward-only stage.
    pub fn commit_update(&self) -> Result<Journal> {
        self.run_transaction(|transaction| transaction.pass_trial())
    }

    /// Ends the trial with `failure`, and rolls back to the current config until no step is due.
    pub fn roll_back_update(&self, failure: UpdateFailure) -> Result<Journal> {
        self.run_transaction(|transaction| transaction.fail_trial(failure))
    }

    /// Returns the managed paths that differ from their declarations, or none during an update.
    pub fn detect_drift(&self) -> Result<Vec<Drift>> {
        if self.read_journal()?.current.is_none() {
            return Ok(Vec::new());
        }
        let locked_journal = self.store.lock_journal()?;
        if locked_journal.journal.has_begun_update() {
            return Ok(Vec::new());
        }
        Ok(drift::detect_drift(
            self.get_system(),
            &self.store.load_current_inventory(&locked_journal.journal)?,
        ))
    }

    /// Starts watching for drift.
    pub fn start_file_watcher(&self) -> Result<FileWatcher> {
        FileWatcher::new(self.store.clone(), self.root.clone())
    }

    /// Restores drifted paths, and returns the saved copies of the edited files. Restarts no unit.
    pub fn repair_drift(&self) -> Result<Vec<SavedCopy>> {
        let locked_journal = self.store.lock_journal()?;
        if locked_journal.journal.has_begun_update() {
            let mismatch =
                PhaseMismatch::new("repair drift", &locked_journal.journal, "Staged or none");
            return Err(Error::UnexpectedPhase(mismatch));
        }
        repair::repair_drift(&self.store, &locked_journal.journal)
    }

    /// Returns a token for upstream's force file, if it exists. The forced reboot removes the file.
    pub fn get_force_token(&self) -> Result<Option<String>> {
        let Some(file) = self.get_system().stat_path(FORCE_FILE)? else { return Ok(None) };
        Ok(Some(format!("{}-{}", self.get_system().read_clock()?.boot_id, file.inode.1)))
    }

    /// Returns true if the distribution's updater requested a reboot, or `refit apply` deferred
    /// one.
    pub fn is_reboot_required(&self) -> Result<bool> {
        let has_any_file =
            |is_required, path| Ok(is_required || self.get_system().stat_path(path)?.is_some());
        let now = self.get_system().read_clock()?;
        // Callers that need the journal report its read errors.
        let is_deferred =
            self.read_journal().is_ok_and(|journal| journal.get_deferred_update(&now).is_some());
        REBOOT_REQUIRED_FILES.into_iter().try_fold(is_deferred, has_any_file)
    }

    /// Returns the name of the Node whose agent manages this machine, until [`Self::release_host`] is
    /// called.
    pub fn get_managing_node(&self) -> Result<Option<String>> {
        let Journal { update, last_outcome: last, .. } = self.read_journal()?;
        let node = update.or(last.map(|last| last.update)).and_then(|update| update.request.node);
        Ok(node.filter(|_| watchdog::is_installed(self.get_system()).unwrap_or(true)))
    }

    /// Removes the rollback watchdog and the identity pin. Keeps the config, journal and originals;
    /// to restore the originals, update to an empty config first.
    pub fn release_host(&self) -> Result<()> {
        if self.read_journal()? == Journal::default() {
            return Ok(());
        }
        let locked_journal = self.store.lock_journal()?;
        if locked_journal.journal.get_deferred_update(&self.get_system().read_clock()?).is_some() {
            // Keep the watchdog: the deferred update of `refit apply` needs it for its trial.
            return identity::remove_pin(&self.store);
        }
        if locked_journal.journal.has_begun_update() {
            return Err(Error::from_rejection(
                "an update is in progress on this machine; wait for it to end",
            ));
        }
        let was_installed = watchdog::is_installed(self.get_system())?;
        identity::remove_pin(&self.store)?;
        watchdog::uninstall_watchdog(self.get_system())?;
        if was_installed && self.get_system().is_live() {
            self.get_system().run_systemctl(&["daemon-reload"])?;
        }
        Ok(())
    }

    /// Runs the rollback watchdog's `command`, for the systemd unit that invokes it.
    pub fn run_watchdog(&self, command: WatchdogCommand) -> Result<()> {
        match command {
            WatchdogCommand::Boot => {
                open_transaction(&self.store, LockHolder::EarlyBoot)?.advance_update()
            }
            WatchdogCommand::Watch => watchdog_loop::monitor_update(&self.store),
            WatchdogCommand::Pin => identity::apply_pin(&self.store),
            WatchdogCommand::Verify => identity::verify_pin(&self.store),
        }
    }
}

/// A subcommand of the rollback watchdog.
#[derive(Clone, Copy, Debug)]
pub enum WatchdogCommand {
    /// Rolls back a partially written update, before the network and the kubelet start.
    Boot,
    /// Monitors an update until it ends, and rolls it back at the deadline.
    Watch,
    /// Adds the Node's name to the kubelet's command line.
    Pin,
    /// Restarts a kubelet that a script started with a different node name.
    Verify,
}
