//! Power cuts in each journal phase of an update, and at random times.

use std::process::{Child, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use xtask::lab::{Guest, JournalPhase};
use xtask::manifest::{
    build_boot_script_unit, build_file_entry, build_inactive_unit, build_os_config,
};
use xtask::{Lab, Result};

use crate::support::{APPLY_COMMAND, TestVm};

const FILE_COUNT: usize = 200;
const RANDOM_CUT_COUNT: usize = 16;

/// Builds a config with `version_number` in files in two directories, in a unit and in a kernel
/// argument.
fn build_versioned_config(version_number: usize) -> Value {
    let text = format!("{version_number}\n");
    let files: Vec<_> = (0..FILE_COUNT)
        .map(|index| {
            build_file_entry(&format!("/{}/lab/{index}", ["etc", "var"][index % 2]), &text)
        })
        .collect();
    let unit =
        build_boot_script_unit("version.service", &format!("echo {version_number} >/run/version"));
    let units = [unit, build_inactive_unit(version_number)];
    let ignition = json!({"storage": {"files": files}, "systemd": {"units": units}});
    let arguments = json!({"kernelArguments": [format!("lab.version={version_number}")]});
    build_os_config("50-version", arguments, ignition)
}

/// Returns the version on `machine`. Panics if its files, unit and kernel arguments have different
/// versions.
fn read_consistent_version(machine: &TestVm) -> Result<usize> {
    let version_counts = machine.run_script(
        r"systemctl start version
        { find /etc/lab /var/lab -type f | xargs cat /run/version
          grep -m1 -h lab.version= /proc/cmdline /boot/grub/grub.cfg | grep -oP 'lab.version=\K\d+'
        } | sort | uniq -c",
    )?;
    let [count, version_number] = version_counts.split_whitespace().collect::<Vec<_>>()[..] else {
        panic!("expected one version on the machine, found several:\n{version_counts}");
    };
    assert_eq!(count.parse::<usize>()?, FILE_COUNT + 3);
    Ok(version_number.parse()?)
}

/// Appends a line to `/root/boots` at each boot, before the rollback watchdog can change the disk:
/// the number of distinct versions among the managed files, and the journal.
///
/// A power cut can lose the removal of a breakpoint that was hit, so it is removed again, unless
/// this is the boot into the trial and the breakpoint is still ahead.
fn install_boot_recorder(machine: &TestVm) -> Result<()> {
    let breakpoint = Lab::BREAKPOINT_PATH;
    let script = format!(
        r#"journal=/var/lib/refit/journal.json
        echo "$(cat /etc/lab/* /var/lab/* | sort -u | wc -l) $(cat $journal)" >>/root/boots
        grep -q '"phase":"Rebooting".*"last":' $journal && ! grep -q Rebooting {breakpoint} ||
            rm -f {breakpoint}
        sync"#
    );
    let unit = "[Unit]\nDefaultDependencies=no\nAfter=systemd-remount-fs.service\n\
        Before=refit-guard-boot.service refit-guard.service sysinit.target\n\
        [Service]\nType=oneshot\nRemainAfterExit=yes\nExecStart=sh /root/record-boot\n\
        [Install]\nWantedBy=sysinit.target\n";
    machine.lab.write_file(&machine.name, "/root/record-boot", script)?;
    machine.lab.write_file(&machine.name, "/etc/systemd/system/record-boot.service", unit)?;
    machine.run_script("systemctl enable record-boot; echo first boot >/root/boots").map(drop)
}

/// Returns the journal phase and the number of file versions that boot `boot_number` started with.
fn read_boot_record(machine: &TestVm, boot_number: usize) -> Result<(Option<JournalPhase>, usize)> {
    let mut line = String::new();
    machine.lab.wait_until("the boot record", || {
        line = machine.run_script(&format!("sed -n {boot_number}p /root/boots"))?;
        Ok(true)
    })?;
    let (version_count, journal) = line.split_once(' ').expect("every boot is recorded");
    Ok((JournalPhase::from_journal(&serde_json::from_str(journal)?)?, version_count.parse()?))
}

fn spawn_apply(machine: &TestVm, manifest: &Value) -> Result<Child> {
    machine.write_manifest(manifest)?;
    machine.run_script("touch /run/old-boot; sync")?;
    let mut apply = machine.lab.build_node_command(&machine.name, "sh")?;
    Ok(apply.args(["-c", APPLY_COMMAND]).stdout(Stdio::null()).spawn()?)
}

fn cycle_power(machine: &TestVm, mut apply: Child) -> Result<()> {
    machine.lab.cut_power(&machine.name)?;
    apply.kill()?;
    apply.wait()?;
    machine.lab.power_on(&machine.name)
}

#[test]
#[ignore = "needs a virtual machine"]
fn power_cut_in_each_phase_leaves_one_complete_version() -> Result<()> {
    let machine = TestVm::boot_guest(Guest::Grub)?;
    let (lab, name) = (&machine.lab, &machine.name);
    install_boot_recorder(&machine)?;
    let mut current_version = 1;
    assert_eq!(machine.apply_and_reboot(&build_versioned_config(current_version))?, None);

    for (phase, new_version) in JournalPhase::ALL.into_iter().zip(2..) {
        let mut manifest = build_versioned_config(new_version);
        if phase.is_rollback() {
            let units = &mut manifest["spec"]["config"]["systemd"]["units"];
            units[0] = build_boot_script_unit("version.service", "false");
        }
        lab.set_breakpoint(name, phase, "/var/lab")?;
        let apply = spawn_apply(&machine, &manifest)?;
        lab.wait_until(&format!("the breakpoint in {phase:?}"), || Ok(lab.poll_breakpoint(name)))?;
        let next_boot = machine.get_boot_count()? + 1;
        cycle_power(&machine, apply)?;

        let expected_version_count = if phase.replaces_files() { 2 } else { 1 };
        assert_eq!(read_boot_record(&machine, next_boot)?, (Some(phase), expected_version_count));
        machine.wait_until_idle()?;
        // The one-time boot entry is still unused in `Rebooting`, and has been renewed in `Trial`.
        if matches!(phase, JournalPhase::Rebooting | JournalPhase::Trial) {
            current_version = new_version;
        }
        assert_eq!(read_consistent_version(&machine)?, current_version, "after a cut in {phase:?}");
        println!("cut in {phase:?}: version {current_version}, boot {}", machine.get_boot_count()?);
    }
    Ok(())
}

#[test]
#[ignore = "needs a virtual machine"]
fn power_cuts_at_random_times_leave_one_complete_version() -> Result<()> {
    let machine = TestVm::boot_guest(Guest::Grub)?;
    let lab = &machine.lab;
    let (mut current_version, mut rng) = (1, fastrand::Rng::with_seed(2));

    // The reboot dominates an update's duration, so cuts cycle through its stages. Each occurs at a
    // random offset within the stage's duration in the first update.
    let stage_conditions = [
        "[ /var/lib/refit/journal.json -nt /root/manifest.json ]",
        "grep -qE 'phase.:.(Writ|Reboot)' /var/lib/refit/journal.json",
        "[ -e /boot/grub/refit.env ]",
        "[ ! -e /run/old-boot ]",
    ];
    let wait_for_stage = |condition: &str| {
        let wait_script = format!("until {condition}; do sleep 0.3; done");
        lab.wait_until(condition, || machine.run_script(&wait_script).map(|_| true))
    };
    let mut apply = spawn_apply(&machine, &build_versioned_config(1))?;
    let mut stage_start_times = Vec::new();
    for condition in stage_conditions {
        wait_for_stage(condition)?;
        stage_start_times.push(Instant::now());
    }
    machine.wait_until_idle()?;
    stage_start_times.push(Instant::now());
    apply.wait()?;
    let stage_durations: Vec<Duration> =
        stage_start_times.windows(2).map(|pair| pair[1] - pair[0]).collect();

    for cut_index in 0..RANDOM_CUT_COUNT {
        let (stage_index, version_number) = (cut_index % stage_conditions.len(), cut_index + 2);
        let apply = spawn_apply(&machine, &build_versioned_config(version_number))?;
        wait_for_stage(stage_conditions[stage_index])?;
        let delay = stage_durations[stage_index].mul_f64(rng.f64());
        thread::sleep(delay);
        cycle_power(&machine, apply)?;

        let last_update = machine.wait_until_idle()?["last"]["update"].take();
        let actual_version = read_consistent_version(&machine)?;
        println!(
            "cut {delay:.1?} into stage {stage_index}: version {actual_version}; {}",
            last_update["failure"]
        );
        assert!(
            [current_version, version_number].contains(&actual_version),
            "version is {actual_version}, expected {current_version} or {version_number}"
        );
        current_version = actual_version;
    }
    Ok(())
}
