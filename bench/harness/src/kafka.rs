//! Apache Kafka as a node of a [`Launch`](crate::Launch): finding it, formatting its folder, and
//! the command that runs it.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use crate::error::{During, Error};

/// The heap and collector that Kafka's own start script chooses, and compiler threads that stay, so
/// that their CPU time can be read.
const JVM_OPTIONS: [&str; 9] = [
    "-XX:-UseDynamicNumberOfCompilerThreads",
    "-Xms1g",
    "-Xmx1g",
    "-server",
    "-XX:+UseG1GC",
    "-XX:MaxGCPauseMillis=20",
    "-XX:InitiatingHeapOccupancyPercent=35",
    "-XX:+ExplicitGCInvokesConcurrent",
    "-XX:MaxInlineLevel=15",
];

/// Warnings and errors only, laid out as Penstock's are.
const LOG_SETTINGS: &str = "\
appender.stderr.type = Console
appender.stderr.name = stderr
appender.stderr.target = SYSTEM_ERR
appender.stderr.layout.type = PatternLayout
appender.stderr.layout.pattern = %d{ISO8601} %p %m%n
rootLogger.level = WARN
rootLogger.appenderRef.stderr.ref = stderr
";

/// Nodes reach only one another, so every cluster can have the same id.
const CLUSTER_ID: &str = "cGVuc3RvY2stYmVuY2gtMA";

/// An installation of Apache Kafka 4, and the Java that runs it.
#[derive(Clone, Debug)]
pub struct Kafka {
    java: PathBuf,
    jars: PathBuf,
    /// Its release, such as `4.4.0`.
    pub version: String,
}

impl Kafka {
    /// Takes an installation or a folder of its jars. Java comes from `JAVA_HOME`, or else `PATH`.
    pub fn find(folder: &Path) -> Result<Kafka, Error> {
        let shown = folder.display();
        let folder = (folder.canonicalize()).during(format_args!("find Kafka in {shown}"))?;
        let mut places = [folder.join("libs"), folder].into_iter();
        let Some((version, jars)) = places.find_map(|jars| Some((version_in(&jars)?, jars))) else {
            return Err(Error::Options(format!(
                "{shown} holds no Kafka: neither it nor its libs folder has a kafka_2.13-VERSION.jar"
            )));
        };
        let java = match env::var_os("JAVA_HOME").filter(|home| !home.is_empty()) {
            Some(home) => Path::new(&home).join("bin/java"),
            None => PathBuf::from("java"),
        };
        let action = format!("run {}, and Kafka needs Java 17 or later", java.display());
        Command::new(&java)
            .arg("-version")
            .output()
            .during(action)?;
        Ok(Kafka {
            java,
            jars,
            version,
        })
    }

    /// Writes a node's settings beside its `folder`, and formats that if it is new.
    pub(crate) fn command<'a>(
        &self,
        settings: impl Iterator<Item = (&'a str, &'a str)>,
        folder: &Path,
    ) -> Result<Command, Error> {
        let (config, log) = (
            folder.with_extension("properties"),
            folder.with_extension("log4j2.properties"),
        );
        for (path, text) in [(&config, &*properties(settings)), (&log, LOG_SETTINGS)] {
            fs::write(path, text).during(format_args!("write {}", path.display()))?;
        }
        let java = || {
            let mut java = Command::new(&self.java);
            java.arg("-cp").arg(self.jars.join("*"));
            java.arg(format!("-Dlog4j2.configurationFile={}", log.display()));
            java.args([
                "-Djava.net.preferIPv4Stack=true",
                "-Djava.awt.headless=true",
            ]);
            java
        };
        if !folder.join("meta.properties").exists() {
            let mut format = java();
            format.args([
                "-Xmx256m",
                "-XX:TieredStopAtLevel=1",
                "kafka.tools.StorageTool",
            ]);
            format.args(["format", "--cluster-id", CLUSTER_ID, "--config"]);
            let output = format.arg(&config).output().during("run Java")?;
            if !output.status.success() {
                let said = String::from_utf8_lossy(&output.stderr);
                let said = Vec::from_iter(said.lines().take(5)).join("\n  ");
                return Err(Error::Broker(format!(
                    "Kafka could not format its folder: {said}"
                )));
            }
        }
        let mut serve = java();
        serve.args(JVM_OPTIONS).arg("kafka.Kafka").arg(config);
        Ok(serve)
    }
}

fn version_in(jars: &Path) -> Option<String> {
    fs::read_dir(jars).ok()?.flatten().find_map(|entry| {
        let name = entry.file_name().into_string().ok()?;
        let (_scala, version) = name.strip_prefix("kafka_2.")?.split_once('-')?;
        Some(version.strip_suffix(".jar")?.to_owned())
    })
}

/// The last value of a key counts, and an empty one leaves it unset.
fn properties<'a>(settings: impl Iterator<Item = (&'a str, &'a str)>) -> String {
    let mut settings = BTreeMap::from_iter(settings);
    settings.insert("controller.listener.names", "CONTROLLER");
    let mut text = String::new();
    for (key, value) in settings.into_iter().filter(|(_, value)| !value.is_empty()) {
        // Java reads the file as Latin-1, and a backslash as an escape.
        for unit in format!("{key}={value}").encode_utf16() {
            match u8::try_from(unit) {
                Ok(plain @ b' '..=b'~') if plain != b'\\' => text.push(plain.into()),
                _ => write!(text, "\\u{unit:04x}").expect("a string takes any text"),
            }
        }
        text.push('\n');
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_folder_name_reaches_kafka_as_it_is() {
        let settings = [
            ("log.dirs", "old"),
            ("log.dirs", "/dé\\\nx=1"),
            ("unset", ""),
        ];
        assert_eq!(
            properties(settings.into_iter()),
            "controller.listener.names=CONTROLLER\nlog.dirs=/d\\u00e9\\u005c\\u000ax=1\n"
        );
    }
}
