//! An update completes although the agent and the controller are killed at each step.

use serde_json::{Value, json};
use xtask::lab::NodeHistory;
use xtask::manifest::{build_boot_script_unit, build_file_entry, build_machine_config};
use xtask::{Lab, Result};

use crate::support::*;

const SLOW_POD_COUNT: usize = 8;

/// Builds pods that, on SIGTERM, wait until `/var/tmp/let-go` exists and then create a marker file.
fn build_slow_pods(node: &str) -> Value {
    let build_pod = |number| {
        let mut spec = build_pod_spec(&format!(
            "touch /host/told-{number}; until [ -e /host/let-go ]; do sleep 1; done; touch /host/left-{number}"
        ));
        spec["nodeName"] = node.into();
        spec["hostNetwork"] = true.into();
        spec["terminationGracePeriodSeconds"] = 3600.into();
        spec["volumes"] = json!([{"name": "host", "hostPath": {"path": "/var/tmp"}}]);
        spec["containers"][0]["volumeMounts"] = json!([{"name": "host", "mountPath": "/host"}]);
        let metadata = json!({"name": format!("slow-{number}")});
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})
    };
    json!({"apiVersion": "v1", "kind": "List", "items": (0..SLOW_POD_COUNT).map(build_pod).collect::<Vec<_>>()})
}

fn scale_controller(lab: &Lab, replicas: usize) -> Result<()> {
    let scale = json!({"spec": {"replicas": replicas}});
    lab.patch_resource("deployment/refit-controller -n refit-system", &scale)?;
    let pods = "pods -n refit-system -l app.kubernetes.io/component=controller";
    lab.wait_for_value(pods, "scaled", |pods| {
        pods["items"].as_array().map(Vec::len) == Some(replicas)
    })?;
    Ok(())
}

#[test]
fn update_completes_despite_kills_at_every_step() -> Result<()> {
    let (lab, node, other_node) = start_two_node_lab()?;
    lab.run_kubectl(&["label", "node", other_node, "refit.dev/unmanaged=true"])?;
    lab.apply_manifests(build_slow_pods(node))?;
    lab.run_kubectl(&["wait", "pods", "--all", "--for=condition=Ready", "--timeout=5m"])?;
    let mut history = NodeHistory::start_recording(&lab, "nodes")?;
    let build_count_script = |marker_prefix: &str| {
        format!("test $(ls /var/tmp/{marker_prefix}-* | wc -l) = {SLOW_POD_COUNT}")
    };
    let kill_agent = || lab.wait_until("an agent to kill", || lab.kill_component("agent", node));

    // The trial lasts until this unit has started.
    let blocking_unit =
        build_boot_script_unit("gate.service", "until [ -e /run/open ]; do sleep 0.2; done");
    let manifest = build_machine_config(
        "50-change",
        json!({"storage": {"files": [build_file_entry("/etc/change.conf", "new")]}, "systemd": {"units": [blocking_unit]}}),
    );
    let target_config = lab.change_target_config(|| lab.apply_manifests(manifest))?;

    // Kill during the pods' termination grace period.
    wait_for_script(&lab, node, &build_count_script("told"))?;
    wait_for_reason(&lab, "PodTerminating")?;
    kill_agent()?;
    assert!(lab.kill_component("controller", &lab.find_leader_node()?)?);
    lab.run_kubectl(&["rollout", "status", "daemonset/refit-agent", "--namespace=refit-system"])?;
    assert_eq!(lab.get_annotation(node, "state")?, "Working");
    lab.run_script(node, "test ! -e /etc/change.conf; touch /var/tmp/let-go")?;

    // Kill during the trial, and then with zero controller replicas.
    wait_for_phase(&lab, node, &target_config, "Trial")?;
    lab.run_script(node, &build_count_script("left"))?;
    lab.wait_until("a controller to kill", || {
        lab.kill_component("controller", &lab.find_leader_node()?)
    })?;
    scale_controller(&lab, 0)?;
    kill_agent()?;
    lab.write_file(node, "/run/open", "")?;
    wait_for_phase(&lab, node, &target_config, "Committed")?;

    // Kill while the node waits to be uncordoned.
    lab.wait_until("the uncordon request", || {
        Ok(lab.get_annotation(node, "desiredDrain")?.starts_with("uncordon-"))
    })?;
    kill_agent()?;
    assert_eq!(lab.get_resource(&format!("node/{node}"))?["spec"]["unschedulable"], true);
    scale_controller(&lab, 2)?;

    lab.wait_for_pool(&target_config)?;
    assert_eq!(lab.get_resource(&format!("node/{node}"))?["spec"]["unschedulable"], Value::Null);
    assert_eq!(lab.get_annotation(node, "cordoned")?, "");
    assert_eq!(lab.run_script(node, "cat /etc/change.conf")?, "new");
    assert_eq!(lab.get_boot_count(node)?, 2);
    assert_eq!(history.list_nodes_in_state("Degraded")?, to_name_set(&[]));
    Ok(())
}

#[test]
fn agent_stages_nothing_after_shutdown_unmounts_its_journal() -> Result<()> {
    let lab = Lab::start_with_refit(1)?;
    // A host with a separate `/var` unmounts it while pods are still running.
    let script = "cd /var/lib; mv refit hidden; sleep 5
        pgrep -f 'refit agent' >/dev/null && touch /root/agent-was-running
        [ ! -e refit ] || touch /root/staged-again; rm -rf refit; mv hidden refit";
    lab.write_file("node1", "/root/unmount", script)?;
    let properties = "-p RemainAfterExit=yes -p TimeoutStopSec=30 -p 'ExecStop=sh /root/unmount' \
                      -p Before=refit-guard.service -p Before=kubelet.service";
    lab.run_script("node1", &format!("systemd-run --unit=unmount {properties} true"))?;

    let files = json!({"storage": {"files": [build_file_entry("/etc/change.conf", "new")]}});
    lab.roll_out_manifests(build_machine_config("50-change", files))?;
    lab.run_script("node1", "test -e /root/agent-was-running -a ! -e /root/staged-again")?;
    assert_eq!(lab.get_boot_count("node1")?, 2);
    Ok(())
}
