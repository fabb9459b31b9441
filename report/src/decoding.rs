//! Text as users' editors and spreadsheets save it.

use encoding_rs_io::DecodeReaderBytesBuilder;
use std::io::Read;

/// Without its byte-order mark, and from UTF-16 if that mark says so. Other bytes stay as they are, valid or not.
pub fn decoded(source: impl Read) -> impl Read {
    DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(source)
}
