//! Readiness checks for installed objects.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use kube::api::{DynamicObject, ListParams};
use kube::runtime::wait::await_condition;
use kube::{Api, Client, ResourceExt};
use refit_api::NAMESPACE;
use refit_api::pod::Pod;

use super::objects::{NAME_LABEL, build_api, get_kind};

/// Waits until `object` is established or fully rolled out.
pub async fn wait_until_ready(client: &Client, object: &DynamicObject) -> Result<()> {
    let name = object.name_any();
    let is_object_ready = |live_object: Option<&DynamicObject>| {
        live_object.is_some_and(|live_object| is_ready(get_kind(object), live_object))
    };
    await_condition(build_api(client, object)?, &name, is_object_ready)
        .await
        .with_context(|| format!("cannot watch {} {name}", get_kind(object)))?;
    Ok(())
}

fn is_ready(kind: &str, live_object: &DynamicObject) -> bool {
    let status = &live_object.data["status"];
    let get_count = |field: &str| status[field].as_i64().unwrap_or(0);
    let is_generation_observed =
        status["observedGeneration"].as_i64() >= live_object.metadata.generation;
    match kind {
        "CustomResourceDefinition" => (status["conditions"].as_array().into_iter().flatten())
            .any(|condition| condition["type"] == "Established" && condition["status"] == "True"),
        "Deployment" => {
            let counts = ["replicas", "updatedReplicas", "availableReplicas"].map(get_count);
            is_generation_observed
                && counts.iter().all(|&count| live_object.data["spec"]["replicas"] == count)
        }
        "DaemonSet" => {
            let counts = ["updatedNumberScheduled", "numberAvailable"].map(get_count);
            is_generation_observed && counts == [get_count("desiredNumberScheduled"); 2]
        }
        _ => true,
    }
}

/// Returns one line for each distinct reason that refit's pods are not ready.
pub async fn list_unready_reasons(client: &Client) -> Result<Vec<String>> {
    let list_params = ListParams::default().labels(&format!("{}={}", NAME_LABEL.0, NAME_LABEL.1));
    let mut pods_by_reason = BTreeMap::<_, Vec<_>>::new();
    for pod in Api::<Pod>::namespaced(client.clone(), NAMESPACE).list(&list_params).await? {
        if let Some(reason) = pod.get_unready_reason() {
            pods_by_reason.entry(reason).or_default().push(pod.name_any());
        }
    }
    let format_line = |(reason, pods): (String, Vec<String>)| {
        format!("{} ({} in total): {reason}", pods[0], pods.len())
    };
    Ok(pods_by_reason.into_iter().map(format_line).collect())
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn is_ready_with_status(kind: &str, status: Value) -> bool {
        let object =
            json!({"metadata": {"generation": 2}, "spec": {"replicas": 2}, "status": status});
        is_ready(kind, &serde_json::from_value(object).unwrap())
    }

    #[test]
    fn deployment_is_ready_when_only_updated_pods_run() {
        let build_status = |generation, replicas| {
            json!({"observedGeneration": generation, "replicas": replicas,
                   "updatedReplicas": 2, "availableReplicas": 2})
        };
        assert!(is_ready_with_status("Deployment", build_status(2, 2)));
        assert!(!is_ready_with_status("Deployment", build_status(1, 2)));
        assert!(!is_ready_with_status("Deployment", build_status(2, 3)));
    }

    #[test]
    fn daemon_set_is_ready_when_all_pods_are_updated() {
        let build_status = |updated_count| {
            json!({"observedGeneration": 2, "desiredNumberScheduled": 3,
                   "updatedNumberScheduled": updated_count, "numberAvailable": 3})
        };
        assert!(is_ready_with_status("DaemonSet", build_status(3)));
        assert!(!is_ready_with_status("DaemonSet", build_status(2)));
        assert!(!is_ready_with_status("DaemonSet", json!({})));
    }
}
