//! In the guest: what its first process does to the machine before anything of the tests' runs.

use std::fs::{self, File};
use std::io::{self, BufReader, Read, Write};
use std::path::Path;
use std::time::{Duration, Instant};

use jail::kernel_folders;
use protocol::Plan;
use rustix::io::Errno;
use rustix::mount::{self, MountFlags};
use rustix::process::{self, Resource, Rlimit};
use sys::process::Fork;
use sys::{Beneath, privilege};

use crate::Doing;
use crate::files::wire;
use crate::initramfs::MODULES;
use crate::messages::Boot;

pub const LINK_PORT: &str = "link";
pub const FILES_PORT: &str = "files";
/// The tests' root.
pub const VIEW: &str = "/view";
/// The same files, with nothing mounted on them.
const FILES: &str = "/files";
const CONNECTIONS: &str = "/sys/fs/fuse/connections";
const HARMLESS: MountFlags = MountFlags::NOSUID.union(MountFlags::NODEV);
const LONGEST_WAIT_FOR_A_PORT: Duration = Duration::from_secs(20);

/// Returns the link's port.
pub fn start() -> io::Result<File> {
    for (kind, path) in [("devtmpfs", "/dev"), ("proc", "/proc"), ("sysfs", "/sys")] {
        fs::create_dir_all(path)?;
        mount::mount(kind, path, kind, MountFlags::NOSUID, c"").doing(format_args!("mount {path}"))?;
    }
    process::setrlimit(Resource::Nofile, Rlimit { current: Some(1 << 20), maximum: Some(1 << 20) })?;
    let mut modules = Vec::from_iter(fs::read_dir(MODULES)?.flatten().map(|entry| entry.path()));
    modules.sort();
    for module in modules {
        const COMPRESSED: i32 = 4;
        let flags = if module.extension().is_some_and(|it| it == "ko") { 0 } else { COMPRESSED };
        rustix::system::finit_module(File::open(&module)?, c"", flags)
            .doing(format_args!("load {}", module.display()))?;
    }
    fs::remove_dir_all(MODULES)?;
    port(LINK_PORT)
}

/// The kernel learns of it a moment after the driver has loaded.
fn port(name: &str) -> io::Result<File> {
    let began = Instant::now();
    while began.elapsed() < LONGEST_WAIT_FOR_A_PORT {
        for port in fs::read_dir("/sys/class/virtio-ports")?.flatten() {
            if sys::read_small(port.path().join("name")).is_ok_and(|found| found.trim() == name) {
                return File::options().read(true).write(true).open(Path::new("/dev").join(port.file_name()));
            }
        }
        std::thread::sleep(Duration::from_millis(2));
    }
    Err(io::Error::other(format!("the machine has no port named {name}")))
}

/// Takes on the runner's name and time, and mounts the view.
pub fn furnish(boot: &Boot) -> io::Result<()> {
    sys::clock::set(boot.since_1970).doing("set the clock")?;
    rustix::system::sethostname(boot.host_name.as_bytes())?;
    [FILES, VIEW].into_iter().try_for_each(fs::create_dir)?;
    let (device, port) = (File::options().read(true).write(true).open("/dev/fuse")?, port(FILES_PORT)?);
    let options = format!(
        "fd={},rootmode=40000,user_id=0,group_id=0,allow_other,default_permissions",
        std::os::fd::AsRawFd::as_raw_fd(&device)
    );
    mount::mount("view", FILES, "fuse", HARMLESS, &*std::ffi::CString::new(options)?).doing("mount the view")?;
    mount::mount("fusectl", CONNECTIONS, "fusectl", HARMLESS, c"").doing("watch the view")?;
    if let Fork::Child = sys::process::fork()? {
        let Err(error) = relay_files(device, port);
        give_up(&error);
    }
    for (path, is_read_only) in &boot.read_only {
        let (source, place) = (Path::new(FILES).join(path), Path::new(VIEW).join(path));
        let flags = if *is_read_only { HARMLESS | MountFlags::RDONLY } else { HARMLESS };
        let shown = mount::mount_bind(source, &place)
            .and_then(|()| mount::mount_remount(&place, flags | MountFlags::BIND, c""));
        shown.doing(format_args!("show /{}", path.display()))?;
    }
    Ok(())
}

/// Waits until the host has what was written through mappings. The kernel sends that in the background.
pub async fn flush_files() -> io::Result<()> {
    for connection in fs::read_dir(CONNECTIONS)? {
        let waiting = connection?.path().join("waiting");
        while sys::read_small(&waiting)?.trim() != "0" {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    }
    Ok(())
}

fn give_up(error: &io::Error) -> ! {
    eprintln!("cannot relay the guest's files: {error}");
    _ = rustix::system::reboot(rustix::system::RebootCommand::Restart);
    sys::process::exit(1)
}

/// In a process of its own, since the first one uses the view itself.
fn relay_files(mut device: File, mut port: File) -> io::Result<std::convert::Infallible> {
    fs::write("/proc/self/oom_score_adj", "-1000")?;
    let (mut ends, mut buffer) = (Some((port.try_clone()?, device.try_clone()?)), vec![0; wire::LARGEST_MESSAGE]);
    loop {
        match device.read(&mut buffer) {
            // Its caller has been killed.
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            length => port.write_all(&buffer[..length?])?,
        }
        // Until its first write has passed, the port may read as closed.
        if let Some((port, device)) = ends.take() {
            std::thread::Builder::new().spawn(move || {
                let Err(error) = relay_answers(port, device);
                give_up(&error)
            })?;
        }
    }
}

fn relay_answers(port: File, device: File) -> io::Result<std::convert::Infallible> {
    let (mut port, mut buffer) = (BufReader::new(port), vec![0; wire::LARGEST_MESSAGE]);
    loop {
        let answer = wire::read_message(&mut port, &mut buffer)?;
        if answer == wire::FORGET_SOME {
            // It may wait for answers.
            std::thread::Builder::new().spawn(|| fs::write("/proc/sys/vm/drop_caches", "2"))?;
        } else if let Err(error) = rustix::io::write(&device, answer)
            && error != Errno::NOENT
        {
            return Err(error.into());
        }
    }
}

/// For the first process of the tests' pid namespace. It is then as a runtime would have started it.
pub fn enter_view(plan: &Plan) -> io::Result<()> {
    let folder = |name| Beneath::open(&Path::new(VIEW).join(name));
    kernel_folders::dev(&folder("dev")?, plan.caps.memory.value).doing("mount /dev")?;
    kernel_folders::sys(&folder("sys")?).doing("mount /sys")?;
    kernel_folders::proc(&folder("proc")?, plan).doing("mount /proc")?;
    process::chroot(VIEW).and_then(|()| process::chdir("/")).doing("enter the view")?;
    // While hard limits can still be raised.
    jail::inherit_from_caller(plan);
    privilege::become_user(plan.caller.uid, plan.caller.gid).and_then(|()| privilege::drop_capabilities())?;
    // Until the command's process has been forked, which writes to its own files in `/proc`.
    Ok(process::set_dumpable_behavior(process::DumpableBehavior::Dumpable)?)
}
