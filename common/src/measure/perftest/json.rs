//! The file of `--out_json`.

use std::fs::OpenOptions;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;

use super::preamble::{settings, title};
use crate::measure::report::Measurement;
use crate::record::{Value, render};
use crate::text::join;
use crate::verbs::Vendor;
use crate::{Failure, Result};

fn device_key(vendor: Vendor) -> &'static str {
    match vendor {
        Vendor::Nvidia => "cuda_device",
        Vendor::Amd => "rocm_device",
    }
}

/// Like perftest's from 6.20 on: a member a line, and only the latest row.
pub(super) fn write(
    file: &str,
    measurement: &Measurement<'_>,
    results: &[(&str, String)],
) -> Result<()> {
    let member = |(key, value): (&str, &str)| match value.trim() {
        "-" => format!("\"{key}\": null"),
        number if key != "Device" && number.parse::<f64>().is_ok() => {
            format!("\"{key}\": {number}")
        }
        text => format!("\"{key}\": {}", render::json(&Value::text(text))),
    };
    let (test, settings) =
        (title(measurement.context.plan).replace(' ', "_"), settings(measurement));
    let gpu =
        measurement.context.gpu.as_ref().map(|gpu| (device_key(gpu.vendor), gpu.index.to_string()));
    let info = settings.iter().map(|(_, key, value)| (*key, value.as_str()));
    let info = info.chain(gpu.as_ref().map(|(key, index)| (*key, index.as_str())));
    let results = results.iter().map(|(key, value)| (*key, value.as_str()));
    let text = format!(
        "{{\n\"test_info\": {{\n{}\n}},\n\"results\": {{\n{}\n}}\n}}\n",
        join([("test", test.as_str())].into_iter().chain(info).map(member), ",\n"),
        join(results.map(member), ",\n"),
    );
    let opened = OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(file);
    opened.and_then(|mut opened| opened.write_all(text.as_bytes())).map_err(|error| {
        Failure::broke(error)
            .during(format_args!("writing {file}"))
            .remedy("give --out_json_file a place that can be written")
    })
}
