//! A microVM: a kernel of the tests' own, in a machine that is itself inside the sandbox.

use std::fs::File;
use std::io;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use futures_util::future::LocalBoxFuture;
use microvm::host::{self, Orders};
use microvm::{Kernel, Qemu};
use protocol::{Cause, Content, Failure, Plan, Route, Step};
use tokio::net::TcpStream;

use super::{OwnProgram, Runtime};
use crate::attribution::hooks;
use crate::sandbox::backend::{Inbound, RuntimeOptions};
use crate::sandbox::programs::{self, SYSTEM_PATH, Search};

const NAME: &str = "qemu";
/// A runtime has a `/run` of its own, which may cover this program's path.
const ITSELF: &str = "/proc/self/exe";
const HOW_TO_INSTALL: &str = "Install QEMU 7.2 or later, as with `sudo apt-get install qemu-system-x86`. --runtime \
    names one that is not on the PATH. Your user, and not only a group, needs the use of /dev/kvm.";
const HOW_TO_GET_A_KERNEL: &str = "--kernel names a vmlinuz that you may read, whose modules are in lib/modules/VERSION \
    beside its boot folder. `sudo apt-get install linux-image-amd64` gives one on Debian. On Ubuntu, `sudo chmod a+r \
    /boot/vmlinuz-*` opens the runner's own.";
const HOW_TO_GET_KVM: &str = "If /dev/kvm exists, `sudo chmod a+rw /dev/kvm` opens it; a container needs `--device \
    /dev/kvm`. If not, use a runner with nested virtualisation. --allow-emulation does without, slowly and with a weaker \
    boundary.";
const EMULATED: &str = "The microVM was emulated, since KVM cannot be used here. QEMU does not count emulation as a \
    security boundary, so rely only on the sandbox around it.";

pub struct MicroVm {
    monitor: Qemu,
    kernel: Kernel,
    near_networks: Vec<String>,
    own_path: PathBuf,
    own_program: OwnProgram,
}

impl MicroVm {
    pub fn find(options: &RuntimeOptions, near_networks: &[&str], search: &Search<'_>) -> Result<Self, Failure> {
        if !cfg!(target_arch = "x86_64") {
            return Err(Failure::new(Cause::Other, "the microvm backend needs x86-64; on this machine, use gvisor"));
        }
        let program = find_qemu(options.runtime.as_deref(), search);
        let program = program.map_err(|cause| protocol::Runtime::unusable(NAME, cause, HOW_TO_INSTALL))?;
        let kvm = File::options().read(true).write(true).open("/dev/kvm");
        let monitor = Qemu { program, has_kvm: kvm.is_ok() };
        let kernel = find_kernel(options.kernel.as_deref(), &monitor, search);
        let kernel = kernel.map_err(|cause| Failure::new(Cause::Other, format!("{cause}\n{HOW_TO_GET_A_KERNEL}")))?;
        if let Some(error) = kvm.err().filter(|_| !options.allow_emulation) {
            return Err(protocol::Runtime::unusable("KVM", format_args!("/dev/kvm: {error}"), HOW_TO_GET_KVM));
        }
        Ok(Self {
            monitor,
            kernel,
            near_networks: near_networks.iter().map(ToString::to_string).collect(),
            own_path: std::env::current_exe().step("find this program's path")?,
            own_program: OwnProgram::find(true).step("find this program's files")?,
        })
    }
}

fn find_qemu(named: Option<&Path>, search: &Search<'_>) -> Result<PathBuf, String> {
    let program = search.find(named.unwrap_or("qemu-system-x86_64".as_ref()))?;
    match programs::identify(&program)?.as_str() {
        "QEMU" => Ok(program),
        _ => Err(format!("{} is another program", program.display())),
    }
}

/// It runs before the monitor is confined, so like a runtime it may not come from the checkout.
fn find_kernel(named: Option<&Path>, monitor: &Qemu, search: &Search<'_>) -> Result<Kernel, String> {
    let own = || format!("/boot/vmlinuz-{}", rustix::system::uname().release().to_string_lossy()).into();
    let image = std::path::absolute(named.map_or_else(own, Path::to_owned)).map_err(|error| error.to_string())?;
    let from_checkout = |path: &Path| {
        let refusal = || format!("{} may not come from the workspace", path.display());
        if path.exists() && !search.is_outside(path) { Err(refusal()) } else { Ok(()) }
    };
    from_checkout(&image)?;
    let kernel = Kernel::find(&image, monitor)?;
    kernel.modules.iter().try_for_each(|module| from_checkout(module)).map(|()| kernel)
}

impl Runtime for MicroVm {
    fn can_pass_a_terminal(&self) -> bool {
        false
    }

    fn warning(&self) -> Option<String> {
        (!self.monitor.has_kvm).then(|| EMULATED.into())
    }

    fn lead_inward(&self) -> fn(Rc<dyn Inbound>) -> Rc<dyn Inbound> {
        |sandbox| Rc::new(ThroughDoor(sandbox))
    }

    /// The guest's first process must run before there is a view, so it has files of its own.
    fn describe(&self, _: Route, plan: &Plan, _: &[String]) -> protocol::Runtime {
        let files = self.own_program.mounts().filter_map(|mount| match mount.content {
            Content::Moved(source) if source == self.own_path => Some((mount.path, ITSELF.into())),
            Content::Moved(source) => Some((mount.path, source)),
            _ => None,
        });
        let sockets = plan.mounts.iter().filter(|mount| mount.content == Content::Socket);
        let orders = Orders {
            monitor: self.monitor.clone(),
            kernel: self.kernel.clone(),
            files: files.collect(),
            first_process: [self.own_program.command_line(), vec![crate::guest::ARGUMENT.into()]].concat(),
            near_networks: self.near_networks.clone(),
            shared_folder: hooks::FOLDER.into(),
            sockets: sockets.map(|mount| mount.path.clone()).collect(),
            caps: plan.caps.clone(),
        };
        protocol::Runtime {
            name: NAME.into(),
            how_to_install: HOW_TO_INSTALL.into(),
            has_own_kernel: true,
            uid_map: (plan.caller.uid != 0).then(|| format!("0 {} 1\n", plan.caller.uid)),
            // With a path that is not UTF-8, the runtime finds no orders, and fails.
            files: Vec::from_iter(serde_json::to_string(&orders).map(|text| (host::ORDERS.into(), text))),
            program: ITSELF.into(),
            arguments: vec![host::ARGUMENT.into()],
            environment: vec![("PATH".into(), SYSTEM_PATH.into())],
            ..protocol::Runtime::default()
        }
    }
}

struct ThroughDoor(Rc<dyn Inbound>);

impl Inbound for ThroughDoor {
    fn connect(&self, to: SocketAddr) -> LocalBoxFuture<'_, io::Result<TcpStream>> {
        Box::pin(async move { host::knock(self.0.connect(host::DOOR).await?, to).await })
    }
}
