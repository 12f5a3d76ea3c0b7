//! The steps of `refit uninstall`. Each is idempotent.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::apps::v1::Deployment;
use kube::api::{
    ApiResource, DeleteParams, DynamicObject, ListParams, Patch, PatchParams, PostParams,
};
use kube::{Api, Client, ResourceExt};
use refit_api::node::{Node, build_controller_patch};
use refit_api::pod::Pod;
use refit_api::{MachineConfigNode, NAMESPACE};
use refit_protocol::annotations::{AGENT_OWNED, UNCONFIGURED_TAINT};
use serde_json::{Value, json};

use super::objects::{COMPONENT_LABEL, Component, NAME_LABEL, build_api, get_kind};
use crate::cluster_state::patch::{MAX_CONCURRENT_REQUESTS, patch_nodes};

const RELEASE_COMPONENT: &str = "release";

/// Deletes `objects` in reverse order, with background deletion of their dependents.
pub async fn delete_objects(
    client: &Client,
    objects: impl DoubleEndedIterator<Item = &DynamicObject>,
) -> Result<()> {
    for object in objects.rev() {
        let name = object.name_any();
        (build_api(client, object)?.delete_opt(&name, &DeleteParams::background()).await)
            .with_context(|| format!("cannot delete {} {name}", get_kind(object)))?;
    }
    Ok(())
}

/// The fields of the controller's Deployment that an uninstall needs.
pub struct ControllerDeployment {
    pub image: String,
    pub replica_count: i64,
}

/// Returns the controller's Deployment. It is deleted after the agents, so it is the source of
/// their image.
pub async fn get_controller_deployment(client: &Client) -> Result<Option<ControllerDeployment>> {
    let name = Component::Controller.get_workload_name();
    let deployments = build_namespaced_api(client, &ApiResource::erase::<Deployment>(&()));
    let Some(deployment) = deployments.get_opt(&name).await? else { return Ok(None) };
    let spec = &deployment.data["spec"];
    let image = spec["template"]["spec"]["containers"][0]["image"].as_str();
    Ok(Some(ControllerDeployment {
        image: image.context("the controller's Deployment has no container image")?.to_owned(),
        replica_count: spec["replicas"].as_i64().unwrap_or(1),
    }))
}

fn build_namespaced_api(client: &Client, resource: &ApiResource) -> Api<DynamicObject> {
    Api::namespaced_with(client.clone(), NAMESPACE, resource)
}

/// Sets the replica count of the controller's Deployment.
pub async fn scale_controller(client: &Client, replicas: i64) -> Result<()> {
    let deployments = Api::<Deployment>::namespaced(client.clone(), NAMESPACE);
    let patch = Patch::Merge(json!({"spec": {"replicas": replicas}}));
    deployments
        .patch_scale(&Component::Controller.get_workload_name(), &PatchParams::default(), &patch)
        .await?;
    Ok(())
}

/// Waits until `component` has no pods, except failed pods and pods on `ignored_nodes`.
pub async fn wait_until_stopped(
    client: &Client,
    component: Component,
    ignored_nodes: &[&str],
) -> Result<()> {
    let is_stopped =
        |pod: &Pod| pod.get_phase() == "Failed" || ignored_nodes.contains(&get_node_name(pod));
    wait_for_pods(client, &component.build_label_selector(), |pods| Ok(pods.iter().all(is_stopped)))
        .await
}

