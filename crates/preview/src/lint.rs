//! Runs all lint checks on a set of manifests.

use std::collections::HashMap;
use std::panic::resume_unwind;
use std::thread;

use kube::{Resource, ResourceExt};
use refit_api::settings::CLUSTER;
use refit_api::{MachineConfig, MachineConfigPool, Selector};
use refit_config::review::{PathWrite, review_machine_config};
use refit_config::{MergeInput, ObjectRef, ValidationError, quote_input, sort_merge_inputs};
use refit_protocol::annotations::ROLE_LABEL;
use refit_render::{
    ClusterSettings, KindDescriptor, Snapshot, is_input, render_pool_with_settings,
};
use serde_json::Value;

use crate::{Finding, LintCheck, PreviewInputs, SourceMap, build_snapshot};

/// etcd's default request size limit.
const MAX_OBJECT_BYTES: usize = 1_572_864;
/// The API server's size limit for annotations. Client-side apply copies the object into one.
const MAX_ANNOTATION_BYTES: usize = 256 << 10;

const POOL_SELECTOR_FIELD: &str = "spec.machineConfigPoolSelector";

/// Returns an error for each input that kubectl or the controller would reject, and a warning for
/// each probable mistake.
pub fn lint_inputs(PreviewInputs { objects, source_map, findings }: PreviewInputs) -> Vec<Finding> {
    let mut linter = Linter { source_map, findings };
    for (id, object) in &objects {
        linter.check_names(id, &object["metadata"]);
        linter.check_size(id, object);
    }
    let snapshot = build_snapshot(objects);
    let settings = ClusterSettings::from_snapshot(&snapshot);
    // Both passes decode every MachineConfig, which is most of the run time.
    let (writes, render_errors) = thread::scope(|scope| {
        let renderer = scope.spawn(|| list_render_errors(&snapshot, &settings));
        (linter.check_machine_configs(&snapshot), renderer.join())
    });
    linter.add_errors(render_errors.unwrap_or_else(|panic| resume_unwind(panic)));
    find_unselected_configs(&snapshot)
        .for_each(|error| linter.add_finding(LintCheck::NoPool, error));
    linter.check_settings(&snapshot, &settings);
    linter.check_policies(&snapshot);
    for pool in snapshot.pools.values() {
        match pool {
            Ok(pool) => {
                linter.check_budget(pool);
                linter.check_overrides(pool, &snapshot, &writes);
            }
            Err(undecodable) => linter.add_errors([undecodable.error.clone()]),
        }
    }
    Finding::sort_and_dedup(&mut linter.findings);
    linter.findings
}

/// Returns a finding for each object from a file that applies to no pool in `snapshot`, and so has
/// no effect.
pub fn find_unselected_objects(snapshot: &Snapshot, source_map: &SourceMap) -> Vec<Finding> {
    let settings = ClusterSettings::from_snapshot(snapshot);
    let selector_errors =
        settings.list_errors().filter(|error| error.field == POOL_SELECTOR_FIELD).cloned();
    let findings = find_unselected_configs(snapshot)
        .chain(selector_errors)
        .map(|error| source_map.build_finding(LintCheck::NoPool, error));
    findings.filter(|finding| finding.location.is_some()).collect()
}

fn list_render_errors(snapshot: &Snapshot, settings: &ClusterSettings) -> Vec<ValidationError> {
    let list_errors = |pool| match render_pool_with_settings(snapshot, settings, pool) {
        Ok(rendered) => rendered.to_storable_object().err().into_iter().collect(),
        Err(errors) => errors,
    };
    snapshot.pools.values().flatten().flat_map(list_errors).collect()
}

struct Linter {
    source_map: SourceMap,
    findings: Vec<Finding>,
}

impl Linter {
    fn add_finding(&mut self, check: LintCheck, error: ValidationError) {
        self.findings.push(self.source_map.build_finding(check, error));
    }

    fn add_errors(&mut self, errors: impl IntoIterator<Item = ValidationError>) {
        errors.into_iter().for_each(|error| self.add_finding(LintCheck::Invalid, error));
    }

