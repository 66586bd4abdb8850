//! The packets of SFTP version 3, by `draft-ietf-secsh-filexfer-02` and the `PROTOCOL` file of OpenSSH.

use bytes::{Buf, BufMut, Bytes};

use super::error::{Result, SftpError, printable};

pub(super) const POSIX_RENAME: &str = "posix-rename@openssh.com";
pub(super) const FSYNC: &str = "fsync@openssh.com";

/// The most data in one read or write that every server must accept.
pub(super) const CHUNK_BYTES: usize = 32 << 10;

/// The first request and its reply have the protocol's version where all others have an id.
pub(super) const VERSION: u32 = 3;

const OPEN_TO_READ: u32 = 0x01;
/// Write, create, truncate, and fail if the file exists.
const OPEN_TO_CREATE: u32 = 0x02 | 0x08 | 0x10 | 0x20;
const NO_ATTRIBUTES: u32 = 0;

/// The bytes are a path, or the handle of an open file or folder.
#[derive(Clone, Copy)]
pub(super) enum Request<'a> {
    Init,
    Open(&'a [u8]),
    Create(&'a [u8]),
    Close(&'a [u8]),
    Read {
        handle: &'a [u8],
        offset: u64,
        length: u32,
    },
    Write {
        handle: &'a [u8],
        offset: u64,
        data: &'a [u8],
    },
    StatLink(&'a [u8]),
    StatHandle(&'a [u8]),
    OpenFolder(&'a [u8]),
    ReadFolder(&'a [u8]),
    Remove(&'a [u8]),
    MakeFolder(&'a [u8]),
    RealPath(&'a [u8]),
    Stat(&'a [u8]),
    /// Most servers refuse it if `to` exists.
    Rename {
        from: &'a [u8],
        to: &'a [u8],
    },
    PosixRename {
        from: &'a [u8],
        to: &'a [u8],
    },
    Sync(&'a [u8]),
}

enum Field<'a> {
    Text(&'a [u8]),
    U32(u32),
    U64(u64),
}

impl Request<'_> {
    pub(super) fn encode(self, id: u32) -> Vec<u8> {
        use Field::{Text, U32, U64};
        let (kind, fields): (u8, Vec<Field>) = match self {
            Request::Init => (1, vec![]),
            Request::Open(path) => (3, vec![Text(path), U32(OPEN_TO_READ), U32(NO_ATTRIBUTES)]),
            Request::Create(path) => (3, vec![Text(path), U32(OPEN_TO_CREATE), U32(NO_ATTRIBUTES)]),
            Request::Close(handle) => (4, vec![Text(handle)]),
            Request::Read { handle, offset, length } => (5, vec![Text(handle), U64(offset), U32(length)]),
            Request::Write { handle, offset, data } => (6, vec![Text(handle), U64(offset), Text(data)]),
            Request::StatLink(path) => (7, vec![Text(path)]),
            Request::StatHandle(handle) => (8, vec![Text(handle)]),
            Request::OpenFolder(path) => (11, vec![Text(path)]),
            Request::ReadFolder(handle) => (12, vec![Text(handle)]),
            Request::Remove(path) => (13, vec![Text(path)]),
            Request::MakeFolder(path) => (14, vec![Text(path), U32(NO_ATTRIBUTES)]),
            Request::RealPath(path) => (16, vec![Text(path)]),
            Request::Stat(path) => (17, vec![Text(path)]),
            Request::Rename { from, to } => (18, vec![Text(from), Text(to)]),
            Request::PosixRename { from, to } => (200, vec![Text(POSIX_RENAME.as_bytes()), Text(from), Text(to)]),
            Request::Sync(handle) => (200, vec![Text(FSYNC.as_bytes()), Text(handle)]),
        };
        let mut packet = vec![0, 0, 0, 0, kind];
        packet.put_u32(id);
        for field in fields {
            match field {
                Text(bytes) => {
                    packet.put_u32(bytes.len() as u32);
                    packet.put_slice(bytes);
                }
                U32(number) => packet.put_u32(number),
                U64(number) => packet.put_u64(number),
            }
        }
        let length = packet.len() as u32 - 4;
        packet[..4].copy_from_slice(&length.to_be_bytes());
        packet
    }
}

pub(super) enum Reply {
    /// The names of the server's extensions.
    Version(Vec<Bytes>),
    Done,
    /// The end of a file or a folder.
    End,
    Handle(Bytes),
    Data(Bytes),
    Names(Vec<(Bytes, Attributes)>),
    Attributes(Attributes),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum FileKind {
    File,
    Folder,
    Link,
    /// A pipe, a socket or a device.
    Other,
}

/// A server may leave out any of them.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Attributes {
    pub(super) size: Option<u64>,
    pub(super) kind: Option<FileKind>,
    /// In seconds since 1970.
    pub(super) modified: Option<u32>,
}

impl Attributes {
    pub(super) fn is_file(&self) -> bool {
        self.kind.is_none_or(|kind| kind == FileKind::File)
    }
}

/// Takes a packet without its length, and returns its id and its content. `None` if it is malformed.
pub(super) fn decode(mut packet: Bytes) -> Option<(u32, Result<Reply>)> {
    let packet = &mut packet;
    let (kind, id) = (packet.try_get_u8().ok()?, number(packet)?);
    let reply = match kind {
        2 => Reply::Version(std::iter::from_fn(|| text(packet).filter(|_| text(packet).is_some())).collect()),
        101 => return Some((id, status(number(packet)?, &text(packet).unwrap_or_default()))),
        102 => Reply::Handle(text(packet)?),
        103 => Reply::Data(text(packet)?),
        104 => Reply::Names((0..number(packet)?).map(|_| name(packet)).collect::<Option<_>>()?),
        105 => Reply::Attributes(attributes(packet)?),
        _ => return None,
    };
    Some((id, Ok(reply)))
}

fn status(code: u32, message: &[u8]) -> Result<Reply> {
    match code {
        0 => Ok(Reply::Done),
        1 => Ok(Reply::End),
        // Some servers use 10, which later versions define for a missing folder.
        2 | 10 => Err(SftpError::NotFound),
        3 => Err(SftpError::Denied),
        8 => Err(SftpError::Unsupported),
        _ => Err(SftpError::Refused { message: printable(&String::from_utf8_lossy(message)) }),
    }
}

fn name(packet: &mut Bytes) -> Option<(Bytes, Attributes)> {
    let (name, _line_for_people) = (text(packet)?, text(packet)?);
    Some((name, attributes(packet)?))
}

fn attributes(packet: &mut Bytes) -> Option<Attributes> {
    let (flags, mut found) = (number(packet)?, Attributes { size: None, kind: None, modified: None });
    if flags & 0x1 != 0 {
        found.size = Some(packet.try_get_u64().ok()?);
    }
    if flags & 0x2 != 0 {
        let (_user, _group) = (number(packet)?, number(packet)?);
    }
    if flags & 0x4 != 0 {
        found.kind = match number(packet)? & 0o170_000 {
            0 => None,
            0o100_000 => Some(FileKind::File),
            0o040_000 => Some(FileKind::Folder),
            0o120_000 => Some(FileKind::Link),
            _ => Some(FileKind::Other),
        };
    }
    if flags & 0x8 != 0 {
        let (_accessed, modified) = (number(packet)?, number(packet)?);
        found.modified = Some(modified);
    }
    if flags & 0x8000_0000 != 0 {
        for _ in 0..number(packet)? {
            let (_extension, _value) = (text(packet)?, text(packet)?);
        }
    }
    Some(found)
}

fn number(packet: &mut Bytes) -> Option<u32> {
    packet.try_get_u32().ok()
}

fn text(packet: &mut Bytes) -> Option<Bytes> {
    let length = number(packet)? as usize;
    (length <= packet.len()).then(|| packet.split_to(length))
}
