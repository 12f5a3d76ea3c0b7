//! `refit uninstall`.

use std::io::Write;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use jiff::Timestamp;
use kube::api::PostParams;
use kube::{Api, Client, ResourceExt};
use refit_api::{MachineConfig, MachineConfigPool};
use refit_config::PoolConfig;
use refit_protocol::annotations::{PINNED, TARGETED};
use refit_protocol::{Node, NodeUpdateState};
use refit_render::{Snapshot, render_pool};

use super::wait::wait_for_rollouts;
use crate::cluster::{ClusterArgs, block_on};
use crate::cluster_state::ClusterState;
use crate::cluster_state::patch::{build_annotation_patch, format_node_list, patch_pool};
use crate::cluster_state::watch::{self, WatchScope};
use crate::install::objects::{Component, get_kind};
use crate::install::removal::ControllerDeployment;
use crate::install::{readiness, removal, upstream};
use crate::{duration, output};

/// Remove refit; the nodes keep their configuration, and the cluster keeps your MachineConfigs
#[derive(clap::Args)]
#[command(after_help = "Examples:
  refit uninstall
  refit uninstall --restore --delete-crds")]
pub struct UninstallArgs {
    /// First restore every node to its original state from before refit; this may reboot the nodes
    #[arg(long)]
    restore: bool,
    /// Also delete the CRDs, and with them every MachineConfig, pool and policy
    #[arg(long)]
    delete_crds: bool,
    /// Continue even if some nodes are not ready; they keep refit's rollback watchdog
    #[arg(long, conflicts_with = "restore")]
    skip_unready: bool,
    /// The timeout for refit's pods at each step
    #[arg(long, default_value = "10m", value_parser = duration::parse_duration)]
    timeout: Duration,
}

impl UninstallArgs {
    pub fn run_command(self, cluster: &ClusterArgs) -> Result<ExitCode> {
        block_on(async { self.remove_installation(&cluster.create_client().await?).await })?;
        let node_summary =
            if self.restore { "have their originals back" } else { "keep their configuration" };
        let object_summary =
            if self.delete_crds { "" } else { " The CRDs and your objects remain." };
        writeln!(output::get_stdout(), "Removed refit. The nodes {node_summary}.{object_summary}")?;
        Ok(ExitCode::SUCCESS)
    }

    async fn remove_installation(&self, client: &Client) -> Result<()> {
        // Without these checks, the annotations and objects to be deleted could belong to another
        // operator.
        upstream::ensure_not_deployed(client).await?;
        upstream::ensure_no_foreign_crds(client).await?;
        let cluster_state = watch::read_cluster_state(client, WatchScope::Nodes).await?;
        self.ensure_nodes_idle(&cluster_state)?;
        match removal::get_controller_deployment(client).await? {
            Some(controller) => {
                if self.restore {
                    restore_nodes(client, &cluster_state).await?;
                }
                self.stop_workloads(client, controller).await?;
            }
            None => ensure!(
                !self.restore && !cluster_state.nodes.values().any(has_run_agent),
                "refit's controller Deployment is missing, and the nodes cannot be cleaned without its image; \
                 run `refit install` again, then uninstall"
            ),
        }
        removal::clean_nodes(client).await?;
        if self.restore {
            for name in cluster_state.snapshot.pools.keys() {
                patch_pool(client, name, &build_annotation_patch(PINNED, None)).await?;
            }
        }
        for component in Component::ALL.into_iter().rev() {
            let objects = component.build_objects("")?;
            let should_keep = |kind| kind == "CustomResourceDefinition" && !self.delete_crds;
            removal::delete_objects(
                client,
                objects.iter().filter(|object| !should_keep(get_kind(object))),
            )
            .await?;
        }
        Ok(())
    }

    fn ensure_nodes_idle(&self, cluster_state: &ClusterState) -> Result<()> {
        let is_skipped = |node: &Node| self.skip_unready && !node.is_healthy;
        let format_matching_nodes = |predicate: fn(&Node) -> bool| {
            let nodes =
                cluster_state.nodes.values().filter(|node| predicate(node) && !is_skipped(node));
            Some(format_node_list(nodes.map(|node| node.name.as_str())))
                .filter(|list| !list.is_empty())
        };
        if let Some(nodes) =
            format_matching_nodes(|node| node.get_update_state() == NodeUpdateState::Updating)
        {
            bail!(
                "an update is in progress on {nodes}; wait for it with `refit wait`, or stop it with \
                 `refit pause --all`, then uninstall"
            );
        }
        if let Some(nodes) = format_matching_nodes(|node| !node.is_healthy && has_run_agent(node)) {
            bail!(
                "refit cannot be removed from {nodes} while not ready; wait, or pass --skip-unready"
            );
        }
        Ok(())
    }

