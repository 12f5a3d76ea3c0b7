//! Selects the queued nodes that start, within the budget, topology and quorum limits.

use std::collections::BTreeSet;

use refit_protocol::{Node, NodeUpdateState, ZONE_LABEL};

use crate::cluster::ClusterState;
use crate::pool::Pool;
use crate::waiting::{RolloutWait, WaitList, WaitReason};

/// Returns the nodes in `queue` that start now, at most `start_limit`.
pub(super) fn admit_nodes<'a>(
    mut queue: Vec<&'a Node>,
    start_limit: usize,
    pool: &Pool,
    nodes: &[&Node],
    cluster: &ClusterState,
    waits: &mut WaitList,
) -> Vec<&'a Node> {
    if queue.is_empty() || start_limit == 0 {
        return Vec::new();
    }
    // A `Working` node with no update request still runs its pods, so its drain needs budget. It
    // may be in mid-rollback, so no other node starts before it.
    let is_resuming = |node: &Node| {
        node.get_update_state() == NodeUpdateState::Updating && node.is_healthy && !node.is_cordoned
    };
    let resuming_names: BTreeSet<&str> =
        queue.iter().filter(|node| is_resuming(node)).map(|node| node.name.as_str()).collect();
    let is_unavailable =
        |node: &Node| node.is_unavailable() && !resuming_names.contains(&*node.name);
    if !resuming_names.is_empty() {
        queue.retain(|node| node.is_unavailable());
    }
    let unavailable_nodes: Vec<&Node> = nodes
        .iter()
        .copied()
        .filter(|node| !node.is_unconfigured && is_unavailable(node))
        .collect();
    let has_control_plane = nodes.iter().any(|node| node.is_control_plane);
    let budget =
        if has_control_plane { 1 } else { pool.max_unavailable.to_count(nodes.len()).max(1) };

    queue.retain(|node| {
        let wait = cluster.find_quorum_wait(node, pool.policy.allow_quorum_loss);
        let may_start = wait.is_none();
        waits.extend(wait);
        may_start
    });

    // A failed node that is already unavailable needs no additional budget.
    let mut admitted_nodes: Vec<&Node> =
        queue.extract_if(.., |node| is_unavailable(node)).collect();
    admitted_nodes.truncate(if has_control_plane { 1 } else { start_limit });
    let start_limit = start_limit - admitted_nodes.len();
    let remaining_budget = budget.saturating_sub(unavailable_nodes.len());
    if queue.len().min(start_limit) > remaining_budget {
        waits.add_wait(WaitReason::MaxUnavailable, |reason| {
            RolloutWait::new(
                reason,
                format!("maxUnavailable allows {budget} of the nodes to be unavailable"),
            )
        });
    }
    let slot_count = remaining_budget.min(start_limit);
    if slot_count == 0 {
        return admitted_nodes;
    }
    defer_controller_node(&mut queue, nodes, cluster, waits);
    if let Some(key) = &pool.policy.topology_key {
        retain_single_domain(&mut queue, key, &unavailable_nodes, waits);
    }
    if queue.len() > slot_count {
        queue.select_nth_unstable_by_key(slot_count, |node| get_sort_key(node));
        queue.truncate(slot_count);
    }
    queue.sort_unstable_by_key(|node| get_sort_key(node));
    admitted_nodes.append(&mut queue);
    admitted_nodes
}

/// Returns the sort key: failed and retried nodes first, then rank, zone (unlabelled last) and age.
fn get_sort_key(node: &Node) -> impl Ord + use<'_> {
    let zone = node.get_label(ZONE_LABEL);
    let is_retry = node.get_update_state() == NodeUpdateState::Failed || node.is_retry_requested();
    (!is_retry, node.rank, zone.is_none(), zone, node.created_at, &node.name)
}

/// Removes the controller's node from `queue` while other nodes need the controller to drain them.
fn defer_controller_node(
    queue: &mut Vec<&Node>,
    nodes: &[&Node],
    cluster: &ClusterState,
    waits: &mut WaitList,
) {
    let controller_index =
        queue.iter().position(|node| Some(&node.name) == cluster.controller_node.as_ref());
    let Some(controller_index) = controller_index else { return };
    let has_pending_drain = || nodes.iter().any(|node| node.is_healthy && node.may_be_drained());
    if queue.len() > 1 || has_pending_drain() {
        let name = &queue.swap_remove(controller_index).name;
        if queue.is_empty() {
            let message = format!("{name} runs refit's controller, so it is updated last");
            waits.extend([RolloutWait::from_node(name, WaitReason::ControllerNode, message)]);
        }
    }
}

/// Retains the nodes of the only domain of `key` with unavailable nodes, or else of the first
/// node's domain.
fn retain_single_domain(
    queue: &mut Vec<&Node>,
    key: &str,
    unavailable_nodes: &[&Node],
    waits: &mut WaitList,
) {
    let mut domains: BTreeSet<_> =
        unavailable_nodes.iter().map(|node| node.get_label(key)).collect();
    if domains.is_empty() {
        domains.extend(
            queue
                .iter()
                .copied()
                .min_by_key(|candidate_node| get_sort_key(candidate_node))
                .map(|node| node.get_label(key)),
        );
    }
    let original_count = queue.len();
    queue.retain(|node| domains.len() == 1 && domains.contains(&node.get_label(key)));
    if queue.len() < original_count {
        let names: Vec<_> =
            domains.iter().take(5).map(|domain| domain.unwrap_or("(unlabelled)")).collect();
        let message = format!(
            "one {key} is updated at a time, and {} has unavailable nodes",
            names.join(", ")
        );
        waits.extend([RolloutWait::new(WaitReason::Topology, message)]);
    }
}
