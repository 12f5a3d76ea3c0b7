//! The agent's main loop, which observes the node, selects a step and executes it.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use refit_api::node::Node;
use refit_client::{DEFAULT_READ_TIMEOUT, create_client, describe_error, get_status_code};
use refit_host::{Files, Host};
use refit_node_update::journal::{BootTimestamp, Journal, Update, UpdatePhase};
use refit_node_update::update::{
    AgentStep, HealthQuery, HealthReport, HealthResult, HostStatus, Observation, ObservedNode,
    StageRequest, StagingError, StagingErrorKind, VolatileState, select_agent_step,
};
use refit_protocol::{AgentAnnotations, AgentCheckpoint};
use tokio::time::sleep;

use crate::cluster::{self, ClusterClient};
use crate::host_snapshot::{DriftPolicyWatcher, HostSnapshot, watch_host};
use crate::metrics::Metrics;
use crate::node_watcher::{CachedNode, NodeWatcher};
use crate::report::{AgentEvent, list_commit_events, list_transition_events};
use crate::reporter::Reporter;
use crate::{configz, create_backoff};

const MAX_RETRY_DELAY: Duration = Duration::from_secs(30);
const SHUTDOWN_POLL_INTERVAL: Duration = Duration::from_secs(5);

/// The error of a step. The step is selected again after a delay.
#[derive(Debug, thiserror::Error)]
enum StepError {
    #[error(transparent)]
    Cluster(#[from] cluster::ClusterError),
    #[error(transparent)]
    Host(#[from] refit_host::Error),
}

type Result<T = ()> = std::result::Result<T, StepError>;

/// One node's agent.
pub struct Agent {
    cluster: ClusterClient,
    host: Host,
    node_watcher: NodeWatcher,
    metrics: Metrics,
    reporter: Reporter,
    volatile_state: VolatileState,
    /// The token file that authenticates requests to the kubelet's `/configz`.
    token_file: Option<String>,
    /// The serial of the last update whose kubelet settings were reported as unconfirmed.
    unconfirmed_serial: Option<u64>,
}

/// The inputs from which a step was selected.
struct StepContext<'a> {
    node: Option<&'a Node>,
    journal: Option<&'a Journal>,
    host_status: &'a HostStatus,
}

impl Agent {
    /// Creates the agent for the Node named `node`, running on `host`. Must be called inside a
    /// Tokio runtime.
    pub fn new(
        config: kube::Config,
        node: String,
        host: Host,
        metrics: Metrics,
    ) -> kube::Result<Self> {
        let token_file = config.auth_info.token_file.clone();
        let cluster =
            ClusterClient { client: create_client(config, DEFAULT_READ_TIMEOUT)?, node_name: node };
        let (node_watcher, reporter) = (NodeWatcher::default(), Reporter::spawn_writers(&cluster));
        let volatile_state = VolatileState::default();
        Ok(Self {
            cluster,
            host,
            node_watcher,
            metrics,
            reporter,
            volatile_state,
            token_file,
            unconfirmed_serial: None,
        })
    }

    /// Returns a probe that is true while the Node watch is connected.
    pub fn create_readiness_probe(&self) -> impl Fn() -> bool + Clone + Send + Sync + use<> {
        let node_receiver = self.node_watcher.subscribe_to_node();
        move || node_receiver.borrow().is_some()
    }

