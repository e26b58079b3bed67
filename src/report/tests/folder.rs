use std::os::unix::fs::symlink;

use super::*;

#[test]
fn a_folder_of_schema_1_opens_whole() {
    let stored: serde_json::Value =
        serde_json::from_slice(&fs::read(fixture_folder().join("report.json")).unwrap()).unwrap();
    let mut opened = serde_json::to_value(fixture()).unwrap();
    let findings = opened["findings"].as_array_mut().unwrap().iter_mut();
    let added: Vec<_> = findings.filter_map(|it| it.as_object_mut().unwrap().remove("policy_fix")).collect();
    let mut findings = opened["findings"].as_array_mut().unwrap().iter_mut();
    assert!(findings.all(|it| it.as_object_mut().unwrap().remove("new") == Some(serde_json::Value::Null)));
    let allow = serde_json::json!({"action": "add", "key": "network.allow", "value": "other.example:80"});
    assert_eq!(Vec::from_iter(added.iter().filter(|fix| !fix.is_null())), [&allow]);
    for (field, value) in stored.as_object().unwrap() {
        assert_eq!(&opened[field], value, "{field}");
    }
    assert_eq!(fixture().violations(), 5);
}

#[test]
fn what_is_written_is_read_and_a_new_run_removes_it() {
    let parent = TempDir::new().unwrap();
    let path = parent.path().join("deep/out");
    let folder = Folder::create(&path).unwrap();
    folder.events_file().unwrap();
    folder.write(&fixture()).unwrap();
    assert_eq!(read(folder.path()), Ok(fixture()));
    assert_eq!(fs::read_dir(&path).unwrap().count(), 4);

    fs::write(path.join("mine.txt"), "").unwrap();
    Folder::create(&path).unwrap();
    assert_eq!(read(&path), Err(ReadError::Interrupted));
    assert_eq!(fs::read_dir(&path).unwrap().count(), 1);
}

#[test]
fn nothing_is_written_through_a_link() {
    let workspace = Workspace::new(&[("victim", "kept")]);
    let at = |name: &str| workspace.0.path().join(name);
    let folder = Folder::create(&at("out")).unwrap();
    for name in ["summary.md", "events.jsonl", "report.json", ".report.json.part"] {
        symlink(at("victim"), at("out").join(name)).unwrap();
    }
    fs::hard_link(at("victim"), at("out/findings.sarif")).unwrap();
    folder.events_file().unwrap();
    folder.write(&fixture()).unwrap();
    assert_eq!(fs::read_to_string(at("victim")).unwrap(), "kept");

    symlink(at("out"), at("link")).unwrap();
    for path in ["link", "link/", "link/."] {
        assert!(Folder::create(&at(path)).unwrap_err().to_string().contains("symbolic link"));
    }
}

#[test]
fn an_unreadable_folder_names_the_cause() {
    let cause = |folder: &Path| match read(folder) {
        Err(ReadError::Unreadable(cause)) => cause,
        other => panic!("{other:?}"),
    };
    let workspace = Workspace::new(&[("cut/report.json", "{\"schema\": 1,"), ("new/report.json", "{\"schema\": 999}")]);
    workspace.write("big/report.json", "");
    fs::File::create(workspace.0.path().join("big/report.json")).unwrap().set_len(65 << 20).unwrap();
    for (name, expected) in [("cut", "not a valid"), ("new", "newer"), ("big", "larger"), ("none", "cannot open")] {
        assert!(cause(&workspace.0.path().join(name)).contains(expected), "{name}");
    }
}
