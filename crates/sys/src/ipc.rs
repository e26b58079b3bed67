//! System V's shared memory, semaphores and message queues.

use std::io;

use super::check;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    Memory,
    Semaphores,
    Queue,
}

pub fn remove(kind: Kind, id: i32) -> io::Result<()> {
    let (call, second, third) = match kind {
        Kind::Memory => (libc::SYS_shmctl, libc::IPC_RMID, 0),
        Kind::Semaphores => (libc::SYS_semctl, 0, libc::IPC_RMID),
        Kind::Queue => (libc::SYS_msgctl, libc::IPC_RMID, 0),
    };
    // SAFETY: this command uses no pointer.
    check(unsafe { libc::syscall(call, id, second, third, 0) }).map(drop)
}
