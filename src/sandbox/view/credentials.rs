//! Known credential files, hidden wherever some folder around them is shown.

use std::path::{Path, PathBuf};

use super::Planner;
use super::tools::TOOLS;

#[rustfmt::skip]
pub const IN_HOME: &[&str] = &[
    ".aws", ".azure", ".config/gcloud", ".oci", ".kube", ".docker", ".config/containers/auth.json", ".config/helm",
    ".ssh", ".gnupg", ".password-store", ".local/share/keyrings", ".vault-token", ".terraformrc", ".terraform.d",
    ".git-credentials", ".config/git/credentials", ".config/gh", ".config/hub", ".netrc", ".pgpass", ".my.cnf",
    ".npmrc", ".yarnrc", ".yarnrc.yml", ".pypirc", ".pip/pip.conf", ".config/pip", ".config/pypoetry/auth.toml",
    ".local/share/uv/credentials", ".condarc", ".cargo/credentials", ".cargo/credentials.toml", ".gem/credentials",
    ".bundle/config", ".m2/settings.xml", ".m2/settings-security.xml", ".gradle/gradle.properties",
    ".nuget/NuGet", ".config/composer/auth.json", ".cache/huggingface/token", ".s3cfg", ".boto", ".bash_history",
    ".credentials", ".credentials_rsaparams", ".credentials_migrated", ".credential_store", ".runner",
];

#[rustfmt::skip]
pub const IN_SYSTEM: &[&str] = &[
    "/etc/shadow", "/etc/shadow-", "/etc/gshadow", "/etc/gshadow-", "/etc/security/opasswd", "/etc/sudoers",
    "/etc/sudoers.d", "/etc/ssl/private", "/etc/pki/tls/private", "/etc/letsencrypt", "/etc/krb5.keytab",
    "/etc/ssh/ssh_host_rsa_key", "/etc/ssh/ssh_host_ecdsa_key", "/etc/ssh/ssh_host_ed25519_key", "/etc/wireguard",
    "/etc/kubernetes", "/etc/rancher", "/etc/docker", "/etc/apt/auth.conf", "/etc/apt/auth.conf.d", "/etc/environment",
    "/etc/npmrc", "/etc/pip.conf", "/etc/mysql/debian.cnf", "/etc/credstore", "/etc/gitlab-runner",
];

impl Planner<'_> {
    pub(super) fn hide_credentials(&mut self) {
        IN_SYSTEM.iter().for_each(|path| self.tree.hide(Path::new(path)));
        if let Some(home) = self.real_home.clone() {
            IN_HOME.iter().for_each(|path| self.tree.hide(&home.join(path)));
        }
        // The target of a linked credential file or folder may be shown where the link is not.
        let in_home = self.real_home.iter().flat_map(|home| IN_HOME.iter().map(|path| home.join(path)));
        let moved = self.in_moved_folders().into_iter().chain(in_home.filter(|path| path.is_symlink()));
        let named = self.around.credential_paths.iter().map(|path| self.around.cwd.join(path));
        for path in moved.chain(named).filter_map(|path| path.canonicalize().ok()).collect::<Vec<_>>() {
            let is_needed = path.is_dir() && (self.tree.has_mount_within(&path) || self.around.cwd.starts_with(&path));
            if !is_needed {
                self.tree.hide(&path);
            }
        }
    }

    /// Where credentials may lie, whether or not a folder around them is shown.
    pub(super) fn credential_places(&self, home: &Path) -> Vec<PathBuf> {
        let homes = self.real_home.as_deref().filter(|real| *real != home).into_iter().chain([home]);
        let mut places: Vec<_> = homes.flat_map(|home| IN_HOME.iter().map(|path| home.join(path))).collect();
        places.extend(IN_SYSTEM.iter().map(PathBuf::from).chain(self.in_moved_folders()));
        let named = self.around.credential_paths.iter().map(|path| self.around.cwd.join(path));
        places.extend(named.filter(|path| !self.tree.has_mount_within(path)));
        places
    }

    /// The credential files of tools whose folder a variable has moved.
    fn in_moved_folders(&self) -> Vec<PathBuf> {
        let mut files = Vec::new();
        for tool in TOOLS {
            for folder in tool.variables.split_whitespace().filter_map(|name| self.outer_path(name)) {
                let inner = IN_HOME.iter().filter_map(|file| Path::new(file).strip_prefix(tool.folder).ok());
                files.extend(inner.map(|file| folder.join(file)));
            }
        }
        files
    }
}
