//! The options of the policy's keys, made from their declarations. A command offers only those that it heeds.

use std::marker::PhantomData;

use clap::{Arg, ArgAction, ArgMatches, Command};
use policy::{Form, Group, Item, Key, Layer};

const DATABASE_MODE: &str = "database-mode";
const DATABASE_RESET: &str = "database-reset";
const RECORD: &str = "record";

pub trait Keys {
    const GROUPS: &[Group];
}

pub struct ExportKeys;
pub struct ScanKeys;
pub struct RunKeys;

impl Keys for ExportKeys {
    const GROUPS: &[Group] = &[Group::Reach, Group::Export];
}

impl Keys for ScanKeys {
    const GROUPS: &[Group] = &[Group::Reach, Group::Scan];
}

impl Keys for RunKeys {
    const GROUPS: &[Group] = &[Group::Reach, Group::Scan, Group::Export, Group::Run];
}

/// Values stay text here: the policy checks them like a file's, and clap would repeat a bad one, secret and all.
pub struct KeyOptions<K> {
    pub layer: Layer,
    keys: PhantomData<K>,
}

fn keys<K: Keys>() -> impl Iterator<Item = Key> {
    K::GROUPS.iter().flat_map(|group| Key::ALL.iter().copied().filter(|key| key.flag().group == *group))
}

fn option(key: Key) -> Arg {
    let flag = key.flag();
    let option =
        Arg::new(flag.name).long(flag.name).value_name(flag.value_name).help(flag.help).help_heading(flag.heading);
    match key.form() {
        Form::One(Item::Switch) => option.num_args(0..=1).require_equals(true).default_missing_value("true"),
        // So that the policy, and not clap, says what is wrong with `-1`.
        Form::One(Item::Duration | Item::Size | Item::Number | Item::Count) => option.allow_hyphen_values(true),
        Form::One(_) => option,
        Form::Map => option.action(ArgAction::Append).allow_hyphen_values(true),
        Form::List(_) | Form::Records => option.action(ArgAction::Append),
    }
}

/// These are no keys: the first two set one field of every database, and a policy never records.
fn other_options() -> [Arg; 3] {
    let option = |name, value_name| Arg::new(name).long(name).value_name(value_name).help_heading("Databases");
    [
        option(DATABASE_MODE, "MODE")
            .help("For every database: copy (a throw-away one) or read-only (the shared one) [default: copy]"),
        option(DATABASE_RESET, "WHEN")
            .help("For every database: run, or test to start each pytest test from the seeded state [default: run]"),
        option(RECORD, "RULE")
            .help("Let requests to what this rule matches go out, and write them to the folder of --recordings")
            .help_heading("HTTP")
            .action(ArgAction::Append),
    ]
}

impl<K: Keys> clap::Args for KeyOptions<K> {
    fn augment_args(command: Command) -> Command {
        let command = command.args(keys::<K>().map(option));
        if K::GROUPS.contains(&Group::Run) { command.args(other_options()) } else { command }
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl<K: Keys> clap::FromArgMatches for KeyOptions<K> {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let mut options = Self { layer: Layer::default(), keys: PhantomData };
        options.update_from_arg_matches(matches).map(|()| options)
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        for key in keys::<K>() {
            self.layer.option(key, matches.get_many::<String>(key.option()).into_iter().flatten().cloned());
        }
        if K::GROUPS.contains(&Group::Run) {
            self.layer.database_mode = matches.get_one(DATABASE_MODE).cloned();
            self.layer.database_reset = matches.get_one(DATABASE_RESET).cloned();
            self.layer.record = matches.get_many(RECORD).into_iter().flatten().cloned().collect();
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use clap::{Args, FromArgMatches};

    use super::*;

    fn project_file(path: &str) -> String {
        std::fs::read_to_string(format!("{}/{path}", env!("CARGO_MANIFEST_DIR"))).unwrap()
    }

    #[test]
    fn every_option_reaches_its_own_key() {
        for key in Key::ALL {
            let command = KeyOptions::<RunKeys>::augment_args(Command::new("run").no_binary_name(true));
            let matches = command.get_matches_from([format!("--{}=", key.option())]);
            let layer = KeyOptions::<RunKeys>::from_arg_matches(&matches).unwrap().layer;
            let message = layer.into_policy("/app".as_ref()).unwrap_err().to_string();
            assert!(message.starts_with(&format!("--{}: ", key.option())), "{message}");
        }
    }

    #[test]
    fn every_key_is_an_input_of_the_action_and_is_in_the_manual() {
        let (action, manual) = (project_file("action.yml"), project_file("docs/reference/policy.md"));
        for key in Key::ALL {
            let (option, variable) = (key.option(), key.option().to_ascii_uppercase().replace('-', "_"));
            let inputs = action.split("\noutputs:").next().unwrap();
            assert!(inputs.contains(&format!("\n  {option}:\n")), "action.yml has no input {option}");
            let passed = format!("CONTAIN_TESTS_INPUT_{variable}: ${{{{ inputs.{option} }}}}");
            assert!(action.contains(&passed), "action.yml lacks {passed}");
            assert!(manual.contains(&format!("| `{}` | `--{option}", key.path())), "--{option} is not in the manual");
        }
    }

    #[test]
    fn the_committed_schema_is_current() {
        let is_current = project_file("schema/policy.json") == policy::json_schema();
        assert!(is_current, "run `cargo run -- policy schema >schema/policy.json`");
    }
}
