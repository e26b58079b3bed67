//! `contain-tests scan`

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use sys::Beneath;

use super::findings::{self, Format};
use super::key_options::ScanKeys;
use super::policy_options::Effective;
use crate::run;
use crate::sandbox::Repository;
use crate::trace::IfPresent;

#[derive(clap::Args)]
pub struct Args {
    /// Files and folders [default: the policy's `tests`, else the workspace's files that are named like tests]
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,

    #[arg(long, value_enum, default_value_t)]
    format: Format,

    #[command(flatten)]
    effective: Effective<ScanKeys>,
}

pub fn main(args: Args) -> ExitCode {
    super::exit_code(check(args))
}

fn check(Args { paths, format, effective }: Args) -> Result<bool, String> {
    let workspace = effective.workspace()?;
    let policy = effective.load_with_recordings()?;
    let repository = crate::github::inner_checkout(&workspace).or_else(|| Repository::around(&workspace));
    let root = repository.map_or(workspace.clone(), |repository| repository.root);
    let mut files = Vec::new();
    for path in &paths {
        let path = resolve(path, &root).map_err(|why| format!("cannot scan {}: {why}", path.display()))?;
        files.extend(if path.is_dir() { scan::files_under(&path)? } else { vec![path] });
    }
    if paths.is_empty() && policy.tests.is_empty() {
        files = scan::files_under(&workspace)?;
        files.retain(|file| file.strip_prefix(&workspace).is_ok_and(scan::looks_like_test));
    } else if paths.is_empty() {
        let folder = Beneath::open(&workspace).map_err(|error| format!("cannot open the workspace: {error}"))?;
        files = run::generated_tests(&folder, &policy.tests).iter().map(|file| workspace.join(file)).collect();
    }
    let mut files: Vec<PathBuf> = files.iter().map(|file| file.strip_prefix(&root).unwrap_or(file).into()).collect();
    files.sort();
    files.dedup();
    let plain = run::Outer::preview(&policy).plain;
    let scan =
        scan::scan(&root, &workspace, files, &policy, &plain).map_err(|error| format!("cannot scan: {error}"))?;
    let mut notes = scan.notes();
    notes.extend(scan.found_no_file().then(|| "No file in a supported language was found.".into()));
    let totals = serde_json::json!({
        "files": scan.files,
        "lines": scan.lines,
        "silenced": scan.silenced,
        "skipped": scan.skipped,
        "unparsed": scan.unparsed,
    });
    findings::print_with(format, &root, &scan.findings, &notes, totals)?;
    Ok(scan.findings.is_empty())
}

/// A linked file stays as it is named, for the reader to follow or to refuse.
fn resolve(path: &Path, root: &Path) -> Result<PathBuf, String> {
    let given = std::path::absolute(path).map_err(|error| error.to_string())?;
    let real = given.canonicalize().map_err(|error| error.to_string())?;
    let links = given.ancestors().filter(|part| part.is_symlink());
    let is_steered = links
        .filter_map(|link| {
            link.parent()?.canonicalize().if_present(format_args!("resolve the folder of {}", link.display()))
        })
        .any(|folder| folder.starts_with(root));
    match (is_steered && !real.starts_with(root), real.is_dir()) {
        (false, _) => Ok(real),
        (true, false) if given.starts_with(root) => Ok(given),
        (true, _) => Err("a link leads out of the checkout".into()),
    }
}
