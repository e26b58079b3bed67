//! Makes Java load the agent, through a script in the place of a JDK's `java`. Maven and Gradle start that by its path.

use std::path::{Path, PathBuf};

use super::FOLDER;

/// `scripts/build-java-agent` makes them, and a test checks that they are what the source gives.
pub const JARS: [(&str, &[u8]); 2] =
    [("agent.jar", include_bytes!("java/agent.jar")), ("classes.jar", include_bytes!("java/classes.jar"))];
const LAUNCHER: &str = include_str!("java/launcher.sh");

pub fn folder() -> PathBuf {
    Path::new(FOLDER).join("java")
}

/// `real` is of our making, and needs no quotes.
pub fn launcher(real: &Path) -> String {
    // Other shells drop the variables whose names they cannot spell. With -p, bash reads no start-up file.
    let shell = if Path::new("/bin/bash").exists() { "/bin/bash -p" } else { "/bin/sh" };
    format!("#!{shell}\ncontain_tests_java={}\n{LAUNCHER}", real.display())
}
