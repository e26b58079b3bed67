//! The calls that toolchains make on their own, such as update checks and telemetry. They stay blocked, but they
//! are not the tests' doing.

/// Hosts that serve nothing else, so that it does not matter which program calls them.
#[rustfmt::skip]
const TELEMETRY: &[&str] = &[
    "telemetry.go.dev", "telemetry.nextjs.org", "telemetry.nuxt.com", "telemetry.vercel.com", "telemetry.astro.build",
    "checkpoint.prisma.io", "checkpoint-api.hashicorp.com", "dc.services.visualstudio.com", "incoming.telemetry.mozilla.org",
];

#[rustfmt::skip]
const CHROMIUM: &[&str] = &[
    "accounts.google.com", "android.clients.google.com", "clients1.google.com", "clients2.google.com", "dl.google.com",
    "mtalk.google.com", "www.google.com", "clients2.googleusercontent.com", "clientservices.googleapis.com",
    "content-autofill.googleapis.com", "optimizationguide-pa.googleapis.com", "passwordsleakcheck-pa.googleapis.com",
    "safebrowsing.googleapis.com", "safebrowsingohttpgateway.googleapis.com", "update.googleapis.com",
    "redirector.gvt1.com", "edgedl.me.gvt1.com", "www.gstatic.com", "239.255.255.250", "224.0.0.251",
];

#[rustfmt::skip]
const FIREFOX: &[&str] = &[
    "detectportal.firefox.com", "firefox.settings.services.mozilla.com", "push.services.mozilla.com", "aus5.mozilla.org",
    "location.services.mozilla.com", "shavar.services.mozilla.com",
];

/// The starts of a program's name, and the hosts that it calls unasked. npm puts its command in its name.
const BY_PROGRAM: [(&[&str], &[&str]); 4] = [
    (&["chrom", "headless_shell", "google-chrome"], CHROMIUM),
    (&["firefox"], FIREFOX),
    (&["npm t", "npm run", "npm exec", "npm start"], &[NPM_REGISTRY]),
    (&["selenium-manage"], &["plausible.io"]),
];
const NPM_REGISTRY: &str = "registry.npmjs.org";

pub fn is_background_call(host: &str, program: Option<&str>) -> bool {
    let is_one_of =
        |starts: &[&str]| program.is_some_and(|program| starts.iter().any(|start| program.starts_with(start)));
    TELEMETRY.contains(&host) || BY_PROGRAM.iter().any(|(starts, hosts)| hosts.contains(&host) && is_one_of(starts))
}

/// Whether the host serves packages, which belong in a step before the tests and not in an allow rule.
pub fn is_package_registry(host: &str) -> bool {
    #[rustfmt::skip]
    const ZONES: &[&str] = &[
        "pypi.org", "pythonhosted.org", "npmjs.org", "yarnpkg.com", "crates.io", "rust-lang.org", "golang.org",
        "maven.org", "maven.apache.org", "gradle.org", "rubygems.org", "nuget.org", "packagist.org", "anaconda.org",
        "jsr.io", "hex.pm", "pub.dev",
    ];
    ZONES.iter().any(|zone| host.strip_suffix(zone).is_some_and(|rest| rest.is_empty() || rest.ends_with('.')))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shared_host_is_background_only_for_the_program_that_calls_it_unasked() {
        assert!(is_background_call("update.googleapis.com", Some("chromium")));
        assert!(!is_background_call("update.googleapis.com", Some("pytest")));
        assert!(!is_background_call("update.googleapis.com", None));
        assert!(!is_background_call("api.payments.example", Some("chromium")));
        assert!(
            is_background_call(NPM_REGISTRY, Some("npm test"))
                && !is_background_call(NPM_REGISTRY, Some("npm install"))
        );
        assert!(is_package_registry(NPM_REGISTRY) && !is_package_registry("notnpmjs.org"));
    }
}
