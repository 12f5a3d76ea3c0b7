//! Input that declares nothing, misspells a type, or nests manifests in another object.

use std::fs;

use serde_json::{Value, json};
use tempfile::TempDir;
use xtask::manifest::{build_files_config, build_rollout_policy};

use crate::support::{CommandOutput, build_refit_command, run_command};

const MCO_API_VERSION: &str = "machineconfiguration.openshift.io/v1";
const ACM_API_VERSION: &str = "policy.open-cluster-management.io/v1";

/// A root directory to which `build_motd_config` has been applied.
struct Fixture(TempDir);

impl Fixture {
    fn new() -> Self {
        let fixture = Self(tempfile::tempdir().unwrap());
        let output = fixture.run_command("apply", &build_motd_config().to_string(), &[]);
        assert_eq!(output.status, Some(0), "{output:?}");
        fixture
    }

    fn run_command(&self, command: &str, input: &str, extra_args: &[&str]) -> CommandOutput {
        let args: &[&str] = match command {
            "apply" => &["--pool=worker", "--root", self.0.path().to_str().unwrap()],
            "render" => &["--pool=worker"],
            "plan" => &["--from=/dev/null"],
            _ => &[],
        };
        run_command(build_refit_command(&[command, "-f-"]).args(args).args(extra_args), input)
    }

    fn read_motd(&self) -> Option<String> {
        fs::read_to_string(self.0.path().join("etc/motd")).ok()
    }

    fn assert_rejected(&self, commands: &[&str], input: &str, expected_message: &str) {
        for command in commands {
            let output = self.run_command(command, input, &[]);
            assert_eq!(output.status, Some(1), "{command} {input}: {output:?}");
            let text = output.stdout + &output.stderr;
            assert!(text.contains(expected_message), "{command} {input}: {text}");
        }
        assert_eq!(self.read_motd().as_deref(), Some("hello"), "{input}");
    }
}

const ALL_COMMANDS: &[&str] = &["apply", "lint", "render", "plan"];

fn build_motd_config() -> Value {
    build_files_config("50-motd", &[("/etc/motd", "hello")])
}

fn append_valid_config(object: &Value) -> String {
    format!("{object}\n{}", build_files_config("60-issue", &[("/etc/issue", "hello")]))
}

fn build_object(api_version: &str, kind: &str, mut fields: Value) -> Value {
    fields["apiVersion"] = api_version.into();
    fields["kind"] = kind.into();
    fields["metadata"]["name"] = "example".into();
    fields
}

fn build_template(object: Value, parameters: Value) -> Value {
    let fields = json!({"objects": [object], "parameters": parameters});
    build_object("template.openshift.io/v1", "Template", fields)
}

fn build_acm_policy(spec: Value) -> Value {
    let configuration_policy =
        build_object(ACM_API_VERSION, "ConfigurationPolicy", json!({"spec": spec}));
    let spec = json!({"disabled": false, "policy-templates": [{"objectDefinition": configuration_policy}]});
    build_object(ACM_API_VERSION, "Policy", json!({"spec": spec}))
}

fn build_object_templates(compliance_type: &str, object: Value) -> Value {
    json!({"object-templates": [{"complianceType": compliance_type, "objectDefinition": object}]})
}

#[test]
fn misspelled_type_is_rejected_beside_valid_objects() {
    let fixture = Fixture::new();
    for (api_version, kind) in [
        ("machineconfig.openshift.io/v1", "MachineConfig"),
        ("machineconfiguration.k8s.io/v1", "MachineConfig"),
        ("config.openshift.io/v1", "MachineConfig"),
        ("mco.example.com/v1", "MachineConfig"),
        ("machineconfiguration.openshift.io/v2", "MachineConfig"),
        ("v1", "MachineConfig"),
        (MCO_API_VERSION, "MachinConfg"),
        (MCO_API_VERSION, "MC"),
        (MCO_API_VERSION, "KubeletConfiguration"),
        ("refit.example.com/v1", "RolloutPolicy"),
        ("refit.dev/v1", "Rollout"),
        ("openshift.io/v1", "ImageDigestMirrorSet"),
    ] {
        let mut object = build_motd_config();
        (object["apiVersion"], object["kind"]) = (api_version.into(), kind.into());
        fixture.assert_rejected(
            ALL_COMMANDS,
            &append_valid_config(&object),
            "does not name an existing resource type",
        );
    }
}

#[test]
fn input_without_supported_objects_is_rejected() {
    let fixture = Fixture::new();
    let config_map = build_object("v1", "ConfigMap", json!({})).to_string();
    for input in ["", "# comment", "{apiVersion: v1, kind: List, items: []}", &config_map] {
        fixture.assert_rejected(ALL_COMMANDS, input, "--allow-empty");
    }
    let directory = tempfile::tempdir().unwrap();
    for command in ALL_COMMANDS {
        let output = fixture.run_command(command, "", &["-f", directory.path().to_str().unwrap()]);
        assert_eq!(output.status, Some(1), "{command}: {output:?}");
    }
}

