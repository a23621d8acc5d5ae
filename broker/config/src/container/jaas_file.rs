//! Splits a JAAS file into its sections' login modules, each as `sasl.jaas.config` would hold it.
//!
//! No error repeats any of the text.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex::Regex;

use crate::properties::check_decoded;

#[derive(Debug, PartialEq)]
pub(super) struct Module {
    pub class: String,
    /// From the class to the semicolon, without comments.
    pub text: String,
    pub line: usize,
}

#[derive(Debug, Default)]
pub(super) struct JaasFile {
    sections: BTreeMap<String, Vec<Module>>,
}

impl JaasFile {
    pub fn parse(text: &str) -> Result<JaasFile, String> {
        static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
            let pattern = concat!(
                r#"(?s)(?<blank>\s+|//[^\r\n]*|/\*.*?\*/)"#,
                r#"|"(?:\\.|[^\\"])*"|'(?:\\.|[^\\'])*'|[^\s"'{};=/]+|."#
            );
            Regex::new(pattern).expect("a fixed pattern")
        });
        let mut file = JaasFile::default();
        let mut section: Option<&str> = None;
        let mut words: Vec<&str> = Vec::new();
        let mut line = 1;
        let mut first_line = 1;
        let misshapen = |line| format!("line {line} is not of the form NAME {{ MODULE ...; }};");
        for found in TOKEN.captures_iter(text) {
            let token = found.get(0).map_or("", |token| token.as_str());
            let is_blank = found.name("blank").is_some();
            if !is_blank {
                check_decoded(token).map_err(|cause| format!("line {line}: {cause}"))?;
            }
            match (token, section, &words[..]) {
                _ if is_blank => {}
                ("{", None, [name]) => {
                    section = Some(name);
                    words.clear();
                }
                ("}", Some(_), []) => section = None,
                (";", None, []) => {}
                (";", Some(name), [class, ..]) => {
                    let module = Module {
                        class: (*class).to_owned(),
                        text: words.join(" ") + ";",
                        line: first_line,
                    };
                    file.sections
                        .entry(name.to_owned())
                        .or_default()
                        .push(module);
                    words.clear();
                }
                ("{" | "}" | ";" | "\"" | "'", ..) => return Err(misshapen(line)),
                (.., []) => {
                    first_line = line;
                    words.push(token);
                }
                _ => words.push(token),
            }
            line += token.matches('\n').count();
        }
        match section.is_none() && words.is_empty() {
            true => Ok(file),
            false => Err(misshapen(line)),
        }
    }

    pub fn section(&self, name: &str) -> Option<&[Module]> {
        self.sections.get(name).map(Vec::as_slice)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_file_that_is_cut_short_is_refused_without_its_text() {
        for text in [
            "A { M required p=\"hunter2; };",
            "A { M p=hunter2 };",
            "A { M;",
        ] {
            let error = JaasFile::parse(text).unwrap_err();
            assert!(error.starts_with("line 1 ") && !error.contains("hunter2"));
        }
    }

    #[test]
    fn a_comment_ends_at_any_line_end() {
        for end in ["\n", "\r\n", "\r"] {
            let file = JaasFile::parse(&format!("// a{end}A {{ M; }};")).unwrap();
            assert!(file.section("A").is_some(), "{end:?}");
        }
    }

    proptest! {
        #[test]
        fn a_quoted_value_is_kept_whatever_it_holds(value in "[a-c{};/*'= \n]{0,12}") {
            let text = format!("/* x{{ */\nA {{ // }}\n M required p=\"{value}\"; }};\nB {{ N; }};");
            let expected = Module {
                class: "M".to_owned(),
                text: format!("M required p = \"{value}\";"),
                line: 3,
            };
            let file = JaasFile::parse(&text).unwrap();
            prop_assert_eq!(file.section("A"), Some(&[expected][..]));
        }

        #[test]
        fn every_module_of_any_text_ends_in_a_semicolon(text in "[AB{};/*\"'\\\\= \n]{0,30}") {
            let sections = JaasFile::parse(&text).unwrap_or_default().sections;
            for module in sections.values().flatten() {
                prop_assert!(module.text.starts_with(&module.class) && module.text.ends_with(';'));
            }
        }
    }
}
