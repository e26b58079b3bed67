use std::os::unix::ffi::OsStringExt;

use super::*;

fn outer(variables: &[(&str, &str)]) -> BTreeMap<OsString, OsString> {
    variables.iter().map(|(name, value)| (name.into(), value.into())).collect()
}

fn by_default(variables: &[(&str, &str)]) -> Environment {
    Environment::filter(&outer(variables), |_| false, &[])
}

#[test]
fn harmless_names_pass_and_nothing_is_added() {
    let names = "PATH LANG LC_ALL CI GITHUB_SHA RUNNER_OS JAVA_HOME JAVA_HOME_17_X64 LD_LIBRARY_PATH VIRTUAL_ENV \
        PYTHONPATH NODE_OPTIONS CARGO_TARGET_DIR GOCACHE SSL_CERT_FILE NO_COLOR";
    let variables: Vec<_> = names.split(' ').map(|name| (name, "/opt/value")).collect();
    let environment = by_default(&variables);
    assert_eq!(environment.passed, outer(&variables));
    assert!(environment.removed.is_empty() && environment.credential_paths.is_empty());
}

#[test]
fn secrets_control_files_mirrors_and_code_injection_are_removed() {
    let names = "GITHUB_TOKEN GITHUB_ENV GITHUB_PATH GITHUB_OUTPUT GITHUB_EVENT_PATH RUNNER_TEMP HARMLESS_LOOKING \
        HTTPS_PROXY PIP_INDEX_URL UV_INDEX GOPROXY npm_config_registry COREPACK_NPM_REGISTRY PYTHON_BUILD_MIRROR_URL \
        BASH_ENV ENV LD_PRELOAD BASH_FUNC_ls%% SSH_AUTH_SOCK CARGO_REGISTRY_TOKEN PYTHON_API_KEY LC_PASSWORD \
        ANDROID_KEYSTORE BUNDLE_GITHUB__COM";
    let mut names: Vec<_> = names.split(' ').collect();
    let environment = by_default(&names.iter().map(|name| (*name, "value")).collect::<Vec<_>>());
    names.sort();
    assert_eq!(environment.removed, names);
    assert!(environment.passed.is_empty());
}

#[test]
fn a_harmless_name_is_removed_when_its_value_holds_a_secret() {
    let environment = by_default(&[
        ("GRADLE_OPTS", "-Xmx1g -Drepo.password=pw"),
        ("NODE_OPTIONS", &format!("--title=ghp_{}", "a".repeat(36))),
        ("PYTEST_ADDOPTS", "--db=postgres://app:pw@db/app"),
        ("MAVEN_OPTS", "-Xmx1g -Dsite=http://localhost:8080/@me"),
        ("RUST_LOG", "app::auth=debug,hyper=warn"),
    ]);
    assert_eq!(environment.removed, ["GRADLE_OPTS", "NODE_OPTIONS", "PYTEST_ADDOPTS"]);
}

#[test]
fn the_policy_allows_and_overrides() {
    let variables = outer(&[("APP_KEY", "real"), ("APP_MODE", "real"), ("CI", "true"), ("DB_PASS", "real"), ("X", "")]);
    let set = [("APP_MODE", "first"), ("APP_MODE", "test"), ("CI", "no"), ("DB_PASS", "fake")];
    let set = set.map(|(name, value)| (name.to_owned(), value.to_owned()));
    let environment = Environment::filter(&variables, |name| name.starts_with("APP_"), &set);
    let expected = outer(&[("APP_KEY", "real"), ("APP_MODE", "test"), ("CI", "no"), ("DB_PASS", "fake")]);
    assert_eq!(environment.passed, expected);
    assert_eq!(environment.removed, ["X"]);
}

#[test]
fn removed_variables_name_credential_files() {
    let variables = outer(&[
        ("HOME", "/home/me"),
        ("KUBECONFIG", "/srv/a::~/b"),
        ("GOOGLE_APPLICATION_CREDENTIALS", "creds"),
        ("DEPLOY_KEY", "/data/keys/deploy.pem"),
        ("ALLOWED_KEY", "/data/keys/allowed.pem"),
        ("AWS_SECRET_ACCESS_KEY", "/k7MDENG/bPxRfiCYEXAMPLEKEY"),
        ("GOOGLE_GHA_CREDS_PATH", "{\"inline\": 1}"),
        ("NETRC", "/dev/null"),
        ("TOKEN_DIR", "/tmp"),
        ("DOCKER_CONFIG", "/home/me"),
        ("SSL_CERT_FILE", "/etc/ssl/ca.pem"),
        ("AUTH_CA", "/etc/ssl/ca.pem"),
    ]);
    let paths = Environment::filter(&variables, |name| name == "ALLOWED_KEY", &[]).credential_paths;
    assert_eq!(paths, ["/data/keys/deploy.pem", "/home/me/b", "/srv/a", "creds"].map(PathBuf::from));
}

#[test]
fn bytes_that_are_not_utf8_survive() {
    let odd = OsString::from_vec(b"/opt/\xff".to_vec());
    let variables = BTreeMap::from([("PATH".into(), odd.clone()), (odd.clone(), odd.clone())]);
    let environment = Environment::filter(&variables, |_| false, &[]);
    assert_eq!(environment.passed, BTreeMap::from([("PATH".into(), odd)]));
    assert_eq!(environment.removed, ["/opt/\u{fffd}"]);
}
