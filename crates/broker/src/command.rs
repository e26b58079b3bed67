//! The process that becomes the user's command.

use std::convert::Infallible;
use std::io;
use std::os::fd::AsFd;

use landlock::{
    ABI, Access, AccessFs, CompatLevel, Compatible, PathBeneath, Ruleset, RulesetAttr, RulesetCreated,
    RulesetCreatedAttr, Scope,
};
use protocol::{Cause, Channel, Failure, Fd, Plan, Step, Streams};
use rustix::fs::{self, FileType, Mode, OFlags};
use rustix::process::{self, DumpableBehavior};
use sys::privilege::install_seccomp;

use crate::{Layout, Rights, filter, region};

const NEEDS_LANDLOCK: &str = "the landlock backend needs Linux 5.19 or later with Landlock enabled (`lsm=landlock,...`), \
    and a seccomp profile that allows it, as Docker's does from 23.0 on";

/// What the command's process says before it starts.
#[derive(serde::Serialize, serde::Deserialize)]
pub enum News {
    MayBeTraced,
    Confined { listener: Option<Fd> },
    Failed(Failure),
}

/// The order of these steps is the security argument. The broker has no capability by now.
pub fn confine_and_execute(
    plan: &Plan,
    layout: &Layout,
    streams: &Streams,
    broker: &Channel<News, ()>,
) -> Result<Infallible, Failure> {
    let tell_and_wait = |news| broker.send(&news).and_then(|()| broker.receive()).step("hear from the broker");
    nix::unistd::setsid().step("start a new session")?;
    jail::connect_streams(streams)?;
    sys::process::restore_default_signals().step("reset signals")?;
    let ruleset = ruleset(layout)?;
    sys::ptrace::map_read_only(region::START, region::LENGTH).step("reserve memory for the broker")?;
    jail::inherit_from_caller(plan);
    plan.caps.cpus.map(jail::pin).transpose().step("cap the number of CPUs")?;
    process::set_dumpable_behavior(DumpableBehavior::Dumpable).step("let the broker trace the command")?;
    // Should the machine run out of memory, the tests go first. This is a preference, and no control.
    _ = std::fs::write("/proc/self/oom_score_adj", "1000");
    ruleset.restrict_self().map_err(io::Error::other).step("enter the Landlock domain")?;
    sys::process::close_extra_descriptors_but(broker.as_fd()).step("close inherited descriptors")?;
    tell_and_wait(News::MayBeTraced)?;
    let shared = jail::seccomp::filter(plan.caps.cpus.is_some(), plan.caps.largest_allocation);
    let listener = install_seccomp(&shared).and_then(|()| filter::install()).step("install the seccomp filter")?;
    // The first calls that the broker rewrites, so they show that it can.
    process::chdir(&plan.cwd).step(format_args!("enter {} in the sandbox", plan.cwd.display()))?;
    tell_and_wait(News::Confined { listener: listener.map(Fd) })?;
    Err(jail::execute(&plan.command, &plan.environment))
}

/// Truncation and signals are the broker's to judge on every kernel. Where Landlock knows them, it does so too.
fn ruleset(layout: &Layout) -> Result<RulesetCreated, Failure> {
    let created = Ruleset::default()
        .set_compatibility(CompatLevel::HardRequirement)
        .handle_access(AccessFs::from_all(ABI::V2))
        .and_then(|it| it.set_compatibility(CompatLevel::BestEffort).handle_access(AccessFs::Truncate))
        .and_then(|it| it.scope(Scope::Signal))
        .and_then(Ruleset::create);
    let mut ruleset = created.map_err(|_| Failure::new(Cause::Other, NEEDS_LANDLOCK))?;
    for (path, rights) in &layout.rights {
        // What has gone, or has become a link, stays closed.
        let Ok(object) = fs::open(&**path, OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty()) else {
            continue;
        };
        let mut access = match rights {
            Rights::List => AccessFs::ReadDir.into(),
            Rights::Read => AccessFs::from_read(ABI::V3),
            Rights::Device => AccessFs::ReadDir | AccessFs::ReadFile | AccessFs::WriteFile,
            Rights::Bind => AccessFs::MakeSock.into(),
            Rights::All => AccessFs::from_all(ABI::V3) & !(AccessFs::MakeChar | AccessFs::MakeBlock),
        };
        match FileType::from_raw_mode(fs::fstat(&object).step("look at a shown file")?.st_mode) {
            FileType::Directory => {}
            FileType::Symlink => continue,
            _ => access &= AccessFs::from_file(ABI::V3),
        }
        if !access.is_empty() {
            let added = ruleset.add_rule(PathBeneath::new(object, access));
            ruleset = added.map_err(io::Error::other).step(format_args!("show {}", path.display()))?;
        }
    }
    Ok(ruleset)
}