    /// Runs until `shutdown` resolves and the current step completes. Fails only if the clock
    /// cannot be read.
    pub async fn run_until_shutdown(
        mut self,
        shutdown: impl Future<Output = ()>,
    ) -> refit_host::Result<()> {
        let mut shutdown = pin!(shutdown.fuse());
        let os_release = self.host.get_system().read_text("/etc/os-release");
        self.metrics.set_os(&os_release.ok().flatten().unwrap_or_default());
        tokio::spawn(self.node_watcher.clone().run_watch_loop(self.cluster.clone()));
        let host_changed = watch_host(self.host.clone());
        let mut policy = DriftPolicyWatcher::default();
        let (mut node_receiver, mut repair_receiver) =
            (self.node_watcher.subscribe_to_node(), policy.subscribe_to_policy());
        let mut backoff = create_backoff(MAX_RETRY_DELAY);
        let mut snapshot = self.read_snapshot(None).await;

        loop {
            policy.set_pool(&self.cluster.client, snapshot.get_drifted_pool());
            let host_status = HostStatus {
                should_repair_drift: *repair_receiver.borrow_and_update(),
                ..snapshot.host_status.clone()
            };
            let cached_node = node_receiver.borrow_and_update().clone();
            let now = self.host.get_system().read_clock()?;
            let observed_node =
                cached_node.as_ref().map(|cached_node| build_observed_node(cached_node, &now));
            let node = cached_node.map(|cached_node| cached_node.node);
            self.publish_status(node.clone(), observed_node.as_ref(), &snapshot);

            let journal = snapshot.journal.as_ref().map_err(String::as_str);
            let volatile_state = &self.volatile_state;
            let mut step = select_agent_step(&Observation {
                observed_node: observed_node.as_ref(),
                journal,
                host_status: &host_status,
                volatile_state,
                now: &now,
            });

            // A pod can outlive the unmount of `/var`, after which the journal appears not to exist.
            let has_journal = journal.is_ok_and(|journal| *journal != Journal::default());
            let needs_running_host = match step {
                AgentStep::Wait(_) => false,
                AgentStep::Stage(_) => true,
                _ => !has_journal,
            };
            if needs_running_host && self.run_on_host(Host::is_shutting_down).await {
                step = AgentStep::Wait(Some(SHUTDOWN_POLL_INTERVAL));
            }

            let mut needs_snapshot = !matches!(step, AgentStep::Wait(_) | AgentStep::Publish(_));
            let context = StepContext {
                node: node.as_deref(),
                journal: journal.ok(),
                host_status: &host_status,
            };
            let delay = match self.execute_step(step, context).await {
                Ok(delay) => {
                    backoff.reset_delay();
                    delay
                }
                Err(StepError::Cluster(error)) => {
                    tracing::warn!(%error, "API server request failed");
                    self.node_watcher.reset_connection();
                    Duration::ZERO
                }
                Err(StepError::Host(error)) => {
                    tracing::warn!(%error, "cannot run the update step on the host; retrying");
                    backoff.next_delay()
                }
            };
            tokio::select! {
                biased;
                () = &mut shutdown => return Ok(()),
                () = host_changed.notified() => needs_snapshot = true,
                _ = node_receiver.changed() => {}
                _ = repair_receiver.changed() => {}
                () = sleep(delay) => needs_snapshot |= !delay.is_zero(),
            }
            if needs_snapshot {
                snapshot = self.read_snapshot(Some(snapshot)).await;
            }
        }
    }

    /// Executes `step`, and returns the maximum delay before the next step.
    async fn execute_step(
        &mut self,
        step: AgentStep,
        context: StepContext<'_>,
    ) -> Result<Duration> {
        match step {
            AgentStep::Wait(timeout) => return Ok(timeout.unwrap_or(Duration::MAX)),
            AgentStep::Publish(annotations) => {
                self.publish_annotations(&annotations, context).await?
            }
            AgentStep::Stage(stage_request) => self.stage_update(stage_request, context).await?,
            AgentStep::Abandon => drop(self.run_on_host(Host::abandon_update).await?),
            AgentStep::GrantDrain => drop(self.run_on_host(Host::grant_drain).await?),
            AgentStep::SaveBaseline(mut checkpoint) => {
                checkpoint.static_pods.extend(self.cluster.list_static_pods().await?);
                self.save_checkpoint(checkpoint).await?;
            }
            AgentStep::SaveCheckpoint(checkpoint) => self.save_checkpoint(checkpoint).await?,
            AgentStep::Advance => self.advance_update(context).await?,
            AgentStep::CheckHealth(query) => self.check_health(query, context.node).await?,
            AgentStep::Commit => drop(self.run_on_host(Host::commit_update).await?),
            AgentStep::RollBack(failure) => {
                tracing::warn!(%failure, "rolling back");
                self.run_on_host(|host| host.roll_back_update(failure)).await?;
            }
            AgentStep::ReadLeaderLease => {
                let lease_times = self.cluster.fetch_leader_lease_times().await?;
                self.volatile_state
                    .record_lease_read(lease_times, self.host.get_system().read_clock()?);
            }
            AgentStep::Repair => self.repair_drift(context).await?,
        }
        Ok(Duration::ZERO)
    }

