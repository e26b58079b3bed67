//! QEMU's `microvm` machine.

use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use crate::monitor::{Machine, Monitor};

#[rustfmt::skip]
const FLAGS: &[&str] = &[
    "-machine", "microvm,acpi=on,rtc=on", "-nodefaults", "-no-user-config", "-no-reboot",
    "-display", "none", "-nic", "none", "-serial", "stdio", "-device", "virtio-serial-device,max_ports=3",
    "-sandbox", "on,obsolete=deny,elevateprivileges=deny,spawn=deny",
];

#[derive(Clone, Serialize, Deserialize)]
pub struct Qemu {
    pub program: PathBuf,
    pub has_kvm: bool,
}

impl Monitor for Qemu {
    fn drivers(&self) -> &'static [&'static str] {
        &["virtio_mmio", "virtio_console"]
    }

    fn command(&self, machine: &Machine<'_>) -> Command {
        let mut command = Command::new(&self.program);
        let mut line = String::from("console=ttyS0 reboot=t edd=off no_timer_check");
        if self.has_kvm {
            command.args(["-accel", "kvm", "-cpu", "host", "-smp", &machine.cpus.to_string()]);
        } else {
            // A second emulated processor costs more than it gives, and the translated code counts as the tests' memory.
            command.args(["-accel", "tcg,tb-size=64", "-cpu", "Nehalem-v1,+rdrand", "-smp", "1"]);
            line += &format!(" mitigations=off tsc=reliable tsc_early_khz={}", counter_khz());
        }
        command.args(FLAGS).args(["-m", &machine.memory_mib.to_string()]);
        command.arg("-kernel").arg(machine.kernel).arg("-initrd").arg(machine.initramfs);
        command.args(["-append", &format!("{line} {}", machine.kernel_arguments)]);
        for (name, socket) in machine.ports {
            command.args(["-chardev", &format!("socket,id={name},fd={socket}")]);
            command.args(["-device", &format!("virtserialport,chardev={name},name={name}")]);
        }
        command
    }
}

/// An emulated guest reads this machine's counter, and hangs at times if it has to measure the rate itself.
fn counter_khz() -> u128 {
    let cycles = || sys::clock::cycles().unwrap_or_default();
    let reading = || {
        let tries = [(); 8].map(|()| (cycles(), Instant::now(), cycles()));
        // The one that nothing interrupted.
        tries.into_iter().min_by_key(|(before, _, after)| after.wrapping_sub(*before)).unwrap_or(tries[0])
    };
    let (first, began, _) = reading();
    std::thread::sleep(Duration::from_millis(20));
    let (last, ended, _) = reading();
    u128::from(last.wrapping_sub(first)) * 1_000_000 / (ended - began).as_nanos()
}