/// Runs `refit agent --release` on each of `nodes` to remove its rollback watchdog.
pub async fn release_nodes(client: &Client, image: &str, nodes: &[&str]) -> Result<()> {
    let agent = Component::Agent
        .build_objects(image)?
        .into_iter()
        .find(|object| get_kind(object) == "DaemonSet");
    let template =
        agent.context("the agent's install manifest has no DaemonSet")?.data["spec"]["template"]["spec"].take();
    let pods = build_namespaced_api(client, &ApiResource::erase::<Pod>(&()));
    let selector = format!("{COMPONENT_LABEL}={RELEASE_COMPONENT}");
    pods.delete_collection(&DeleteParams::default(), &ListParams::default().labels(&selector))
        .await?;

    let create_pod = async |node: &&str| {
        let pod =
            pods.create(&PostParams::default(), &build_release_pod(template.clone(), node)).await;
        Ok::<_, anyhow::Error>(
            pod.with_context(|| format!("cannot create the release pod on node {node}"))?
                .name_any(),
        )
    };
    let created_pod_names: BTreeSet<_> = stream::iter(nodes)
        .map(create_pod)
        .buffer_unordered(MAX_CONCURRENT_REQUESTS)
        .try_collect()
        .await?;
    wait_for_pods(client, &selector, |pods| {
        let release_pods: Vec<_> =
            pods.iter().filter(|pod| created_pod_names.contains(&pod.name_any())).collect();
        if let Some(pod) = release_pods.iter().find(|pod| pod.get_phase() == "Failed") {
            let (node, name) = (get_node_name(pod), pod.name_any());
            bail!("cannot release {node}; see `kubectl -n {NAMESPACE} logs {name}`");
        }
        Ok(release_pods.iter().all(|pod| pod.get_phase() == "Succeeded"))
    })
    .await
}

/// Builds a pod from the agent's `template` that runs `agent --release` once on `node`.
fn build_release_pod(mut spec: Value, node: &str) -> DynamicObject {
    (spec["nodeName"], spec["restartPolicy"]) = (node.into(), "Never".into());
    let container = &mut spec["containers"][0];
    container["args"] = json!(["agent", "--release"]);
    (container["readinessProbe"], container["livenessProbe"]) = (Value::Null, Value::Null);
    let mut pod =
        DynamicObject::new("", &ApiResource::erase::<Pod>(&())).data(json!({"spec": spec}));
    pod.metadata.generate_name = Some(format!("refit-{RELEASE_COMPONENT}-"));
    let labels = [NAME_LABEL, (COMPONENT_LABEL, RELEASE_COMPONENT)];
    pod.labels_mut().extend(labels.map(|(key, value)| (key.to_owned(), value.to_owned())));
    pod
}

async fn wait_for_pods(
    client: &Client,
    selector: &str,
    is_done: impl Fn(&[Pod]) -> Result<bool>,
) -> Result<()> {
    let pods = Api::<Pod>::namespaced(client.clone(), NAMESPACE);
    while !is_done(&pods.list(&ListParams::default().labels(selector)).await?.items)? {
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
    Ok(())
}

/// Returns the name of the node that `pod` is bound to, or `unscheduled`.
pub fn get_node_name(pod: &Pod) -> &str {
    pod.get_node_name().unwrap_or("unscheduled")
}

/// Removes refit's annotations, cordons and taints from every Node, and deletes all
/// MachineConfigNodes.
pub async fn clean_nodes(client: &Client) -> Result<()> {
    let nodes = Api::<Node>::all(client.clone()).list(&ListParams::default()).await?.items;
    let patches: Vec<_> = nodes
        .iter()
        .filter_map(|node| Some((node.metadata.name.as_deref()?, build_cleanup_patch(node)?)))
        .collect();
    patch_nodes(client, &patches).await?;
    let machine_config_nodes = Api::<MachineConfigNode>::all(client.clone());
    machine_config_nodes
        .delete_collection(&DeleteParams::default(), &ListParams::default())
        .await?;
    Ok(())
}

/// Returns the patch that removes refit's state from `node`, or `None` if there is nothing to
/// remove.
fn build_cleanup_patch(node: &Node) -> Option<Value> {
    let current_node = node.to_planner_node();
    let cleaned_node = refit_protocol::Node {
        is_cordoned: current_node.is_cordoned_by_admin(),
        ..Default::default()
    };
    let mut patch = build_controller_patch(
        &current_node,
        &cleaned_node,
        &node.resource_version()?,
        &node.spec.taints,
    );
    for key in AGENT_OWNED {
        if node.annotations().contains_key(*key) {
            patch["metadata"]["annotations"][key] = Value::Null;
        }
    }
    // Only the taint list, which is replaced as a whole, needs the `resourceVersion` precondition.
    if !node.spec.taints.iter().any(|taint| taint.key == UNCONFIGURED_TAINT) {
        patch["metadata"].as_object_mut()?.remove("resourceVersion");
    }
    (patch != json!({"metadata": {"annotations": {}}})).then_some(patch)
}
