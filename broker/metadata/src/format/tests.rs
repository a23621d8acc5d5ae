//! The golden files are the format. A line may be added to one, and never changed or removed.

mod assertions;

use serde::Serialize;

use self::assertions::{assert_each_line_is_written_back, assert_has_every_variant};
use crate::access::{AccessChange, EntityName, Traffic};
use crate::acl::{Kind, Operation, Pattern, Permission};
use crate::broker::BrokerState;
use crate::command::{Command, Layout, Order, Outcome, Refusal};
use crate::configs::Resource;
use crate::image::Image;
use crate::partition::{Absence, Change, LogIntegrity};

const COMMANDS: &str = include_str!("golden/commands.jsonl");
const OUTCOMES: &str = include_str!("golden/outcomes.jsonl");
const IMAGES: &str = include_str!("golden/images.jsonl");

#[test]
fn commands_keep_their_form() {
    assert_each_line_is_written_back::<Command>(COMMANDS);
    assert_has_every_variant::<Command>(COMMANDS);
    assert_has_every_variant::<Change>(COMMANDS);
    assert_has_every_variant::<Layout>(COMMANDS);
    assert_has_every_variant::<Resource>(COMMANDS);
    assert_has_every_variant::<Order>(COMMANDS);
    assert_has_every_variant::<AccessChange>(COMMANDS);
    assert_has_every_variant::<EntityName>(COMMANDS);
    assert_has_every_variant::<Traffic>(COMMANDS);
}

#[test]
fn outcomes_keep_their_form() {
    assert_each_line_is_written_back::<Outcome>(OUTCOMES);
    assert_has_every_variant::<Outcome>(OUTCOMES);
    assert_has_every_variant::<Refusal>(OUTCOMES);
}

#[test]
fn images_keep_their_form() {
    assert_each_line_is_written_back::<Image>(IMAGES);
    assert_has_every_variant::<BrokerState>(IMAGES);
    assert_has_every_variant::<LogIntegrity>(IMAGES);
    assert_has_every_variant::<Absence>(IMAGES);
}

#[test]
fn each_of_kafkas_acl_codes_keeps_its_name() {
    fn lines<T: Serialize>(field: &str, of: fn(i8) -> Option<T>) -> String {
        let line = |code| {
            let name = serde_json::to_value(of(code)?).unwrap();
            Some(format!("{field} {code} {}\n", name.as_str().unwrap()))
        };
        (0..=i8::MAX).filter_map(line).collect()
    }
    let all = [
        lines("kind", Kind::of),
        lines("pattern", Pattern::of),
        lines("permission", Permission::of),
        lines("operation", Operation::of),
    ];
    assert_eq!(all.concat(), include_str!("golden/acl-codes.txt"));
}