#[test]
fn pool_without_inputs_is_rejected() {
    let fixture = Fixture::new();
    let selector = json!({"matchLabels": {"machineconfiguration.openshift.io/role": "gpu"}});
    let spec = json!({"spec": {"machineConfigSelector": selector}});
    let config = build_motd_config().to_string();
    let mirrors = json!([{"source": "a.example.com", "mirrors": ["b.example.com"]}]);
    let mirror_set = json!({"spec": {"imageDigestMirrors": mirrors}});
    let mirror_set = build_object("config.openshift.io/v1", "ImageDigestMirrorSet", mirror_set);
    for input in [
        build_object(MCO_API_VERSION, "MachineConfigPool", spec).to_string(),
        build_rollout_policy(json!({})).to_string(),
        config.replace("worker", "master"),
        config.replace("worker", "wroker"),
        format!("{}\n{mirror_set}", config.replace("worker", "wroker")),
        fixture.run_command("render", &config, &[]).stdout,
    ] {
        fixture.assert_rejected(&["apply", "render"], &input, "--allow-empty");
    }
}

#[test]
fn misspelled_role_is_rejected_beside_valid_objects() {
    let fixture = Fixture::new();
    let config = build_motd_config().to_string();
    let roles = ["wroker", "Worker", "workers", "woker"].map(|role| config.replace("worker", role));
    for config in roles.into_iter().chain([config.replace("/role", "/roles")]) {
        let input = append_valid_config(&serde_json::from_str(&config).unwrap());
        fixture.assert_rejected(&["apply"], &input, "misspelled role label");
        assert_eq!(fixture.run_command("apply", &input, &["--allow-empty"]).status, Some(1));
    }
}

#[test]
fn unselected_role_never_removes_its_declarations() {
    let fixture = Fixture::new();
    for role in ["wrkr", "compute"] {
        let config = build_motd_config().to_string().replace("worker", role);
        let input = append_valid_config(&serde_json::from_str(&config).unwrap());
        fixture.assert_rejected(&["apply"], &input, "/etc/motd` would be removed");
    }
}

#[test]
fn empty_input_beside_valid_objects_removes_nothing() {
    let (fixture, directory) = (Fixture::new(), tempfile::tempdir().unwrap());
    let other_config = build_files_config("60-issue", &[("/etc/issue", "hello")]).to_string();
    for path in ["/dev/null", directory.path().to_str().unwrap()] {
        let output = fixture.run_command("apply", &other_config, &["-f", path]);
        assert!(output.stderr.contains(&format!("{path} is empty, and /etc/motd")), "{output:?}");
        assert_eq!((output.status, fixture.read_motd().as_deref()), (Some(1), Some("hello")));
    }
    let input = append_valid_config(&build_motd_config());
    assert_eq!(fixture.run_command("apply", &input, &["-f/dev/null"]).status, Some(0));
    let output = fixture.run_command("apply", &other_config, &["-f/dev/null", "--allow-empty"]);
    assert_eq!((output.status, fixture.read_motd()), (Some(0), None));
}

#[test]
fn other_role_is_accepted_with_warning_if_no_pool_selects_it() {
    let fixture = Fixture::new();
    for (role, expects_warning) in
        [("master", false), ("infra", true), ("worker-rt", true), ("worker2", true)]
    {
        let config = build_motd_config().to_string().replace("worker", role);
        let input = append_valid_config(&serde_json::from_str(&config).unwrap());
        for command in ALL_COMMANDS {
            let output = fixture.run_command(command, &input, &[]);
            assert_eq!(output.status, Some(0), "{command} {role}: {output:?}");
            let text = output.stdout + &output.stderr;
            assert_eq!(text.contains("no pool selects"), expects_warning, "{command}: {text}");
        }
    }
}

#[test]
fn allow_empty_removes_the_configuration() {
    let fixture = Fixture::new();
    for command in ALL_COMMANDS {
        let output = fixture.run_command(command, "", &["--allow-empty"]);
        assert_eq!(output.status, Some(0), "{command}: {output:?}");
    }
    assert_eq!(fixture.read_motd(), None);
}

