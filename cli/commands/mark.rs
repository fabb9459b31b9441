use crate::args::MarkArgs;
use memprofile_core::requests::Request;
use memprofile_core::text::from_bytes;
use std::process::ExitCode;

/// Always succeeds, so that a script can keep its marks wherever it runs.
pub fn run(args: MarkArgs) -> ExitCode {
    let words: Vec<String> = args.text.iter().map(|word| from_bytes(word.as_encoded_bytes())).collect();
    Request::Mark(words.join(" ")).send();
    ExitCode::SUCCESS
}