    fn check_names(&mut self, id: &ObjectRef, metadata: &Value) {
        let mut reject_name = |field: String, text: &str, rule: &str| {
            let is_template = text.contains("{{") || text.contains('$');
            let fix = if is_template { "render the template first" } else { rule };
            let message = format!("{} is not a name that Kubernetes accepts", quote_input(text));
            self.add_errors([id.build_error(field, message, fix)]);
        };
        if !is_subdomain(&id.name) {
            let rule = "use up to 253 lower-case letters, digits, `-` and `.`";
            reject_name("metadata.name".into(), &id.name, rule);
        }
        for (key, value) in metadata["labels"].as_object().into_iter().flatten() {
            let (prefix, name) = key.split_once('/').unwrap_or(("a", key));
            let rule = "use up to 63 letters, digits, `-`, `_` and `.`";
            if !is_subdomain(prefix) || !is_label(name) {
                reject_name(format!("metadata.labels.{key}"), key, rule);
            } else if let Some(value) =
                value.as_str().filter(|value| !value.is_empty() && !is_label(value))
            {
                reject_name(format!("metadata.labels.{key}"), value, rule);
            }
        }
    }

    fn check_size(&mut self, id: &ObjectRef, object: &Value) {
        let size = serde_json::to_vec(object).map_or(0, |json| json.len());
        if size > MAX_OBJECT_BYTES {
            let message =
                format!("has {size} bytes, and the API server's limit is {MAX_OBJECT_BYTES}");
            let fix = "compress its files with gzip, or ship them in a package or an image";
            self.add_errors([id.build_error("spec", message, fix)]);
        } else if size > MAX_ANNOTATION_BYTES {
            let message = "is over 256 KiB, which plain `kubectl apply` rejects";
            let fix = "use `kubectl apply --server-side`";
            self.add_finding(LintCheck::NeedsServerSide, id.build_error("spec", message, fix));
        }
    }

    /// Validates each MachineConfig individually, even if no pool selects it. Returns the paths
    /// that each one writes, by name.
    fn check_machine_configs<'a>(
        &mut self,
        snapshot: &'a Snapshot,
    ) -> HashMap<&'a str, Vec<PathWrite>> {
        let mut writes = HashMap::new();
        for (name, config) in &snapshot.machine_configs {
            match config {
                Ok(config) if is_input(config) => {
                    let review = review_machine_config(name, &config.spec);
                    self.add_errors(review.errors);
                    let warnings = review.warnings.into_iter();
                    self.findings
                        .extend(warnings.map(|warning| self.source_map.locate_warning(warning)));
                    writes.insert(name.as_str(), review.writes);
                }
                Ok(_) => {}
                Err(undecodable) => self.add_errors([undecodable.error.clone()]),
            }
        }
        writes
    }

    fn check_settings(&mut self, snapshot: &Snapshot, settings: &ClusterSettings) {
        for error in settings.list_errors() {
            let ObjectRef { kind, name } = &error.object;
            let selector = KindDescriptor::find_by_name(kind)
                .and_then(|kind| (kind.find_pool_selector)(snapshot, name));
            // The selected pool may exist in the cluster even if it is not in these files.
            let may_select_pool =
                error.field == POOL_SELECTOR_FIELD && !selector.is_none_or(Selector::is_empty);
            self.add_finding(
                if may_select_pool { LintCheck::NoPool } else { LintCheck::Invalid },
                error.clone(),
            );
        }
    }

    fn check_policies(&mut self, snapshot: &Snapshot) {
        self.add_errors(snapshot.validate_policies());
        for name in snapshot.configurations.keys().filter(|name| *name != CLUSTER) {
            let id = ObjectRef::new("MachineConfiguration", name);
            self.add_errors([id.build_error(
                "metadata.name",
                "is ignored, because only the object named `cluster` is read",
                "name it `cluster`",
            )]);
        }
        for name in snapshot.policies.keys() {
            if !snapshot.pools.contains_key(name) {
                let fix = "name it after its pool, or add the pool's manifest to the files";
                let id = ObjectRef::new("RolloutPolicy", name);
                self.add_finding(
                    LintCheck::NoPool,
                    id.build_error("metadata.name", "does not match any pool's name", fix),
                );
            }
        }
    }

    fn check_budget(&mut self, pool: &MachineConfigPool) {
        if let Some(Err(error_text)) =
            pool.spec.max_unavailable.as_ref().map(|amount| amount.parse_count_or_percent())
        {
            let (message, fix) = error_text.split_once("; ").unwrap_or((&error_text, "correct it"));
            self.add_errors([build_object_ref(pool).build_error(
                "spec.maxUnavailable",
                message,
                fix,
            )]);
        }
    }

    fn check_overrides(
        &mut self,
        pool: &MachineConfigPool,
        snapshot: &Snapshot,
        writes: &HashMap<&str, Vec<PathWrite>>,
    ) {
        let selected_inputs = snapshot.machine_configs.iter().filter_map(|(name, config)| {
            let config =
                config.as_ref().ok().filter(|config| pool.selects_labels(config.labels()))?;
            Some(MergeInput { name, is_worker_role: config.has_worker_role(), spec: &config.spec })
        });
        let mut writers = HashMap::new();
        for MergeInput { name, .. } in sort_merge_inputs(&selected_inputs.collect::<Vec<_>>()) {
            for PathWrite { path, field } in writes.get(name).into_iter().flatten() {
                if let Some(previous_writer) =
                    writers.insert(path, name).filter(|writer| *writer != name)
                {
                    let message = format!(
                        "replaces the {} of MachineConfig/{previous_writer}",
                        quote_input(path)
                    );
                    let fix = "declare it once, unless the override is intended";
                    let id = ObjectRef::new("MachineConfig", name);
                    self.add_finding(LintCheck::Overridden, id.build_error(field, message, fix));
                }
            }
        }
    }
}

