//! Queries a running systemd for unit and system state.

use std::collections::HashMap;

use crate::platform::error::Result;
use crate::platform::machine::Command;
use crate::platform::system::System;

/// A unit's properties, as `systemctl show` gives them. It succeeds even for an unknown unit.
pub(crate) struct UnitState(HashMap<String, String>);

impl UnitState {
    pub fn query_unit(system: &System, unit: &str) -> Result<Self> {
        let properties = "--property=LoadState,ActiveState,SubState,Result,Job,NRestarts,\
                          ActiveEnterTimestampMonotonic,KillMode";
        let text = system.run_systemctl(&["show", properties, "--", unit])?;
        let pairs = text.lines().filter_map(|line| line.split_once('='));
        Ok(Self(pairs.map(|(key, value)| (key.to_owned(), value.to_owned())).collect()))
    }

    pub fn get_property(&self, property: &str) -> &str {
        self.0.get(property).map_or("", String::as_str)
    }

    pub fn get_numeric_property(&self, property: &str) -> u64 {
        self.get_property(property).parse().unwrap_or(0)
    }

    /// Returns true if the unit has started and is not stopping.
    pub fn is_active(&self) -> bool {
        matches!(self.get_property("ActiveState"), "active" | "reloading" | "refreshing")
    }

    /// Returns true if the unit has exited and an automatic restart is pending.
    pub fn is_restarting(&self) -> bool {
        matches!(self.get_property("SubState"), "auto-restart" | "auto-restart-queued")
    }
}

/// Returns the output of `systemctl is-system-running`.
pub(crate) fn query_system_state(system: &System) -> Result<String> {
    let output = system.run_unchecked(&Command::new("systemctl", ["is-system-running"]))?;
    Ok(output.unwrap_or_default().stdout.trim().to_owned())
}

/// Returns true if systemd is running, and is stopping the machine.
pub(crate) fn is_shutting_down(system: &System) -> bool {
    query_system_state(system).is_ok_and(|state| state == "stopping")
}
