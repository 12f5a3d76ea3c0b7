//! `refit plan`.

use std::io::{BufWriter, Write};
use std::panic::resume_unwind;
use std::path::PathBuf;
use std::process::ExitCode;
use std::thread;

use anyhow::{Result, ensure};
use clap::{ArgGroup, ValueHint};
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::api::{ApiResource, ListParams};
use kube::{Api, Client};
use refit_api::NAMESPACE;
use refit_api::node::Node;
use refit_api::pod::Pod;
use refit_disruption::diff::RevealLevel;
use refit_disruption::{Disruption, DisruptionRules};
use refit_preview::plan::ClusterPlan;
use refit_preview::{SourceMap, apply_manifest, build_snapshot, find_unselected_objects};
use refit_render::Snapshot;

use crate::cluster::{ClusterArgs, block_on};
use crate::input::{self, ensure_no_errors};
use crate::install::objects::Component;
use crate::{live, output, show};

/// Preview the effect of manifests on each pool
///
/// It compares the files with the cluster, as `kubectl apply` would merge them, or with other
/// files. It changes nothing.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  refit plan -f manifests/
  refit plan --delete manifests/50-motd.yaml
  refit plan -f manifests/ --from main/manifests/ -o markdown --fail-on reboot
  refit plan -f new/ --from old/ --rules openshift")]
