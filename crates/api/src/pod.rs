//! The Pod fields that refit reads. The complete type would add 0.6 MB to the binary.

use k8s_openapi::api::core::v1::Toleration;
use kube::api::{Log, ObjectMeta};
use kube::{Resource, ResourceExt};
use refit_protocol::annotations::{DO_NOT_INTERRUPT, is_flag_enabled};
use serde::Deserialize;

use crate::NAMESPACE;
use crate::decode::deserialize_partial_metadata;

/// A pod without its containers and volumes. Use it as `Api<Pod>`.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Resource)]
#[resource(inherit = "k8s_openapi::api::core::v1::Pod")]
#[serde(default)]
pub struct Pod {
    /// The pod's metadata, without `managedFields`.
    #[serde(deserialize_with = "deserialize_partial_metadata")]
    pub metadata: ObjectMeta,
    spec: PodSpec,
    status: PodStatus,
}

impl Log for Pod {}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodSpec {
    node_name: Option<String>,
    tolerations: Vec<Toleration>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodStatus {
    phase: String,
    conditions: Vec<PodCondition>,
    container_statuses: Vec<ContainerStatus>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ContainerStatus {
    #[serde(rename = "containerID")]
    id: String,
    restart_count: u32,
    state: ContainerState,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
struct ContainerState {
    waiting: Option<StateDetails>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
struct StateDetails {
    reason: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
struct PodCondition {
    #[serde(rename = "type")]
    kind: String,
    status: String,
    message: Option<String>,
}

/// Returns the field selector for the pods on `node`.
pub fn build_node_field_selector(node: &str) -> String {
    format!("spec.nodeName={node}")
}

impl Pod {
    /// Returns `namespace/name`.
    pub fn get_qualified_name(&self) -> String {
        format!("{}/{}", self.namespace().unwrap_or_default(), self.name_any())
    }

    /// Returns true if this is the mirror pod of a static pod.
    pub fn is_static(&self) -> bool {
        self.annotations().contains_key("kubernetes.io/config.mirror")
    }

    /// Returns the name of the node that the pod is bound to.
    pub fn get_node_name(&self) -> Option<&str> {
        self.spec.node_name.as_deref()
    }

    /// Returns the pod's phase, such as `Running`.
    pub fn get_phase(&self) -> &str {
        &self.status.phase
    }

    /// Returns the highest restart count of the pod's containers.
    pub fn get_restart_count(&self) -> u32 {
        let containers = self.status.container_statuses.iter();
        containers.map(|container| container.restart_count).max().unwrap_or(0)
    }

    /// Returns a waiting container's reason, or else a description of the first False condition.
    pub fn get_unready_reason(&self) -> Option<String> {
        let PodStatus { conditions, container_statuses, .. } = &self.status;
        let waiting_reason = (container_statuses.iter())
            .find_map(|container| container.state.waiting.as_ref()?.reason.clone());
        waiting_reason.or_else(|| {
            let condition = conditions.iter().find(|condition| condition.status == "False")?;
            Some(condition.message.clone().unwrap_or_else(|| format!("not {}", condition.kind)))
        })
    }

    /// Returns true if the pod's phase is `Pending`.
    pub fn is_pending(&self) -> bool {
        self.status.phase == "Pending"
    }

    /// Returns true if the pod's `Ready` condition is True.
    pub fn is_ready(&self) -> bool {
        self.is_condition_true("Ready")
    }

    /// Returns true if a scheduler bound the pod, and the pod does not tolerate a cordon. Reliable
    /// only for a newly bound pod, because the kubelet sets `PodScheduled` on all of its pods.
    pub fn is_subject_to_cordon(&self) -> bool {
        let tolerates_cordon = |toleration: &Toleration| {
            let Toleration { key, effect, operator, value, .. } = toleration;
            let [key, effect, operator, value] =
                [key, effect, operator, value].map(|field| field.as_deref().unwrap_or_default());
            matches!(key, "" | "node.kubernetes.io/unschedulable")
                && matches!(effect, "" | "NoSchedule")
                && (operator == "Exists" || value.is_empty())
        };
        self.is_condition_true("PodScheduled")
            && !self.spec.tolerations.iter().any(tolerates_cordon)
    }

    fn is_condition_true(&self, condition_type: &str) -> bool {
        self.status
            .conditions
            .iter()
            .any(|condition| condition.kind == condition_type && condition.status == "True")
    }

    /// Returns the concatenated container IDs, which change whenever a container restarts.
    pub fn get_container_ids(&self) -> String {
        self.status.container_statuses.iter().map(|container| container.id.as_str()).collect()
    }

    /// Converts the pod to the drain planner's pod type.
    pub fn to_planner_pod(&self) -> refit_rollout::PodDrainState {
        let mut owners = self.owner_references().iter();
        let is_daemon_set_pod =
            owners.any(|owner| owner.kind == "DaemonSet" && owner.controller == Some(true));
        let is_refit = self.metadata.namespace.as_deref() == Some(NAMESPACE)
            && self.labels().get("app.kubernetes.io/name").is_some_and(|name| name == "refit");
        // An evicted pod reaches a terminal phase before its volumes are unmounted. The kubelet
        // then deletes it with a grace period of 0, after which only finalizers can delay its
        // removal.
        let is_in_grace_period = self.metadata.deletion_grace_period_seconds > Some(0);
        refit_rollout::PodDrainState {
            is_node_bound: self.is_static() || is_daemon_set_pod || is_refit,
            is_finished: matches!(self.status.phase.as_str(), "Succeeded" | "Failed")
                && !is_in_grace_period,
            is_terminating: self.metadata.deletion_timestamp.is_some(),
            is_uninterruptible: is_flag_enabled(self.annotations().get(DO_NOT_INTERRUPT)),
        }
    }
}
