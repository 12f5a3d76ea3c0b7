//! Detects wrong role labels, which would remove a MachineConfig's declarations from a host.

use std::collections::BTreeSet;

use kube::ResourceExt;
use refit_api::MachineConfigPool;
use refit_config::{
    NodeConfig, NodeContext, ValidationError, extract_declarations, quote_input,
    resolve_node_config,
};
use refit_disruption::{Subject, list_changed_subjects};
use refit_protocol::annotations::ROLE_LABEL;
use refit_render::Snapshot;

use crate::kinds::is_within_distance;
use crate::lint::{build_object_ref, list_unselected_configs};

/// Returns an error for each MachineConfig that no pool selects, and whose role label is a near
/// miss of one that the pool `pool_name` selects.
pub fn find_misspelled_roles(snapshot: &Snapshot, pool_name: &str) -> Vec<ValidationError> {
    let pool = snapshot.pools.get(pool_name).into_iter().flatten();
    let roles: Vec<_> = pool.flat_map(list_selected_roles).collect();
    let errors = list_unselected_configs(snapshot).filter_map(|config| {
        let mut labels = config.labels().iter();
        labels.find_map(|(key, value)| {
            let role = roles.iter().find(|role| is_misspelled_label(key, value, role))?;
            Some(build_object_ref(config).build_error(
                format!("metadata.labels.{key}"),
                format!("is {}, which looks like a misspelled role label", quote_input(value)),
                format!(
                    "write `{ROLE_LABEL}: {role}`, or add the manifest of a pool that selects this"
                ),
            ))
        })
    });
    errors.collect()
}

/// Returns an error for each MachineConfig that no pool selects, and that declares one of
/// `removed_subjects`.
pub fn find_unselected_declarations(
    snapshot: &Snapshot,
    removed_subjects: &BTreeSet<Subject>,
) -> Vec<ValidationError> {
    let errors = list_unselected_configs(snapshot).filter_map(|config| {
        let declarations = resolve_node_config(extract_declarations(&config.spec), &NodeContext {});
        let subjects = list_changed_subjects(&NodeConfig::default(), &declarations);
        let subject = subjects.into_keys().find(|subject| removed_subjects.contains(subject))?;
        Some(build_object_ref(config).build_error(
            format!("metadata.labels.{ROLE_LABEL}"),
            format!("matches no pool, so {} would be removed", quote_input(&subject.to_string())),
            "correct the role, add the manifest of a pool that selects it, or delete this object",
        ))
    });
    errors.collect()
}

fn list_selected_roles(pool: &MachineConfigPool) -> impl Iterator<Item = &String> {
    let selectors = pool.spec.machine_config_selector.iter();
    let roles = selectors.flat_map(|selector| {
        let requirements = selector.match_expressions.iter().flatten();
        requirements
            .flat_map(|requirement| requirement.values.iter().flatten())
            .chain(selector.match_labels.iter().filter_map(|labels| labels.get(ROLE_LABEL)))
    });
    roles.filter(|role| pool.selects_labels(&[(ROLE_LABEL.into(), role.to_string())].into()))
}

fn is_misspelled_label(key: &str, value: &str, role: &str) -> bool {
    is_within_distance(key, ROLE_LABEL, 2)
        && (value.eq_ignore_ascii_case(role)
            || (is_within_distance(value, role, 1) && !is_sibling_role(value, role)))
}

/// Returns true for distinct roles that are conventionally one edit apart: `worker1` and `worker2`,
/// `zone-a` and `zone-b`, `cpu` and `gpu`.
fn is_sibling_role(a: &str, b: &str) -> bool {
    strip_index(a) == strip_index(b) || (a.len() <= 3 && a.get(1..) == b.get(1..))
}

fn strip_index(role: &str) -> &str {
    match role.rsplit_once('-') {
        Some((stem, index)) if index.len() == 1 => stem,
        _ => role.trim_end_matches(|c: char| c.is_ascii_digit() || c == '-'),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sibling_roles_are_not_misspellings() {
        for (value, role) in [("zone-a", "zone-b"), ("rack10", "rack11"), ("cpu", "gpu")] {
            assert!(!is_misspelled_label(ROLE_LABEL, value, role), "{value}");
        }
        for (value, role) in [("zoen-a", "zone-a"), ("gup", "gpu")] {
            assert!(is_misspelled_label(ROLE_LABEL, value, role), "{value}");
        }
    }
}
