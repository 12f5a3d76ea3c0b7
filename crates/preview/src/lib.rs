//! Lints manifests, and predicts the effect of applying them.
//!
//! Uses the controller's rendering code and the agent's disruption rules. This crate does no file
//! or network I/O.

mod apply;
mod finding;
mod inputs;
mod kinds;
mod lint;
pub mod plan;
mod roles;
mod wrappers;

pub use apply::apply_manifest;
pub use finding::{Finding, LintCheck, Severity, SourceMap};
pub use inputs::{PreviewInputs, RawObjects, build_snapshot};
pub use kinds::list_input_resources;
pub use lint::{find_unselected_objects, lint_inputs};
pub use roles::{find_misspelled_roles, find_unselected_declarations};
