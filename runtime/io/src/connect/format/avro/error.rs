//! Why a file cannot be read as Avro.

use elt_plan::excerpt;

/// Each message completes "this cannot be read as Avro (…)", and quotes no value.
#[derive(Debug, thiserror::Error)]
pub(super) enum AvroError {
    #[error("it does not start as an Avro container file does")]
    NotAvro,
    #[error("it ends too early")]
    Truncated,
    #[error(transparent)]
    Io(std::io::Error),
    #[error(transparent)]
    Arrow(#[from] arrow::error::ArrowError),
    #[error("its codec {} is not supported", excerpt(.0))]
    UnsupportedCodec(String),
    #[error("its schema is not valid")]
    InvalidSchema,
    #[error("its schema uses the type {}, and does not define it", excerpt(.0))]
    UnknownType(String),
    #[error("its schema has more than 100,000 parts")]
    SchemaTooLarge,
    #[error("it is nested more than 128 deep")]
    TooDeep,
    #[error("a block is damaged")]
    DamagedBlock,
    #[error("a block has more than 512 MiB")]
    BlockTooLarge,
    #[error("a record has more than 4 million values")]
    RecordTooLarge,
    #[error("a string is not UTF-8")]
    NotUtf8,
    #[error("a value is outside the range of its type")]
    OutOfRange,
}

impl From<std::io::Error> for AvroError {
    fn from(error: std::io::Error) -> AvroError {
        if error.kind() == std::io::ErrorKind::UnexpectedEof { AvroError::Truncated } else { AvroError::Io(error) }
    }
}