#[test]
fn templates_and_acm_policies_render_like_their_objects() {
    let fixture = Fixture::new();
    let render_input = |input: &Value| fixture.run_command("render", &input.to_string(), &[]);
    let expected = render_input(&build_motd_config()).stdout;

    let mut config = build_files_config("50-motd", &[("/etc/motd", "${PREFIX}llo${OPTIONAL}")]);
    config["spec"]["config"]["storage"]["files"][0]["mode"] = "${{MODE}}".into();
    config["metadata"]["labels"].take();
    let parameters = json!([
        {"name": "PREFIX", "value": "he"},
        {"name": "MODE", "value": "420"},
        {"name": "ROLE", "value": "worker"},
        {"name": "OPTIONAL"},
        {"name": "UNUSED", "required": true},
    ]);
    let mut template = build_template(config, parameters);
    template["labels"] = json!({"machineconfiguration.openshift.io/role": "${ROLE}"});
    let acm_policy = build_acm_policy(build_object_templates("musthave", build_motd_config()));
    for wrapper in [template, build_template(acm_policy.clone(), json!([])), acm_policy] {
        let output = render_input(&wrapper);
        assert_eq!(output.stdout, expected, "{wrapper}: {output:?}");
    }

    let script = build_files_config("50-motd", &[("/etc/motd", "${HOME} ${A")]);
    let template = build_template(script.clone(), json!([{"name": "A", "value": "a"}]));
    assert_eq!(render_input(&template).stdout, render_input(&script).stdout);
}

#[test]
fn error_in_nested_object_has_its_line_number() {
    let input = format!(
        "apiVersion: template.openshift.io/v1\nkind: Template\nobjects:\n\
         - apiVersion: {MCO_API_VERSION}\n  kind: MachineConfig\n  metadata: {{name: a}}\n  \
         spec:\n    kernelType: fast\n"
    );
    Fixture::new().assert_rejected(&["lint"], &input, "<stdin>:8:5");
}

#[test]
fn unreadable_wrapper_is_rejected_beside_valid_objects() {
    let fixture = Fixture::new();
    let config = build_motd_config();
    let yaml = format!("apiVersion: {MCO_API_VERSION}\nkind: MachineConfig\nmetadata: {{name: a}}");
    let build_motd = |text| build_files_config("50-motd", &[("/etc/motd", text)]);
    let mut disabled_policy = build_acm_policy(build_object_templates("musthave", config.clone()));
    disabled_policy["spec"]["disabled"] = true.into();
    let resources = json!({"spec": {"resources": [config]}});
    let large_value = json!([{"name": "A", "value": "a".repeat(1 << 20)}]);
    for (wrapper, expected_message) in [
        (build_object("hive.openshift.io/v1", "SyncSet", resources), "contains a MachineConfig"),
        (build_object("v1", "ConfigMap", json!({"data": {"a": yaml}})), "contains a MachineConfig"),
        (build_acm_policy(json!({"object-templates-raw": yaml})), "contains a MachineConfig"),
        (build_acm_policy(build_object_templates("musthav", config.clone())), "complianceType"),
        (build_acm_policy(build_object_templates("musthave", build_motd("{{ .A }}"))), "`{{`"),
        (disabled_policy, "is disabled"),
        (build_template(build_motd("${A}"), json!([{"name": "A", "required": true}])), "`A`"),
        (
            build_template(build_motd("${A}"), json!([{"name": "A", "generate": "expression"}])),
            "`A`",
        ),
        (build_template(build_motd(&"${A}".repeat(100)), large_value), "64 MiB"),
    ] {
        fixture.assert_rejected(ALL_COMMANDS, &append_valid_config(&wrapper), expected_message);
    }
}

#[test]
fn unrelated_objects_and_references_are_skipped() {
    let fixture = Fixture::new();
    let expected =
        fixture.run_command("render", &append_valid_config(&build_rollout_policy(json!({}))), &[]);
    let reference = json!({"apiVersion": MCO_API_VERSION, "kind": "MachineConfig", "name": "a"});
    let status_check = build_object(MCO_API_VERSION, "MachineConfigPool", json!({"status": {}}));
    let secret = build_object("v1", "Secret", json!({"stringData": {"a": "${A}"}}));
    for object in [
        build_object("apps/v1", "Deployment", json!({"spec": {"target": reference}})),
        build_object("provisioning.example.com/v1", "MachineConfig", json!({})),
        build_object("kubelet.config.k8s.io/v1beta1", "KubeletConfiguration", json!({})),
        build_object("config.openshift.io/v1", "ImageContentPolicy", json!({})),
        build_object(MCO_API_VERSION, "MachineConfigNode", json!({})),
        build_object(MCO_API_VERSION, "ControllerConfig", json!({})),
        build_template(secret, json!([{"name": "A", "required": true}])),
        build_acm_policy(build_object_templates("mustnothave", build_motd_config())),
        build_acm_policy(build_object_templates("musthave", status_check)),
    ] {
        let output = fixture.run_command("render", &append_valid_config(&object), &[]);
        assert_eq!((output.status, &output.stdout), (Some(0), &expected.stdout), "{output:?}");
    }
}
