//! The guest's kernel, and the modules that it needs.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::Monitor;

/// For the view and the firewall. The first serves `nf_tables` unlisted, where a kernel has it apart.
const OPTIONAL: &str = "crc32c_generic";
const NEEDED: [&str; 7] = ["fuse", "veth", "nf_tables", "nfnetlink_queue", "nft_queue", "nft_socket", "nft_tproxy"];

#[derive(Clone, Serialize, Deserialize)]
pub struct Kernel {
    pub image: PathBuf,
    /// In the order in which to load them.
    pub modules: Vec<PathBuf>,
}

impl Kernel {
    /// Its modules are in `lib/modules/VERSION`, beside its folder.
    pub fn find(image: &Path, monitor: &dyn Monitor) -> Result<Self, String> {
        let unreadable = |error| format!("cannot read the kernel {}: {error}", image.display());
        let (image, mut start) = (image.canonicalize().map_err(unreadable)?, Vec::new());
        if image.is_file() {
            File::open(&image).and_then(|file| file.take(128 << 10).read_to_end(&mut start)).map_err(unreadable)?;
        }
        let release = release(&start).ok_or_else(|| format!("{} is not an x86 kernel's vmlinuz", image.display()))?;
        let folder = image.ancestors().nth(2).unwrap_or("/".as_ref()).join("lib/modules").join(release);
        let list = |name| {
            let path = folder.join(name);
            sys::read_small(&path)
                .map_err(|error| format!("cannot read {}, which depmod makes: {error}", path.display()))
        };
        let wanted = [OPTIONAL].into_iter().chain(monitor.drivers().iter().copied()).chain(NEEDED);
        let (dependencies, built_in) = (list("modules.dep")?, list("modules.builtin")?);
        let modules = in_order(wanted, &dependencies, &built_in)
            .map_err(|name| format!("the kernel {release} lacks the module {name}"))?;
        Ok(Self { modules: modules.into_iter().map(|path| folder.join(path)).collect(), image })
    }
}

/// From the header of Linux's x86 boot protocol.
fn release(image: &[u8]) -> Option<&str> {
    image.get(0x202..)?.starts_with(b"HdrS").then_some(())?;
    let at = usize::from(u16::from_le_bytes(*image.get(0x20e..)?.first_chunk()?)) + 0x200;
    str::from_utf8(image.get(at..)?.split(|byte| b" \0".contains(byte)).next()?).ok()
}

/// The error is the name of one that is missing.
fn in_order<'a>(
    wanted: impl Iterator<Item = &'a str>,
    dependencies: &'a str,
    built_in: &str,
) -> Result<Vec<&'a str>, &'a str> {
    let mut paths = Vec::new();
    for name in wanted {
        let is_it = |path: &str| {
            let file = path.rsplit('/').next().and_then(|file| file.split_once(".ko"));
            file.is_some_and(|(stem, _)| stem.len() == name.len() && stem.replace('-', "_") == name)
        };
        match dependencies.lines().filter_map(|line| line.split_once(':')).find(|(path, _)| is_it(path)) {
            Some((path, needs)) => {
                for path in needs.split_whitespace().rev().chain([path]) {
                    paths.extend((!paths.contains(&path)).then_some(path));
                }
            }
            None if name == OPTIONAL || built_in.lines().any(is_it) => {}
            None => return Err(name),
        }
    }
    Ok(paths)
}

#[cfg(test)]
mod tests {
    #[test]
    fn modules_come_after_what_they_need_and_only_once() {
        let listed = "k/a-b.ko.zst: k/mid.ko.zst k/base.ko.zst\r\n\nk/c.ko: k/base.ko.zst\n";
        let order = |wanted: &[&'static str]| super::in_order(wanted.iter().copied(), listed, "k/fs/inside.ko\r\n");
        assert_eq!(order(&["a_b", "inside", "c"]), Ok(vec!["k/base.ko.zst", "k/mid.ko.zst", "k/a-b.ko.zst", "k/c.ko"]));
        assert_eq!(order(&["c", "absent"]), Err("absent"));
    }
}
