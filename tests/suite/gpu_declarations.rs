//! Our declarations of the GPUs' libraries, against the vendors' own headers and NVIDIA's stub.
//!
//! The stand-ins were written from the same reading as the product, so they cannot show a mistake
//! in it. The vendors' files are fetched into the target folder, and are never committed.

use std::fs;
use std::path::PathBuf;

use harness::{Host, Rig, binaries, on, quote, repository};

/// The folder that `script` has filled, now or in an earlier run.
fn fetched(name: &str, script: &str) -> PathBuf {
    let folder = binaries().with_file_name("vendors").join(name);
    if !folder.join("complete").exists() {
        let place = quote(&folder.to_string_lossy()).into_owned();
        let script = format!("rm -rf {place}; mkdir -p {place}; cd {place}; {script}; >complete");
        Host::plain().command(format!("bash -ec {}", quote(&script))).limit(600).run().ok();
    }
    folder
}

fn c_type(rust: &str) -> String {
    if let Some(target) = rust.strip_prefix("*mut ") {
        return format!("{} *", c_type(target));
    }
    if let Some(target) = rust.strip_prefix("*const ") {
        return format!("{} const *", c_type(target));
    }
    let c = match rust {
        "c_uint" => "unsigned",
        "c_uchar" => "unsigned char",
        "c_ulonglong" => "unsigned long long",
        "usize" => "size_t",
        "u64" => "uint64_t",
        other => other.trim_start_matches("c_"),
    };
    c.to_owned()
}

/// C's assertion of what a line of our source declares, if it declares anything of a library's.
fn assertion(line: &str) -> Option<String> {
    let (keyword, rest) = line.trim().strip_suffix(';')?.split_once(' ')?;
    let (name, rest) = rest.split_once(['(', ':', ' '])?;
    if !["cu", "CU", "hip", "hsa"].iter().any(|start| name.starts_with(start)) {
        return None;
    }
    let value = || rest.split_once("= ").expect(line).1;
    let holds = match keyword {
        "const" => format!("{name} == {}", value()),
        "type" => format!("sizeof({name}) == sizeof({})", c_type(value())),
        "fn" => {
            let arguments = rest.trim_end_matches(')').split(", ");
            let types =
                Vec::from_iter(arguments.filter_map(|it| Some(c_type(it.split_once(": ")?.1))));
            let types = if types.is_empty() { "void".to_owned() } else { types.join(", ") };
            let result = match &name[..3] {
                "hip" => "hipError_t",
                "hsa" => "hsa_status_t",
                _ => "CUresult",
            };
            format!("__builtin_types_compatible_p(__typeof__({name}), {result}({types}))")
        }
        _ => return None,
    };
    // A name that the header redirects is that of an older function, with other arguments.
    Some(format!("#ifdef {name}\n#error {name}\n#endif\n_Static_assert({holds}, \"{name}\");\n"))
}

/// Sees that `file` agrees with the headers, and would not with each of the `mistakes` made in it.
fn compare(file: &str, headers: &[&str], include: &[PathBuf], mistakes: &[(&str, &str)]) {
    let source = fs::read_to_string(repository().join("common/src/verbs/gpu").join(file)).unwrap();
    let host = Host::plain();
    let compile = |source: &str| {
        let lines = ["stdint.h"].iter().chain(headers).map(|name| format!("#include <{name}>\n"));
        let program = String::from_iter(lines.chain(source.lines().filter_map(assertion)));
        assert!(program.matches("_Static_assert").count() > 15);
        fs::write(host.scratch().join("check.c"), program).unwrap();
        let folders = include.iter().map(|it| format!(" -I {}", quote(&it.to_string_lossy())));
        let folders = String::from_iter(folders);
        host.run(format!("gcc -fsyntax-only -D__HIP_PLATFORM_AMD__{folders} check.c"))
    };
    compile(&source).ok();
    for (right, wrong) in mistakes {
        compile(&source.replace(right, wrong)).exits(1);
    }
}

fn from_conda(name: &str, packages: &str) -> PathBuf {
    let script = format!("micromamba create -qy -p ./env --no-deps -c conda-forge {packages}");
    fetched(name, &script).join("env")
}

on!(cuda_s_match_nvidia_s_header: sim_full);
fn cuda_s_match_nvidia_s_header(_: &Rig) {
    let script = "python3 -m pip install -q --no-deps --target . nvidia-cuda-runtime-cu12==12.9.79";
    let include = fetched("cuda-header", script).join("nvidia/cuda_runtime/include");
    let mistakes = [
        ("cuMemAlloc_v2", "cuMemAlloc"),
        ("= 124", "= 123"),
        ("flags: c_ulonglong", "flags: c_uint"),
    ];
    compare("cuda.rs", &["cuda.h"], &[include], &mistakes);
}

on!(nvidia_s_stub_has_our_names_and_is_explained: sim_full);
fn nvidia_s_stub_has_our_names_and_is_explained(rig: &Rig) {
    if !has_micromamba() {
        return;
    }
    let stub = from_conda("cuda-stub", "cuda-driver-dev_linux-64=13.2")
        .join("targets/x86_64-linux/lib/stubs/libcuda.so");
    std::os::unix::fs::symlink(stub, rig.a.scratch().join("libcuda.so.1")).unwrap();
    let symbols = rig.a.run("nm -D --defined-only libcuda.so.1");
    let source = fs::read_to_string(repository().join("common/src/verbs/gpu/cuda.rs")).unwrap();
    let names =
        source.lines().filter_map(|line| line.trim().strip_prefix("fn cu")?.split_once('('));
    assert!(names.map(|(name, _)| symbols.prints(&format!(" cu{name}\n"))).count() > 15);
    let run = rig.a.run("env LD_LIBRARY_PATH=. rdma-writebw --loopback --gpu 0");
    run.exits(3).says("cuInit failed with error 34\n").says("this libcuda is the stub for linking");
}

on!(hip_s_match_amd_s_headers: sim_full);
fn hip_s_match_amd_s_headers(_: &Rig) {
    if !has_micromamba() {
        return;
    }
    let hip = fetched("hip-header", "apt-get download libamdhip64-dev; dpkg -x ./*.deb .");
    let hsa = from_conda("hsa-header", "rocr-runtime=6.3");
    let include = [hsa.join("include"), hip.join("usr/include")];
    let mistakes = [("= 16", "= 17"), ("offset: *mut u64", "offset: *mut c_uint")];
    compare("hip.rs", &["hip/hip_runtime_api.h", "hsa/hsa_ext_amd.h"], &include, &mistakes);
}

/// Debian has no package of it, so without it a test says that it was skipped.
fn has_micromamba() -> bool {
    let has = Host::plain().shell("command -v micromamba").status.success();
    if !has {
        // Unlike `eprintln`, this is shown for a test that passes.
        let note = b"skipped a test of the GPUs' declarations: it needs micromamba\n";
        let _ = std::io::Write::write_all(&mut std::io::stderr(), note);
    }
    has
}
