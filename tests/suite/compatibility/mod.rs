//! Today's tools keep working with every release that `tests/releases` lists.
//!
//! The quick tests need no git. They use `samples/COMMIT`, which the release's own binaries wrote:
//! its flags and columns, its records, and the opening of both control protocols. The slow tests
//! build the release, run it against today's tools in every role, and take the samples afresh.
//!
//! To add a release, list its commit, run `cargo test --test suite -- --ignored fresh_samples`, and
//! copy `target/releases/COMMIT/samples` to `samples/COMMIT` here.

mod interface;
mod openings;
mod peers;
mod records;

use std::fs;
use std::path::{Path, PathBuf};

use harness::{Release, Rig, on, repository};

/// Each release's folder of saved samples.
fn saved_samples() -> Vec<PathBuf> {
    let mut folders = Vec::new();
    for Release { commit } in Release::all() {
        let folder = repository().join("tests/suite/compatibility/samples").join(&commit);
        assert!(folder.is_dir(), "{commit} has no samples; the top of {} says how", file!());
        folders.push(folder);
    }
    folders
}

on!(saved_flags_and_columns_are_all_still_there: sim);
fn saved_flags_and_columns_are_all_still_there(rig: &Rig) {
    for samples in saved_samples() {
        interface::check(rig, &samples);
    }
}

#[test]
fn saved_records_are_read_in_every_format() {
    for samples in saved_samples() {
        records::check(&samples);
    }
}

on!(saved_openings_get_the_same_answers: sim);
fn saved_openings_get_the_same_answers(rig: &Rig) {
    for samples in saved_samples() {
        openings::check(rig, &samples);
    }
}

on!(fresh_samples_of_each_release_pass_too: sim_full);
fn fresh_samples_of_each_release_pass_too(rig: &Rig) {
    for release in Release::all() {
        let (tools, samples) = (release.binaries(), release.folder().join("samples"));
        fs::create_dir_all(&samples).unwrap();
        interface::save(rig, &tools, &samples);
        records::save(rig, &tools, &samples);
        openings::save(rig, &tools, &samples);
        hide_host_name(&samples);
        interface::check(rig, &samples);
        records::check(&samples);
        openings::check(rig, &samples);
    }
}

/// Puts `node` in place of this machine's name.
fn hide_host_name(samples: &Path) {
    let name = fs::read_to_string("/proc/sys/kernel/hostname").unwrap();
    let name = name.trim();
    for file in fs::read_dir(samples).unwrap() {
        let path = file.unwrap().path();
        let text = fs::read_to_string(&path).unwrap();
        let text = text.replace(&format!("host\":\"{name}\""), "host\":\"node\"");
        fs::write(path, text.replace(&format!(" host={name} "), " host=node ")).unwrap();
    }
}

mod full {
    use super::*;

    #[test]
    #[ignore = "slow: scripts/test --full"]
    fn released_tools_compile_against_todays_common() {
        for release in Release::all() {
            if let Err(errors) = release.check_tools_against_todays_common() {
                panic!("the tools of {} no longer compile:\n{errors}", release.commit);
            }
        }
    }
}