    /// Stops the controller and the agents, and removes the rollback watchdogs.
    async fn stop_workloads(
        &self,
        client: &Client,
        controller: ControllerDeployment,
    ) -> Result<()> {
        let image = &controller.image;
        let initial_state = watch::read_cluster_state(client, WatchScope::Nodes).await?;
        let unready_nodes: Vec<_> = initial_state
            .nodes
            .values()
            .filter(|node| !node.is_healthy)
            .map(|node| &*node.name)
            .collect();
        output::print_diagnostic("Stopping the controller.");
        removal::scale_controller(client, 0).await?;
        let idle_check = async {
            self.run_with_timeout(
                client,
                removal::wait_until_stopped(client, Component::Controller, &unready_nodes),
            )
            .await?;
            // The controller may have issued an update request just before it stopped.
            let cluster_state = watch::read_cluster_state(client, WatchScope::Nodes).await?;
            self.ensure_nodes_idle(&cluster_state).map(|()| cluster_state)
        };
        let cluster_state = match idle_check.await {
            Ok(cluster_state) => cluster_state,
            Err(error) => {
                removal::scale_controller(client, controller.replica_count).await?;
                return Err(error);
            }
        };

        output::print_diagnostic(
            "Stopping the agents, and removing the nodes' rollback watchdogs.",
        );
        let agent_objects = Component::Agent.build_objects(image)?;
        removal::delete_objects(
            client,
            agent_objects.iter().filter(|object| get_kind(object) == "DaemonSet"),
        )
        .await?;
        self.run_with_timeout(
            client,
            removal::wait_until_stopped(client, Component::Agent, &unready_nodes),
        )
        .await?;
        let watchdog_nodes =
            cluster_state.nodes.values().filter(|node| node.is_healthy && has_run_agent(node));
        let watchdog_nodes: Vec<_> = watchdog_nodes.map(|node| node.name.as_str()).collect();
        self.run_with_timeout(client, removal::release_nodes(client, image, &watchdog_nodes)).await
    }

    async fn run_with_timeout(
        &self,
        client: &Client,
        step: impl Future<Output = Result<()>>,
    ) -> Result<()> {
        match tokio::time::timeout(self.timeout, step).await {
            Ok(result) => result,
            Err(_) => bail!(
                "refit's pods did not finish in {}; run `refit uninstall` again to continue\n{}",
                duration::format_duration(self.timeout),
                readiness::list_unready_reasons(client).await?.join("\n")
            ),
        }
    }
}

fn has_run_agent(node: &Node) -> bool {
    node.report.completed_request_id.is_some()
}

/// Rolls out the empty config, so that the restore uses the same drains, budgets and trials as any
/// update.
async fn restore_nodes(client: &Client, cluster_state: &ClusterState) -> Result<()> {
    let empty_digest = PoolConfig::default().compute_digest();
    let is_configured = |node: &&Node| {
        node.report
            .current_config
            .as_ref()
            .is_some_and(|config_name| !config_name.ends_with(&empty_digest))
    };
    if let Some(node) =
        cluster_state.group_nodes_by_pool().unassigned_nodes.into_iter().find(is_configured)
    {
        bail!("{} is in no pool, so it cannot be restored; add it to a pool first", node.name);
    }
    if let Some(pool) =
        cluster_state.snapshot.list_valid_pools().find(|pool| pool.spec.paused == Some(true))
    {
        bail!(
            "restoring is a rollout, and a pool is paused; run `refit resume {}`",
            pool.name_any()
        );
    }
    for name in cluster_state.snapshot.pools.keys() {
        let rendered_config =
            render_pool(&Snapshot::default(), &MachineConfigPool::new_built_in(name))
                .map_err(|_| anyhow!("cannot render an empty config for pool {name}"))?;
        let mut config = rendered_config.to_object();
        config.annotations_mut().insert(TARGETED.to_owned(), Timestamp::now().to_string());
        match Api::<MachineConfig>::all(client.clone())
            .create(&PostParams::default(), &config)
            .await
        {
            Err(kube::Error::Api(status)) if status.is_already_exists() => {}
            result => drop(result.context("cannot create the empty config")?),
        }
        patch_pool(client, name, &build_annotation_patch(PINNED, Some(&rendered_config.name)))
            .await?;
    }
    (wait_for_rollouts(client, &[], None, false).await)
        .context("refit stays installed, with its pools pinned to the empty config")
}
