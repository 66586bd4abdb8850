//! Decompresses a file that is compressed as a whole, such as `orders.csv.gz`.

use std::io::{self, Read};

use datafusion::datasource::file_format::file_compression_type::FileCompressionType;
use elt_plan::Compression;

pub(super) type ByteStream = Box<dyn Read + Send>;

#[derive(Debug, thiserror::Error)]
#[error("this is not a whole {codec} file ({cause}); replace it, or set `compression`")]
struct DecompressionError {
    codec: &'static str,
    cause: io::Error,
}

#[derive(Debug, thiserror::Error)]
#[error("this is a zip archive; choose its entries with a setting such as `member = '**/*.csv'`")]
struct NeedsMember;

pub fn is_archive(name: &str) -> bool {
    name.rsplit_once('.').is_some_and(|(_, extension)| extension.eq_ignore_ascii_case("zip"))
}

/// A format must not try to read an archive as its own file. A `stated` compression overrides the extension.
pub(super) fn refuse_archive(name: &str, stated: Option<Compression>) -> io::Result<()> {
    if stated.is_none() && is_archive(name) { Err(io::Error::other(NeedsMember)) } else { Ok(()) }
}

pub(super) fn xz_decoder(bytes: impl Read + Send + 'static) -> io::Result<ByteStream> {
    FileCompressionType::XZ.convert_read(bytes).map_err(io::Error::other)
}

pub(super) fn compression_of(name: &str) -> Compression {
    match name.rsplit_once('.').map(|(_, extension)| extension.to_lowercase()).as_deref() {
        Some("gz" | "gzip") => Compression::Gzip,
        Some("zst" | "zstd") => Compression::Zstd,
        Some("bz2" | "bzip2") => Compression::Bzip2,
        _ => Compression::None,
    }
}

/// If no compression is `stated`, the extension of `name` decides.
pub(super) fn decompress(name: &str, bytes: ByteStream, stated: Option<Compression>) -> io::Result<ByteStream> {
    refuse_archive(name, stated)?;
    Ok(match stated.unwrap_or_else(|| compression_of(name)) {
        Compression::None => bytes,
        Compression::Gzip => Box::new(NamedDecoder(flate2::read::MultiGzDecoder::new(bytes), "gzip")),
        Compression::Zstd => Box::new(NamedDecoder(zstd::Decoder::new(bytes)?, "zstd")),
        Compression::Bzip2 => Box::new(NamedDecoder(bzip2::read::MultiBzDecoder::new(bytes), "bzip2")),
    })
}

/// A decoder and the name of its codec, which it adds to each error.
struct NamedDecoder<R>(R, &'static str);

impl<R: Read> Read for NamedDecoder<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).map_err(|cause| io::Error::other(DecompressionError { codec: self.1, cause }))
    }
}