    async fn publish_annotations(
        &self,
        annotations: &AgentAnnotations,
        context: StepContext<'_>,
    ) -> Result {
        let Some(observed_node) = context.node else { return Ok(()) };
        let (is_written, node) = self.cluster.patch_annotations(annotations, observed_node).await?;
        self.node_watcher.update_cache(node);
        if !is_written {
            return Ok(());
        }
        let previous_annotations = AgentAnnotations::from_node(&observed_node.to_planner_node());
        let completed_request_id = annotations.report.completed_request_id.as_ref();
        let completed_request_id = completed_request_id.filter(|_| {
            annotations.report.completed_request_id
                != previous_annotations.report.completed_request_id
        });
        let last_outcome = context.journal.and_then(|journal| journal.last_outcome.as_ref());
        if let Some((last_outcome, request_id)) = last_outcome.zip(completed_request_id)
            && last_outcome.update.find_checkpoint(request_id).is_some()
        {
            self.metrics.count_update(last_outcome, self.host.get_system().read_clock()?.wall);
            if last_outcome.update.failure.is_none() {
                self.reporter.emit_events(context.node, list_commit_events(&last_outcome.update));
            }
        }
        self.reporter
            .emit_events(context.node, list_transition_events(&previous_annotations, annotations));
        Ok(())
    }

    async fn stage_update(
        &mut self,
        stage_request: StageRequest,
        context: StepContext<'_>,
    ) -> Result {
        let (request_id, target) =
            (stage_request.checkpoint.request_id.clone(), stage_request.target.clone());
        tracing::info!(config = target, repeat = stage_request.checkpoint.is_repeat, "staging");
        let current = context.journal.and_then(|journal| journal.current.as_ref());
        let staging = async {
            let request = self.cluster.build_update_options(stage_request).await?;
            // Use the node's stored copy, which exists even if the rendered config has been
            // deleted.
            let (config, image_digest) = match current.filter(|current| current.name == target) {
                Some(_) => (self.run_on_host(Host::load_current_config).await?, None),
                None => self.cluster.fetch_rendered_config(&target).await?,
            };
            let request = refit_node_update::journal::UpdateOptions { image_digest, ..request };
            self.run_on_host(move |host| host.stage_update(request, &config)).await?;
            Ok(())
        };
        match staging.await {
            Ok(()) => Ok(()),
            Err(error) => self.record_staging_error(request_id, error).await,
        }
    }

    async fn advance_update(&mut self, context: StepContext<'_>) -> Result {
        let update = context.journal.and_then(|journal| journal.update.as_ref());
        let Err(error) = self.run_on_host(Host::advance_update).await else {
            self.volatile_state.record_advance(self.host.get_system().read_clock()?);
            return Ok(());
        };
        let current_phase =
            self.run_on_host(Host::read_journal).await?.update.map(|update| update.phase);
        match update
            .filter(|_| current_phase == Some(UpdatePhase::Staged))
            .and_then(Update::get_checkpoint)
        {
            Some(checkpoint) => {
                self.record_staging_error(checkpoint.request_id.clone(), error.into()).await
            }
            None => Err(error.into()),
        }
    }

    /// Records `error` as a staging error of `request_id`, or returns it if it is transient.
    async fn record_staging_error(&mut self, request_id: String, error: StepError) -> Result {
        let Some(kind) = classify_staging_error(&error) else { return Err(error) };
        // A shutdown kills the host's commands, and systemd starts no new ones.
        if self.run_on_host(Host::is_shutting_down).await {
            return Err(error);
        }
        tracing::warn!(%error, request_id, "cannot stage the update");
        let failed_at = self.host.get_system().read_clock()?;
        let message = match &error {
            StepError::Cluster(cluster::ClusterError::Request(error)) => describe_error(error),
            _ => error.to_string(),
        };
        self.volatile_state.record_staging_error(StagingError {
            request_id,
            kind,
            message,
            failed_at,
        });
        Ok(())
    }

    async fn save_checkpoint(&self, checkpoint: AgentCheckpoint) -> Result {
        self.run_on_host(move |host| host.save_checkpoint(checkpoint)).await?;
        Ok(())
    }

