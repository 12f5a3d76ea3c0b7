//! The support archive.

mod archive;
mod redact;

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context, Result};
use futures::{StreamExt, stream};
use jiff::Timestamp;
use k8s_openapi::api::apps::v1::{DaemonSet, Deployment};
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{Event, Node};
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::api::{ApiResource, DynamicObject, ListParams, LogParams};
use kube::{Api, Client, ResourceExt};
use refit_api::NAMESPACE;
use refit_api::pod::Pod;
use refit_disruption::credentials::redact_credentials;
use serde_json::json;
use serde_json::value::RawValue;

use self::archive::Archive;
use self::redact::{Redactor, redact_strings};
use crate::cluster_state::overview::{NodePhase, Overview};
use crate::cluster_state::patch::MAX_CONCURRENT_REQUESTS;
use crate::cluster_state::watch::{self, WatchScope};
use crate::install::objects::{COMPONENT_LABEL, Component, NAME_LABEL};
use crate::install::removal::get_node_name;
use crate::output::format_error_chain;

const PAGE_SIZE: u32 = 200;
const MAX_LOG_LINES: i64 = 20_000;

/// Writes the archive to `path`, with the logs of at most `max_agents` agents, and returns the
/// omissions.
///
/// The archive is needed when the cluster is degraded, so a failed read is recorded and does not
/// abort the others.
pub async fn write_support_archive(
    client: &Client,
    path: &Path,
    max_agents: usize,
) -> Result<Vec<String>> {
    let kubernetes_version =
        client.apiserver_version().await.context("cannot connect to the API server")?;
    let mut collector =
        ArchiveCollector { client, archive: Archive::create_new(path)?, omissions: Vec::new() };
    let versions = json!({"refit": env!("CARGO_PKG_VERSION"), "kubernetes": kubernetes_version});
    collector.add_file("versions.json", Ok(serde_json::to_vec_pretty(&versions)?))?;
    let priority_nodes = collector.add_status().await?;
    collector.add_objects().await?;
    collector.add_logs(&priority_nodes, max_agents).await?;

    let ArchiveCollector { mut archive, omissions, .. } = collector;
    archive.add_file(
        "gaps.txt",
        omissions.iter().map(|omission| format!("{omission}\n")).collect::<String>().as_bytes(),
    )?;
    archive.persist_to_path()?;
    Ok(omissions)
}

struct ArchiveCollector<'a> {
    client: &'a Client,
    archive: Archive,
    omissions: Vec<String>,
}

