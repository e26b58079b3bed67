//! The pid 1 of a program that serves the tests from beside them: in their network and cgroups, with their view at
//! hand, but in a pid namespace that they cannot see.

use std::fs::File;

use protocol::{Channel, Ending, Failure, Fd, FromInit, Sidecar, Step};
use rustix::mount::{MountPropagationFlags, mount_change};

use crate::cgroups::Cgroups;
use crate::init::{self, Context};
use crate::reaper::Reaper;
use crate::{command, runtime};

pub fn main(
    Sidecar { runtime, init, channel, log }: Sidecar,
    context: Context<'_>,
    cgroups: Cgroups,
    view: Channel<(), Fd>,
) {
    let supervisor = init.0.into();
    let serve = || -> Result<Ending, Failure> {
        init::detach()?;
        mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC).step("make mounts private")?;
        let view = view.receive().step("get the file view")?;
        runtime::furnish(&context, &view.0.into()).step("prepare the runtime's folders")?;
        let signals = command::catch_signals()?;
        let program = runtime::spawn(&runtime, &context, &cgroups, channel.0, &File::from(log.0))?;
        context.protect_init()?;
        drop((context, cgroups));
        Reaper::new(program, signals).supervise(&supervisor, None)
    };
    _ = init::tell(&supervisor, serve().map_or_else(FromInit::Failed, FromInit::Ended));
}
