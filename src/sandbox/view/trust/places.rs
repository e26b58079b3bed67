//! Where clients look for the authorities that they trust.
//!
//! A place is a path in the sandbox. It may start with a variable of the tests, which may hold a list, or with `.` for
//! the workspace and the working folder. A name may have one `*`. After a link, `..` leaves what the link leads to.

/// The bundles of Debian, Red Hat, SUSE and Alpine.
#[rustfmt::skip]
pub const SYSTEM_BUNDLES: &[&str] = &[
    "/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/pki/tls/cert.pem", "/etc/ssl/ca-bundle.pem",
    "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem", "/etc/ssl/cert.pem", "/etc/ssl/certs/ca-bundle.crt",
];
/// OpenSSL finds a certificate in these by a hash of its name. uv's Python reads nothing else on Debian.
pub const SYSTEM_FOLDERS: &[&str] = &["/etc/ssl/certs", "/etc/pki/tls/certs", "/usr/lib/ssl/certs"];

/// Each names a bundle, or a list of folders.
#[rustfmt::skip]
pub const VARIABLES: &[&str] = &[
    "SSL_CERT_FILE", "SSL_CERT_DIR", "NIX_SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "PIP_CERT", "HTTPLIB2_CA_CERTS",
    "NODE_EXTRA_CA_CERTS", "GIT_SSL_CAINFO", "GIT_SSL_CAPATH", "CARGO_HTTP_CAINFO", "AWS_CA_BUNDLE", "DENO_CERT",
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH", "CLOUDSDK_CORE_CUSTOM_CA_CERTS_FILE",
];
/// Those of them that cannot name a bundle.
pub const FOLDER_VARIABLES: &[&str] = &["SSL_CERT_DIR", "GIT_SSL_CAPATH"];
/// Each may name a truststore.
pub const JAVA_OPTIONS: &[&str] =
    &["JAVA_TOOL_OPTIONS", "JDK_JAVA_OPTIONS", "_JAVA_OPTIONS", "JAVA_OPTS", "MAVEN_OPTS", "GRADLE_OPTS", "SBT_OPTS"];

/// Toolchains and their environments, the likeliest to be used first. Conda's are added to them.
#[rustfmt::skip]
pub const INSTALLATIONS: &[&str] = &[
    "$VIRTUAL_ENV", "$UV_PROJECT_ENVIRONMENT", "./.venv", "./venv", "./env", "$JAVA_HOME", "$PATH/..", "$PATH/java/../..",
    "$PATH/python3/../..", "$PATH/ruby/../..", "$PATH/php/../..", "$PATH/curl/../..", "/usr", "/usr/local", "$HOME/.local",
    "./.tox/*", "./.nox/*", "./.pixi/envs/*", "$JAVA_HOME_*", "$GRAALVM_HOME", "/usr/lib/jvm/*", "$HOME/.gradle/jdks/*",
    "$HOME/.sdkman/candidates/java/*", "$RUNNER_TOOL_CACHE/Java_*/*/*", "$HOME/.virtualenvs/*", "$HOME/.local/share/virtualenvs/*",
    "$HOME/.cache/pypoetry/virtualenvs/*", "$HOME/.local/share/hatch/env/virtual/*/*/*", "$HOME/.pyenv/versions/*",
    "$HOME/.rbenv/versions/*", "$HOME/.asdf/installs/*/*", "$HOME/.local/share/mise/installs/*/*",
];

/// Files that lie in any of several folders. Those without `/`, `$` or `.` at the start lie in an installation.
pub struct Group {
    pub folders: &'static [&'static str],
    pub files: &'static [&'static str],
}

#[rustfmt::skip]
pub const BUNDLES: &[Group] = &[
    // An OpenSSL of its own, as in conda and Homebrew.
    Group { folders: &["ssl", "etc/openssl*"], files: &["cert.pem", "cacert.pem"] },
    Group {
        folders: &[
            "$GEM_HOME/gems", "$GEM_PATH/gems", "$BUNDLE_PATH/ruby/*/gems", "./vendor/bundle/ruby/*/gems", "./.bundle/ruby/*/gems",
            "$HOME/.gem/ruby/*/gems", "/var/lib/gems/*/gems", "lib/ruby/gems/*/gems", "share/gem/ruby/*/gems",
            "share/rubygems-integration/*/gems",
        ],
        files: &[
            "stripe-*/lib/data/ca-certificates.crt", "excon-*/data/cacert.pem", "httpclient-*/lib/httpclient/cacert.pem",
            "aws-sdk-core-*/ca-bundle.crt", "braintree-*/lib/ssl/api_braintreegateway_com.ca.crt", "grpc-*/etc/roots.pem",
        ],
    },
    Group {
        folders: &["./vendor"],
        files: &[
            "stripe/stripe-php/data/ca-certificates.crt", "composer/ca-bundle/res/cacert.pem", "rmccue/requests/certificates/cacert.pem",
            "braintree/braintree_php/lib/ssl/api_braintreegateway_com.ca.crt",
        ],
    },
    // Python's hook serves any other bundle that `ssl` loads. These serve pyOpenSSL, libcurl and gRPC too.
    Group {
        folders: &["lib/python3*/site-packages", "lib/python3*/dist-packages", "lib64/python3*/site-packages", "lib/pypy3*/site-packages"],
        files: &[
            "certifi/cacert.pem", "stripe/data/ca-certificates.crt", "botocore/cacert.pem", "grpc/_cython/_credentials/roots.pem",
            "httplib2/cacerts.txt", "curl_cffi/cacert.pem",
        ],
    },
];

pub const TRUSTSTORES: Group =
    Group { folders: &["lib/security", "jre/lib/security"], files: &["cacerts", "jssecacerts"] };

/// In the home. Since version 146 Chromium has another place too, but takes this one if it exists.
pub const NSS_DATABASE: &str = ".pki/nssdb/cert9.db";