impl ArchiveCollector<'_> {
    fn add_file(&mut self, name: &str, contents: Result<Vec<u8>>) -> Result<()> {
        match contents {
            Ok(bytes) => self.archive.add_file(name, &bytes)?,
            Err(error) => self.omissions.push(format!("{name}: {}", format_error_chain(&error))),
        }
        Ok(())
    }

    /// Adds `status.json`, and returns the nodes that have drift or a phase other than `Done` and
    /// `Pending`.
    async fn add_status(&mut self) -> Result<BTreeSet<String>> {
        let cluster_state = watch::read_cluster_state(self.client, WatchScope::Nodes).await;
        let overview = cluster_state.and_then(|cluster_state| {
            Overview::from_cluster_state(&cluster_state, &[], Timestamp::now())
        });
        let priority_nodes =
            (overview.iter().flat_map(|overview| &overview.pools).flat_map(|pool| &pool.nodes))
                .filter(|node| {
                    !matches!(node.phase, NodePhase::Done | NodePhase::Pending)
                        || !node.drift.is_empty()
                })
                .map(|node| node.name.clone())
                .collect();
        let status = overview.and_then(|overview| {
            let mut status = serde_json::to_value(overview)?;
            redact_strings(&mut status);
            Ok(serde_json::to_vec_pretty(&status)?)
        });
        self.add_file("status.json", status)?;
        Ok(priority_nodes)
    }

    async fn add_objects(&mut self) -> Result<()> {
        let cluster_wide_resources = refit_render::list_custom_resources().chain([
            ApiResource::erase::<Node>(&()),
            ApiResource::erase::<PodDisruptionBudget>(&()),
        ]);
        let namespaced_resources = [
            ApiResource::erase::<Pod>(&()),
            ApiResource::erase::<Deployment>(&()),
            ApiResource::erase::<DaemonSet>(&()),
            ApiResource::erase::<Lease>(&()),
            ApiResource::erase::<Event>(&()),
        ];
        let client = self.client;
        let apis = (cluster_wide_resources
            .map(|kind| (Api::all_with(client.clone(), &kind), kind)))
        .chain(
            namespaced_resources
                .map(|kind| (Api::namespaced_with(client.clone(), NAMESPACE, &kind), kind)),
        );
        let redactor = Redactor::new()?;
        for (api, kind) in apis {
            let objects_json = list_redacted_objects(&api, &kind, &redactor).await;
            self.add_file(&format!("objects/{}.json", kind.plural), objects_json)?;
        }
        Ok(())
    }

    async fn add_logs(
        &mut self,
        priority_nodes: &BTreeSet<String>,
        max_agents: usize,
    ) -> Result<()> {
        let api = &Api::<Pod>::namespaced(self.client.clone(), NAMESPACE);
        let list_params =
            ListParams::default().labels(&format!("{}={}", NAME_LABEL.0, NAME_LABEL.1));
        let pods = match api.list(&list_params).await {
            Ok(pods) => pods.items,
            Err(error) => return self.add_file("logs", Err(error.into())),
        };
        let is_agent = |pod: &Pod| {
            pod.labels()
                .get(COMPONENT_LABEL)
                .is_some_and(|component| component == Component::Agent.get_name())
        };
        let (mut agent_pods, other_pods): (Vec<_>, Vec<_>) = pods.into_iter().partition(is_agent);
        agent_pods.sort_by_key(|pod| !priority_nodes.contains(get_node_name(pod)));
        if agent_pods.len() > max_agents {
            let omitted_count = agent_pods.split_off(max_agents).len();
            self.omissions.push(format!(
                "logs of {omitted_count} agents: raise --agent-logs to include them"
            ));
        }
        let log_requests = other_pods.iter().chain(&agent_pods).flat_map(|pod| {
            [(pod, false)].into_iter().chain((pod.get_restart_count() > 0).then_some((pod, true)))
        });
        let fetch_log = async |(pod, is_previous_container): (&Pod, bool)| {
            let params = LogParams {
                previous: is_previous_container,
                tail_lines: Some(MAX_LOG_LINES),
                ..LogParams::default()
            };
            let (name, suffix) =
                (pod.name_any(), if is_previous_container { ".previous" } else { "" });
            (
                format!("logs/{}/{name}{suffix}.log", get_node_name(pod)),
                api.logs(&name, &params).await,
            )
        };
        let mut logs = stream::iter(log_requests).map(fetch_log).buffered(MAX_CONCURRENT_REQUESTS);
        while let Some((name, log)) = logs.next().await {
            self.add_file(
                &name,
                log.map(|log| redact_credentials(&log).into_bytes()).map_err(Into::into),
            )?;
        }
        Ok(())
    }
}

/// Returns all objects of `kind`, redacted, as a JSON array. Decodes one page at a time.
async fn list_redacted_objects(
    api: &Api<DynamicObject>,
    kind: &ApiResource,
    redactor: &Redactor,
) -> Result<Vec<u8>> {
    let (mut objects, mut params) = (Vec::new(), ListParams::default().limit(PAGE_SIZE));
    loop {
        let page = api.list(&params).await?;
        for object in page.items {
            let object = redactor.redact_object(&kind.kind, serde_json::to_value(object)?);
            objects.push(RawValue::from_string(serde_json::to_string_pretty(&object)?)?);
        }
        match page.metadata.continue_.filter(|token| !token.is_empty()) {
            Some(token) => params = params.continue_token(&token),
            None => return Ok(serde_json::to_vec_pretty(&objects)?),
        }
    }
}
