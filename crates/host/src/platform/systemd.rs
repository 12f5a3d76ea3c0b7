//! Finds and reads systemd units from their files, so that it works where systemd is not running.

mod command;
mod environment;
mod name;
mod state;
mod syntax;

use std::collections::BTreeMap;

pub(crate) use command::{parse_arguments, quote_argument, render_command_dropin, resolve_command};
pub(crate) use environment::render_environment_file;
pub(crate) use name::UnitName;
use refit_config::unit_file::{Assignment, parse_assignments};
pub(crate) use state::{UnitState, is_shutting_down, query_system_state};

use crate::platform::error::Result;
use crate::platform::paths;
use crate::platform::system::Files;

/// The directory for an admin's units and enablement symlinks.
pub(crate) const ADMIN_UNIT_DIRECTORY: &str = "/etc/systemd/system";

/// The drop-in that pins a kubelet's name. Its own name sorts after any other.
pub(crate) const PIN_DROPIN: &str = "~refit-identity.conf";

/// systemd's unit search path, highest priority first.
const SEARCH_PATH: [&str; 13] = [
    "/etc/systemd/system.control",
    "/run/systemd/system.control",
    "/run/systemd/transient",
    "/run/systemd/generator.early",
    ADMIN_UNIT_DIRECTORY,
    "/etc/systemd/system.attached",
    "/run/systemd/system",
    "/run/systemd/system.attached",
    "/run/systemd/generator",
    "/usr/local/lib/systemd/system",
    "/usr/lib/systemd/system",
    "/lib/systemd/system",
    "/run/systemd/generator.late",
];

/// Returns true if a change to `path` requires `daemon-reload`.
pub(crate) fn is_unit_path(path: &str) -> bool {
    SEARCH_PATH.iter().any(|directory| paths::is_within(path, directory))
}

/// The result of looking up a unit name.
pub(crate) enum UnitLookup {
    Missing,
    Masked,
    Found(UnitFile),
}

/// A unit with its drop-ins, apart from the identity pin, which is derived from the rest.
pub(crate) struct UnitFile {
    /// The canonical name, which differs from the requested name for an alias.
    pub name: UnitName,
    pub path: String,
    directives: Vec<Assignment>,
}

impl UnitFile {
    pub fn load_unit(files: &dyn Files, name: &str) -> Result<UnitLookup> {
        let requested_name = UnitName::parse_name(name);
        let candidates = [requested_name.to_string(), requested_name.with_instance("").to_string()];
        for path in candidates
            .iter()
            .flat_map(|name| SEARCH_PATH.map(|directory| paths::join_path(directory, name)))
        {
            let resolved_path = files.resolve_path(&path)?;
            if resolved_path == "/dev/null" {
                return Ok(UnitLookup::Masked);
            }
            let Some(text) = files.read_text(&resolved_path)? else { continue };
            if text.is_empty() {
                return Ok(UnitLookup::Masked);
            }
            let is_alias = is_unit_path(&resolved_path)
                && paths::get_file_name(&resolved_path) != paths::get_file_name(&path);
            let (name, path) = if is_alias {
                let instance = requested_name.instance.as_deref().unwrap_or_default();
                (
                    UnitName::parse_name(paths::get_file_name(&resolved_path))
                        .with_instance(instance),
                    resolved_path,
                )
            } else {
                (
                    requested_name,
                    files.resolve_path(paths::get_parent(&path))?
                        + "/"
                        + paths::get_file_name(&path),
                )
            };
            let mut directives = parse_assignments(&text);
            let unit_directories = [format!("{name}.d"), format!("{}.d", name.with_instance(""))];
            for dropin in list_dropins(files, &name)? {
                let mut dropin_directives =
                    parse_assignments(&files.read_text(&dropin)?.unwrap_or_default());
                // `systemctl enable` does not read the drop-ins that several units share.
                let is_unit_specific = unit_directories.iter().any(|unit_directories| {
                    unit_directories == paths::get_file_name(paths::get_parent(&dropin))
                });
                dropin_directives
                    .retain(|directive| is_unit_specific || directive.section != "Install");
                directives.extend(dropin_directives);
            }
            return Ok(UnitLookup::Found(Self { name, path, directives }));
        }
        Ok(UnitLookup::Missing)
    }

    /// Returns the values of `key` in `section` after the last empty assignment.
    pub fn get_values(&self, section: &str, key: &str) -> Vec<&str> {
        let matching_directives = self
            .directives
            .iter()
            .filter(|candidate| candidate.section == section && candidate.key == key);
        let values: Vec<&str> =
            matching_directives.map(|directive| directive.value.as_str()).collect();
        values.rsplit(|value| value.is_empty()).next().unwrap_or_default().to_vec()
    }
}

/// Lists the drop-ins of `name` in application order. For equal file names, the highest priority
/// wins.
fn list_dropins(files: &dyn Files, name: &UnitName) -> Result<Vec<String>> {
    let mut owners = vec![name.to_string(), name.with_instance("").to_string()];
    let dashes = name.prefix.rmatch_indices('-');
    owners.extend(dashes.map(|(index, _)| format!("{}.{}", &name.prefix[..=index], name.kind)));
    owners.dedup();
    let unit_drop_in_directories = SEARCH_PATH.iter().flat_map(|search_directory| {
        owners.iter().map(move |owner| format!("{search_directory}/{owner}.d"))
    });
    let type_drop_in_directories =
        SEARCH_PATH.iter().map(|directory| format!("{directory}/{}.d", name.kind));
    let mut dropin_paths = BTreeMap::new();
    for directory in unit_drop_in_directories.chain(type_drop_in_directories) {
        for file in files.list_directory(&directory)? {
            if file.ends_with(".conf") && !file.starts_with('.') && file != PIN_DROPIN {
                dropin_paths
                    .entry(file.clone())
                    .or_insert_with(|| paths::join_path(&directory, &file));
            }
        }
    }
    Ok(dropin_paths.into_values().collect())
}

/// Returns the unexpanded `ExecStart=` of `service`.
pub(crate) fn read_exec_start(files: &dyn Files, service: &str) -> Result<Option<String>> {
    let UnitLookup::Found(unit) = UnitFile::load_unit(files, service)? else { return Ok(None) };
    Ok(unit.get_values("Service", "ExecStart").last().map(|line| (*line).to_owned()))
}

/// Returns true if any directive of `service` contains `text`.
pub(crate) fn unit_contains_text(files: &dyn Files, service: &str, text: &str) -> Result<bool> {
    let UnitLookup::Found(unit) = UnitFile::load_unit(files, service)? else { return Ok(false) };
    Ok(unit.directives.iter().any(|directive| directive.value.contains(text)))
}