#[command(group(ArgGroup::new("inputs").args(["paths", "delete"]).required(true).multiple(true)))]
pub struct PlanArgs {
    /// A manifest, a directory of manifests, or - for standard input; may be repeated
    #[arg(short = 'f', long = "filename", value_name = "PATH", num_args = 1..)]
    #[arg(value_hint = ValueHint::AnyPath)]
    paths: Vec<PathBuf>,
    /// Read subdirectories too
    #[arg(short = 'R', long)]
    recursive: bool,
    /// Accept input that declares nothing; `apply` then removes the whole configuration
    #[arg(long)]
    allow_empty: bool,
    /// Compare with these manifests instead of the cluster; objects that exist only in them count
    /// as deleted
    #[arg(long, value_name = "PATH", num_args = 1.., value_hint = ValueHint::AnyPath)]
    from: Vec<PathBuf>,
    /// Preview `kubectl delete -f` of these manifests
    #[arg(long, value_name = "PATH", num_args = 1.., value_hint = ValueHint::AnyPath)]
    #[arg(conflicts_with = "from")]
    delete: Vec<PathBuf>,
    /// The rule set that determines the disruption [default: refit]
    #[arg(long, value_enum, requires = "from")]
    rules: Option<RuleSet>,
    /// Exit with status 1 if any pool's disruption is at or above this level
    #[arg(long, value_enum, value_name = "LEVEL")]
    fail_on: Option<DisruptionLevel>,
    /// The output format
    #[arg(short, long, value_enum, default_value_t)]
    output: PlanFormat,
    /// Show the contents of world-readable files in Markdown too
    #[arg(long)]
    show_contents: bool,
    /// Show the contents of all files, also credentials and those that are not world-readable
    #[arg(long)]
    show_secrets: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum RuleSet {
    Refit,
    Openshift,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum DisruptionLevel {
    Live,
    Drain,
    Reboot,
}

impl From<DisruptionLevel> for Disruption {
    fn from(level: DisruptionLevel) -> Self {
        match level {
            DisruptionLevel::Live => Self::Live,
            DisruptionLevel::Drain => Self::Drain,
            DisruptionLevel::Reboot => Self::Reboot,
        }
    }
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum PlanFormat {
    /// Human-readable text
    #[default]
    Text,
    /// Machine-readable JSON
    Json,
    /// Markdown for a pull request
    Markdown,
}

impl PlanArgs {
    pub fn run_command(self, cluster: &ClusterArgs) -> Result<ExitCode> {
        let plan = if self.from.is_empty() {
            block_on(self.plan_against_cluster(cluster))?
        } else {
            self.plan_against_files()?
        };

        let mut writer = BufWriter::new(output::get_stdout());
        match self.output {
            PlanFormat::Text => show::plan::write_plan(&mut writer, &plan)?,
            PlanFormat::Markdown => show::markdown::write_plan(&mut writer, &plan)?,
            PlanFormat::Json => output::print_json(&plan)?,
        }
        writer.flush()?;
        if let Some(threshold) = self.fail_on.map(Disruption::from) {
            let max_disruption = plan.get_max_disruption();
            ensure!(
                max_disruption < threshold,
                "the plan's disruption is {max_disruption}, and --fail-on is {threshold}"
            );
        }
        Ok(ExitCode::SUCCESS)
    }

    fn plan_against_files(&self) -> Result<ClusterPlan> {
        let read_paths =
            |paths, allow_empty| input::read_inputs(paths, self.recursive, allow_empty);
        let (old_inputs, new_inputs) = thread::scope(|scope| {
            let old_inputs = scope.spawn(|| read_paths(&self.from, true));
            let new_inputs = read_paths(&self.paths, self.allow_empty);
            (old_inputs.join().unwrap_or_else(|panic| resume_unwind(panic)), new_inputs)
        });
        let (old_inputs, new_inputs) =
            (ensure_no_errors(old_inputs?)?, ensure_no_errors(new_inputs?)?);
        self.build_plan(
            [&build_snapshot(old_inputs.objects), &build_snapshot(new_inputs.objects)],
            &new_inputs.source_map,
        )
    }

    async fn plan_against_cluster(&self, cluster: &ClusterArgs) -> Result<ClusterPlan> {
        let read_paths = |paths: &[PathBuf]| {
            let allow_empty = self.allow_empty || paths.is_empty();
            ensure_no_errors(input::read_inputs(paths, self.recursive, allow_empty)?)
        };
        let (applied_inputs, deleted_inputs) =
            (read_paths(&self.paths)?, read_paths(&self.delete)?);
        let client = &cluster.create_client().await?;
        let node_resource = ApiResource::erase::<Node>(&());
        let (current_objects, nodes) = futures::try_join!(
            live::list_input_objects(client),
            live::list_objects::<Node>(client, &node_resource)
        )?;

        let mut desired_objects = current_objects.clone();
        desired_objects.retain(|id, _| !deleted_inputs.objects.contains_key(id));
        for (id, manifest) in applied_inputs.objects {
            apply_manifest(desired_objects.entry(id).or_default(), manifest);
        }
        let snapshots = [&build_snapshot(current_objects), &build_snapshot(desired_objects)];
        let mut plan = self.build_plan(snapshots, &applied_inputs.source_map)?;
        let nodes: Vec<_> = nodes.iter().map(Node::to_planner_node).collect();
        plan.count_nodes(&nodes, None, snapshots);
        // Listing pods needs an additional permission, so it is done only if a node is drained.
        if plan.has_evictions() && nodes.len() == 1 {
            plan.count_nodes(&nodes, find_controller_node(client).await?.as_deref(), snapshots);
        }
        if plan.has_evictions() {
            let pods = live::list_objects(client, &ApiResource::erase::<Pod>(&())).await?;
            let budgets =
                live::list_objects(client, &ApiResource::erase::<PodDisruptionBudget>(&())).await?;
            plan.predict_drains(&pods, &budgets);
        }
        Ok(plan)
    }

    fn build_plan(&self, snapshots: [&Snapshot; 2], locations: &SourceMap) -> Result<ClusterPlan> {
        input::print_findings(&find_unselected_objects(snapshots[1], locations));
        let reveal = match self.output {
            _ if self.show_secrets => RevealLevel::Everything,
            PlanFormat::Markdown if !self.show_contents => RevealLevel::Nothing,
            _ => RevealLevel::WorldReadable,
        };
        let rules = snapshots[1].get_disruption_policy().and_then(match self.rules {
            Some(RuleSet::Openshift) => DisruptionRules::new_openshift,
            Some(RuleSet::Refit) | None => DisruptionRules::new,
        });
        let plan = rules.and_then(|rules| ClusterPlan::new(snapshots, rules, reveal));
        plan.map_err(|errors| input::report_findings(&locations.locate_errors(errors)))
    }
}

/// Returns the name of a node that runs a controller pod, if there is one.
async fn find_controller_node(client: &Client) -> Result<Option<String>> {
    let params = ListParams::default().labels(&Component::Controller.build_label_selector());
    let pods = Api::<Pod>::namespaced(client.clone(), NAMESPACE).list(&params).await?;
    Ok(pods.iter().find_map(Pod::get_node_name).map(str::to_owned))
}
