//! `sendmsg` and `sendmmsg`, whose address and options lie behind a header. The kernel gets copies of all three.

use rustix::io::{Errno, Result};

use super::{Address, Purpose, Routed, address, put, route};
use crate::call::{Call, Outcome, Step};

/// In a `mmsghdr`, the `msghdr` is followed by the number of bytes.
pub(super) const HEADER_BYTES: u64 = 56;
const CONTROL_HEADER_BYTES: usize = 16;
const LARGEST_CONTROL: u64 = 20 << 10;

pub fn send_message(call: &mut Call<'_>) -> Outcome {
    send(call, call.int(2))
}

/// Sends the first. A caller must be ready for that, and goes on with the rest.
pub fn send_messages(call: &mut Call<'_>) -> Outcome {
    let (messages, flags) = (call.arguments[1], call.int(3));
    if call.int(2) == 0 {
        return Ok(Step::Answer(0));
    }
    let step = send(call, flags)?;
    if matches!(step, Step::Run) {
        (call.number, call.arguments[2]) = (libc::SYS_sendmsg, flags as u32 as u64);
        call.on_success(move |_, memory, sent| {
            memory.write(messages + HEADER_BYTES, &(sent as u32).to_ne_bytes()).map(|()| 1)
        });
    }
    Ok(step)
}

fn send(call: &mut Call<'_>, flags: i32) -> Outcome {
    let [name, name_length, parts, part_count, control, control_length, _] = call.memory.words(call.arguments[1])?;
    let name_length = (name_length as i32).min(address::LONGEST as i32);
    let routed = match name == 0 || name_length == 0 {
        true => Routed::Nowhere,
        false => route(call, Address::read(call.memory, name, name_length)?, Purpose::Send(flags))?,
    };
    let [name, name_length] = match routed {
        Routed::To(address) => put(call, &address)?,
        Routed::Nowhere => [0, 0],
        Routed::First(step) => return Ok(step),
    };
    if control_length > LARGEST_CONTROL {
        return Err(Errno::NOBUFS);
    }
    let control = without_routing(&call.memory.read(control, control_length as usize)?)?;
    let header = [name, name_length, parts, part_count, call.put(&control)?, control.len() as u64, 0];
    call.arguments[1] = call.put(header.map(u64::to_ne_bytes).as_flattened())?;
    Ok(Step::Run)
}

/// IP's options could choose another route, source or device.
fn without_routing(mut control: &[u8]) -> Result<Vec<u8>> {
    let mut kept = Vec::new();
    while let Some(header) = control.first_chunk::<CONTROL_HEADER_BYTES>() {
        let length = u64::from_ne_bytes(header.as_chunks().0[0]) as usize;
        let message = control.get(..length).filter(|_| length >= CONTROL_HEADER_BYTES).ok_or(Errno::INVAL)?;
        if ![libc::SOL_IP, libc::SOL_IPV6].contains(&i32::from_ne_bytes(header.as_chunks().0[2])) {
            kept.extend(message);
            kept.resize(kept.len().next_multiple_of(8), 0);
        }
        control = control.get(length.next_multiple_of(8)..).unwrap_or_default();
    }
    Ok(kept)
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_the_options_of_ip_go() {
        let message = |level: i32| {
            [&20u64.to_ne_bytes()[..], &level.to_ne_bytes(), &[1, 0, 0, 0, 7, 0, 0, 0, 0, 0, 0, 0]].concat()
        };
        let all = [libc::SOL_IP, libc::SOL_SOCKET, libc::SOL_IPV6].map(message).concat();
        assert_eq!(super::without_routing(&all), Ok(message(libc::SOL_SOCKET)));
        assert!(super::without_routing(&all[..40]).is_err() && super::without_routing(&[0; 16]).is_err());
    }
}