pub(crate) fn build_object_ref<K: Resource<DynamicType = ()>>(object: &K) -> ObjectRef {
    ObjectRef::new(K::kind(&()), object.name_any())
}

fn find_unselected_configs(snapshot: &Snapshot) -> impl Iterator<Item = ValidationError> {
    list_unselected_configs(snapshot).map(build_role_error)
}

pub(crate) fn list_unselected_configs(snapshot: &Snapshot) -> impl Iterator<Item = &MachineConfig> {
    let is_selected = |config: &MachineConfig| {
        snapshot.list_valid_pools().any(|pool| pool.selects_labels(config.labels()))
    };
    let configs = snapshot.machine_configs.values().flatten();
    configs.filter(move |config| is_input(config) && !is_selected(config))
}

fn build_role_error(config: &MachineConfig) -> ValidationError {
    let (message, fix) = match config.labels().get(ROLE_LABEL) {
        Some(role) => (
            format!("names the role {}, which no pool selects", quote_input(role)),
            "write `worker` or `master`, or add the pool's manifest to the files",
        ),
        None => ("is missing, so no pool selects this".into(), "add it, as `worker` or `master`"),
    };
    build_object_ref(config).build_error(format!("metadata.labels.{ROLE_LABEL}"), message, fix)
}

fn is_subdomain(text: &str) -> bool {
    let is_dns_label =
        |part| is_identifier(part, |c| c.is_ascii_lowercase() || c.is_ascii_digit(), "-");
    text.len() <= 253 && text.split('.').all(is_dns_label)
}

fn is_label(text: &str) -> bool {
    text.len() <= 63 && is_identifier(text, |c| c.is_ascii_alphanumeric(), "-_.")
}

fn is_identifier(text: &str, is_boundary_char: fn(char) -> bool, punctuation: &str) -> bool {
    text.starts_with(is_boundary_char)
        && text.ends_with(is_boundary_char)
        && text.chars().all(|c| is_boundary_char(c) || punctuation.contains(c))
}