    async fn check_health(&mut self, query: HealthQuery, node: Option<&Node>) -> Result {
        let mut host_result = self.run_on_host(Host::check_health).await?;
        if host_result == HealthResult::Passed
            && let Some(token_file) = &self.token_file
            && let Some(probe) = self.run_on_host(configz::find_probe).await?
        {
            match configz::verify_settings(&probe, token_file).await {
                Ok(result) => host_result = result,
                Err(configz::AccessDenied(reason)) => {
                    if self.unconfirmed_serial.replace(query.serial) != Some(query.serial) {
                        self.reporter.emit_events(node, [AgentEvent::from_configz_denial(&reason)]);
                    }
                }
            }
        }
        let cluster_health = self.cluster.fetch_cluster_health(query).await;
        if let Err(error) = &cluster_health {
            tracing::warn!(%error, "cannot query the API server for the trial's health");
            self.node_watcher.reset_connection();
        }
        let (serial, completed_at) = (query.serial, self.host.get_system().read_clock()?);
        self.volatile_state.record_health_report(HealthReport {
            serial,
            completed_at,
            host: host_result,
            cluster: cluster_health.ok(),
        });
        Ok(())
    }

    async fn repair_drift(&mut self, context: StepContext<'_>) -> Result {
        let event = match self.run_on_host(Host::repair_drift).await {
            Ok(saved_copies) => {
                self.metrics.count_repair();
                AgentEvent::from_repair(&context.host_status.drift, &saved_copies)
            }
            Err(error) => AgentEvent::from_repair_error(error.to_string()),
        };
        self.reporter.emit_events(context.node, [event]);
        self.volatile_state.record_repair(self.host.get_system().read_clock()?);
        Ok(())
    }

    fn publish_status(
        &self,
        node: Option<Arc<Node>>,
        observed_node: Option<&ObservedNode>,
        snapshot: &Arc<HostSnapshot>,
    ) {
        let last_outcome =
            snapshot.journal.as_ref().ok().and_then(|journal| journal.last_outcome.as_ref());
        self.metrics.update_gauges(
            observed_node.map(|observed_node| &observed_node.node.report),
            last_outcome,
            snapshot.drift.len(),
        );
        self.reporter.update_status(node, snapshot);
    }

    async fn read_snapshot(
        &self,
        previous_snapshot: Option<Arc<HostSnapshot>>,
    ) -> Arc<HostSnapshot> {
        Arc::new(
            self.run_on_host(move |host| {
                HostSnapshot::from_host(host, previous_snapshot.as_deref())
            })
            .await,
        )
    }

    /// Runs `operation` on a blocking thread, so that the watch and the probes keep running.
    async fn run_on_host<T: Send + 'static>(
        &self,
        operation: impl FnOnce(&Host) -> T + Send + 'static,
    ) -> T {
        let host = self.host.clone();
        let result = tokio::task::spawn_blocking(move || operation(&host)).await;
        result.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))
    }
}

/// Returns how `error` affects the update request, or `None` if the step is retried indefinitely.
fn classify_staging_error(error: &StepError) -> Option<StagingErrorKind> {
    match error {
        StepError::Cluster(cluster::ClusterError::InputUnavailable(_)) => {
            Some(StagingErrorKind::InputUnavailable)
        }
        StepError::Cluster(cluster::ClusterError::Request(error))
            if get_status_code(error) == Some(403) =>
        {
            Some(StagingErrorKind::InputUnavailable)
        }
        StepError::Cluster(cluster::ClusterError::UnsupportedConfig(_))
        | StepError::Host(refit_host::Error::Rejected(_)) => Some(StagingErrorKind::Rejected),
        StepError::Cluster(_) | StepError::Host(refit_host::Error::UnexpectedPhase(_)) => None,
        StepError::Host(_) => Some(StagingErrorKind::Failed),
    }
}

fn build_observed_node(cached_node: &CachedNode, now: &BootTimestamp) -> ObservedNode {
    let elapsed = cached_node.connected_at.elapsed();
    ObservedNode {
        node: cached_node.node.to_planner_node(),
        kubelet_boot_id: cached_node.node.status.node_info.boot_id.clone(),
        connected_at: BootTimestamp {
            monotonic: now.monotonic.saturating_sub(elapsed),
            ..now.clone()
        },
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn forbidden_read_is_reported_and_api_outage_is_retried() {
        for (code, expected) in
            [(403, Some(StagingErrorKind::InputUnavailable)), (429, None), (503, None)]
        {
            let status = kube::core::Status { code, ..Default::default() };
            let error = StepError::Cluster(kube::Error::Api(status.into()).into());
            assert_eq!(classify_staging_error(&error), expected, "HTTP {code}");
        }
    }
}
