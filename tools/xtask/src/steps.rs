//! The linters and the groups of tests, each as the shell command that runs it.

/// One linter, or one group of tests.
pub struct Step {
    pub name: &'static str,
    pub about: &'static str,
    /// Whether it runs when no step is named.
    pub is_default: bool,
    /// For `sh`, in the repository's root. `"$@"` is what followed `--` on the command line.
    pub command: &'static str,
}

pub const LINTERS: &[Step] = &[
    Step {
        name: "format",
        about: "rustfmt",
        is_default: true,
        command: "cargo fmt --all --check && cargo fmt --manifest-path tools/fuzz/Cargo.toml --check",
    },
    Step {
        name: "clippy",
        about: "clippy, on source and tests",
        is_default: true,
        command: "cargo clippy --workspace --all-targets --locked -- -D warnings",
    },
    // glommio changes the features of most crates, so it is kept to the two that have code for it.
    Step {
        name: "glommio",
        about: "clippy, with the glommio back end",
        is_default: false,
        command: "cargo clippy -p penstock-engine -p penstock-bench --features glommio \
                  --all-targets --locked -- -D warnings",
    },
    Step {
        name: "fuzz",
        about: "clippy, on the fuzz targets",
        is_default: false,
        command: "RUSTFLAGS='--cfg fuzzing' cargo clippy --locked \
                  --manifest-path tools/fuzz/Cargo.toml \
                  --target-dir \"${CARGO_TARGET_DIR:-target}/fuzz-lint\" -- -D warnings",
    },
    Step {
        name: "shell",
        about: "shellcheck, on CI and packaging",
        is_default: false,
        command: "shellcheck .ci/run tools/fuzz/run tools/packaging/*.sh \
                  tools/packaging/debian/postinst tools/packaging/debian/prerm \
                  tools/packaging/debian/postrm",
    },
    Step {
        name: "scripts",
        about: "ruff, mypy, go vet and shellcheck, on the conformance suite and the scripts",
        is_default: false,
        command: "tools/conformance/run lint",
    },
    Step {
        name: "deny",
        about: "cargo-deny: the dependencies' licences, sources and bans",
        is_default: false,
        command: "cargo deny --locked check licenses sources bans",
    },
];

/// The groups select from the whole workspace and not with `-p`, which would give the dependencies
/// other features, and so build them again.
pub const TEST_GROUPS: &[Step] = &[
    Step {
        name: "unit",
        about: "each crate's own tests, the request guard, the client and the history checker",
        is_default: true,
        command: "cargo test --workspace --lib --bins --test guard --test client \
                  --test histories --test transactions -- \"$@\"",
    },
    Step {
        name: "protocol",
        about: "the requests of producers and consumers, against the real binary",
        is_default: true,
        command: "cargo test --workspace --test end_to_end -- protocol:: \"$@\"",
    },
    Step {
        name: "engine",
        about: "the log, with a crash and a fault at every I/O step",
        is_default: false,
        command: "cargo test --workspace --test engine -- \"$@\"",
    },
    Step {
        name: "simulator",
        about: "whole clusters under seeded faults, in virtual time",
        is_default: false,
        command: "cargo test --workspace --test simulator -- \"$@\"",
    },
    Step {
        name: "end-to-end",
        about: "brokers, clusters and the command, as real processes",
        is_default: false,
        command: "cargo test --workspace --test end_to_end -- \"$@\"",
    },
    Step {
        name: "lab",
        about: "penstock bench and penstock faults",
        is_default: false,
        command: "cargo test --workspace --test bench --test storage_bench --test faults -- \"$@\"",
    },
    Step {
        name: "glommio",
        about: "the engine's back ends, with glommio",
        is_default: false,
        command: "cargo test -p penstock-engine --features glommio --test engine -- \
                  back_ends \"$@\"",
    },
    Step {
        name: "conformance",
        about: "Kafka's clients, tools and frameworks, and the differential test",
        is_default: false,
        command: "tools/conformance/run \"$@\"",
    },
    Step {
        name: "packaging",
        about: "each way to install",
        is_default: false,
        command: "tools/packaging/check.sh \"$@\"",
    },
];
